"""Train one model on several devices and shards, each with its part of the batch."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from typing import Any, TypeAlias

from c2conv.compat import missing_from
from c2conv.compat.building.operators import as_list
from c2conv.compat.parallel import parameters
from c2conv.compat.parallel.batch_norm import combine_batch_norms
from c2conv.compat.parallel.bmuf import BlockFilter
from c2conv.compat.parallel.replicas import Replicas, prefix_of
from c2conv.compat.proto import caffe2_pb2
from c2conv.compat.python import core, memonger, model_helper, scope, workspace

Model: TypeAlias = Any
"""A ModelHelper. Scripts read the attributes that it gets here, such as `_devices`."""
Builder: TypeAlias = Callable[[Model], Any]

_DEFAULT_TIMEOUT_SEC = 30
_DEFAULT_BARRIER_NET_TIMEOUT_SEC = 300

__getattr__ = missing_from(__name__)


def Parallelize(
    model_helper_obj: Model,
    input_builder_fun: Builder,
    forward_pass_builder_fun: Callable[[Model, float], Any],
    param_update_builder_fun: Builder | None = None,
    optimizer_builder_fun: Builder | None = None,
    post_sync_builder_fun: Builder | None = None,
    pre_grad_net_transformer_fun: Builder | None = None,
    net_transformer_fun: Callable[[Model, int, str, int], Any] | None = None,
    devices: Iterable[int] | None = None,
    rendezvous: Mapping[str, Any] | None = None,
    net_type: str = "dag",
    broadcast_computed_params: bool = True,
    optimize_gradient_memory: bool = False,
    dynamic_memory_management: bool = False,
    blobs_to_keep: Iterable[Any] | None = None,
    use_nccl: bool = False,
    max_concurrent_distributed_ops: int = 16,
    cpu_device: bool = False,
    ideep: bool = False,
    num_threads_per_device: int = 4,
    shared_model: bool = False,
    combine_spatial_bn: bool = False,
    barrier_net_timeout_sec: float = _DEFAULT_BARRIER_NET_TIMEOUT_SEC,
) -> None:
    """Call the builders once for each device, and add what keeps the replicas equal.

    `optimizer_builder_fun` is called once for all devices. Without it or an update builder, the net
    only runs forward. `use_nccl`, `max_concurrent_distributed_ops` and `num_threads_per_device`
    tuned Caffe2's speed, and change no result.
    """
    model = model_helper_obj
    if param_update_builder_fun and optimizer_builder_fun:
        raise AssertionError("pass param_update_builder_fun or optimizer_builder_fun, not both")
    kind = caffe2_pb2.CPU if cpu_device else caffe2_pb2.IDEEP if ideep else workspace.GpuDeviceType
    replicas = _replicate(model, kind, devices, rendezvous, net_type)
    _add_forward_passes(model, input_builder_fun, forward_pass_builder_fun)
    if pre_grad_net_transformer_fun:
        pre_grad_net_transformer_fun(model)

    if trains := bool(param_update_builder_fun or optimizer_builder_fun):
        _add_backward_passes(model)
    if combine_spatial_bn:
        combine_batch_norms(model.net, replicas)
    if net_transformer_fun:
        net_transformer_fun(model, len(replicas.devices), model._device_prefix, kind)
    if trains:
        for copies in replicas.grouped(model.GetComputedParams("")) * broadcast_computed_params:
            replicas.copy_first(model.net, copies)
        parameters.combine_gradients(model, replicas, shared_model)
    if shared_model:
        parameters.share_parameters(model, replicas)
    if not trains:
        return

    _on_each_device(model, param_update_builder_fun)
    model._optimizer = optimizer_builder_fun(model) if optimizer_builder_fun else None
    for copies in parameters.replicated_state(model, replicas):
        replicas.broadcast(model.param_init_net, copies)
    _on_each_device(model, post_sync_builder_fun)
    if optimize_gradient_memory or dynamic_memory_management:
        OptimizeGradientMemory(model, {}, blobs_to_keep or (), dynamic_memory_management)
    _add_barrier(model, barrier_net_timeout_sec)


def Parallelize_BMUF(
    model_helper_obj: Model,
    input_builder_fun: Builder,
    forward_pass_builder_fun: Callable[[Model, float], Any],
    param_update_builder_fun: Builder,
    block_learning_rate: float = 1.0,
    block_momentum: float | None = None,
    devices: Iterable[int] | None = None,
    rendezvous: Mapping[str, Any] | None = None,
    net_type: str = "dag",
    master_device: int | None = None,
    use_nccl: bool = False,
    nesterov: bool = False,
    optimize_gradient_memory: bool = False,
    reset_momentum_sgd: bool = False,
    warmup_iterations: int | None = None,
    max_concurrent_distributed_ops: int = 4,
    add_blobs_to_sync: Iterable[Any] | None = None,
    num_threads_per_device: int = 4,
    cpu_device: bool = False,
    barrier_net_timeout_sec: float = _DEFAULT_BARRIER_NET_TIMEOUT_SEC,
) -> None:
    """Let the replicas train apart, and join their parameters at the end of each `RunNet`."""
    model = model_helper_obj
    kind = caffe2_pb2.CPU if cpu_device else workspace.GpuDeviceType
    replicas = _replicate(model, kind, devices, rendezvous, net_type, master_device)
    _add_forward_passes(model, input_builder_fun, forward_pass_builder_fun)
    _add_backward_passes(model)
    _on_each_device(model, param_update_builder_fun)

    init = model._global_model_init_net = core.Net("global_model_init")
    update = model._global_model_param_updates_net = core.Net("global_model")
    warmup = model._warmup_broadcast = core.Net("warmup-broadcast")
    model._warmup_iterations = warmup_iterations
    momentum = 1 - 1 / replicas.count if block_momentum is None else block_momentum
    block_filter = BlockFilter(float(block_learning_rate), float(momentum), nesterov)
    for copies in replicas.grouped(model.params):
        replicas.broadcast(model.param_init_net, copies)
        block_filter.add(init, update, replicas, copies)
        replicas.broadcast(warmup, copies)
        device, param = next(iter(copies.items()))
        warmup.Copy(param, param + "_g", device_option=replicas.option_of(device))
    AddBlobSync(model, add_blobs_to_sync or (), update)
    for op in model.net.Proto().op if reset_momentum_sgd else ():
        if op.type == "MomentumSGDUpdate":
            velocity = core.BlobReference(op.input[1])
            update.ConstantFill(velocity, velocity, value=0.0, device_option=op.device_option)
    if optimize_gradient_memory:
        OptimizeGradientMemory(model, {}, (), False)
    model._data_parallel_model_init_nets.append(init)
    model._data_parallel_model_nets.append((update, 1))
    _add_barrier(model, barrier_net_timeout_sec)


Parallelize_GPU = partial(Parallelize, cpu_device=False)
Parallelize_CPU = partial(Parallelize, cpu_device=True)
Parallelize_iDeep = partial(Parallelize, ideep=True)
Parallelize_GPU_BMUF = partial(Parallelize_BMUF, cpu_device=False)
Parallelize_CPU_BMUF = partial(Parallelize_BMUF, cpu_device=True)


def _replicate(
    model: Model,
    device_type: int,
    devices: Iterable[int] | None,
    rendezvous: Mapping[str, Any] | None,
    net_type: str,
    master: int | None = None,
) -> Replicas:
    outer = scope.CurrentDeviceScope()
    if scope.CurrentNameScope() or (outer and outer.device_type != caffe2_pb2.CPU):
        raise AssertionError("Parallelize sets the device and name scopes. Call it outside them")
    if devices is None:
        is_gpu = core.IsGPUDeviceType(device_type)
        devices = range((workspace.NumGpuDevices() if is_gpu else os.cpu_count()) or 1)
    devices = list(devices)
    if not devices or len(set(devices)) < len(devices) or master not in (None, *devices):
        raise ValueError(f"the devices must differ and include the master, unlike {devices}")
    master_first = sorted(devices, key=lambda device: device != master)
    model._replicas = replicas = Replicas(
        device_type, master_first, model.param_init_net, rendezvous, _DEFAULT_TIMEOUT_SEC
    )
    model._devices, model._device_type, model._rendezvous = devices, device_type, rendezvous
    model._device_prefix, model._optimizer = prefix_of(device_type), None
    model._data_parallel_model_init_nets = [model.param_init_net]
    model._data_parallel_model_nets = [model.net]
    model.net.Proto().type = net_type
    return replicas


def _replicas_of(model: Model) -> Replicas:
    if replicas := vars(model).get("_replicas"):
        return replicas
    if not model._devices:
        raise ValueError(f"the model {model.name!r} has no devices. Call Parallelize first")
    # Some scripts build a model for one device themselves, and only set these attributes.
    return Replicas(model._device_type, model._devices, model.param_init_net, None, 0)


def _on_each_device(model: Model, builder: Builder | None) -> dict[int, Any]:
    results = {}
    for device in model._devices:
        with model._replicas.on(device):
            results[device] = builder(model) if builder else None
    return results


def _add_forward_passes(
    model: Model, add_inputs: Builder, add_forward_pass: Callable[[Model, float], Any]
) -> None:
    def add(model: Model) -> Any:
        add_inputs(model)
        return add_forward_pass(model, 1 / model._replicas.count)

    model._losses_by_gpu = _on_each_device(model, add)
    model.Validate()
    groups = model._replicas.grouped(model.GetAllParams(""))
    model._device_grouped_blobs = {stripBlobName(next(iter(g.values()))): g for g in groups}


def _add_backward_passes(model: Model) -> None:
    seeds: dict[Any, Any] = {}
    for device, losses in model._losses_by_gpu.items():
        if not isinstance(losses, list) or not all(
            isinstance(loss, core.BlobReference) for loss in losses
        ):
            raise AssertionError("forward_pass_builder_fun must return a list of loss blobs")
        with model._replicas.on(device):
            seeds |= {y: model.net.ConstantFill(y, y + "_grad", value=1.0) for y in losses}
    model.AddGradientOperators(seeds)


def _add_barrier(model: Model, seconds: float) -> None:
    """Make `RunNet` first wait for the other shards, for longer than a collective would."""
    if model._replicas.shards > 1:
        model._replicas.barrier(net := core.Net("pre_training_barrier_net"), seconds)
        model._data_parallel_model_nets.insert(0, (net, 1))


def _nets_and_runs(model: Model, steps: int) -> list[tuple[core.Net, int]]:
    nets = model._data_parallel_model_nets
    return [entry if isinstance(entry, tuple) else (entry, steps) for entry in nets]


def CreateNet(model: Model, overwrite: bool = False) -> None:
    for net, _ in _nets_and_runs(model, 0):
        workspace.CreateNet(net, overwrite=overwrite)


def RunInitNet(model: Model) -> None:
    for net in model._data_parallel_model_init_nets:
        workspace.RunNetOnce(net)
    CreateNet(model)


def RunNet(model: Model, num_iterations: int) -> None:
    for net, runs in _nets_and_runs(model, num_iterations):
        workspace.RunNet(net, runs)


def RunWarmup(model: Model) -> None:
    """Run BMUF's `warmup_iterations`, and start every replica from the master's result."""
    if vars(model).get("_warmup_iterations") is None:
        raise ValueError("the model has no warmup. Pass warmup_iterations to Parallelize_BMUF")
    workspace.RunNet(model.net, model._warmup_iterations)
    workspace.RunNetOnce(model._warmup_broadcast)


def Synchronize(model: Model, timeout_sec: float = _DEFAULT_BARRIER_NET_TIMEOUT_SEC) -> None:
    """Wait until every shard has called this."""
    if (replicas := _replicas_of(model)).shards > 1:
        replicas.barrier(net := core.Net("sync_barrier_net"), timeout_sec)
        replicas.run_now(net)


def AddBlobSync(model: Model, blobs: Iterable[Any], net: core.Net | None = None) -> None:
    """After each step, copy these blobs from the master to all other devices and shards."""
    replicas = _replicas_of(model)
    for blob in blobs:
        if replicas.split(blob)[0] is not None:
            raise AssertionError(f"name the blob {str(blob)!r} without its device's prefix")
        replicas.broadcast(net or model.net, replicas.copies_of(blob))


def AddDistributedBlobSync(model: Model, blobs: Iterable[Any]) -> None:
    """After each step, replace these blobs with their sums over the shards."""
    replicas = _replicas_of(model)
    for blob in blobs:
        replicas.sum_into_first(model.net, replicas.grouped([blob])[0])


def GetCheckpointParams(model: Model) -> set[Any]:
    """Return the master's parameters and optimizer state, and the count of iterations."""
    replicas = _replicas_of(model)
    state = parameters.replicated_state(model, replicas)
    counts = (op.output[0] for op in model.net.Proto().op if op.type in ("Iter", "AtomicIter"))
    return {
        *(copies[replicas.devices[0]] for copies in state if replicas.devices[0] in copies),
        *(count for count in counts if replicas.split(count)[0] is None),
    }


def FinalizeAfterCheckpoint(
    model: Model, blobs: Iterable[Any] | None = None, cpu_mode: bool = False
) -> None:
    """Copy what was loaded into the master of shard 0 to all other devices and shards."""
    replicas, net = _replicas_of(model), core.Net("checkpoint_sync_net")
    known = {
        b: group for group in parameters.replicated_state(model, replicas) for b in group.values()
    }
    # The shards must agree on the order, whatever numbers their devices have.
    listed = GetCheckpointParams(model) if blobs is None else blobs
    for blob in sorted(listed, key=lambda blob: replicas.split(blob)[1]):
        device, name = replicas.split(blob)
        is_common = device is None and workspace.HasBlob(blob)
        copies = replicas.grouped([blob])[0] if is_common else replicas.copies_of(name)
        replicas.broadcast(net, known.get(blob, copies))
    replicas.run_now(net)


def GetLearningRateBlobNames(model: Model) -> list[str]:
    return [op.output[0] for op in model.net.Proto().op if op.type == "LearningRate"]


def OptimizeGradientMemory(
    model: Model,
    input_shapes: Mapping[str, Sequence[int]] | None,
    excluded_blobs: Iterable[Any],
    recycle_activations: bool,
) -> None:
    """Let each device's gradients share memory. Blobs are named without a device's prefix."""
    replicas, excluded = _replicas_of(model), list(excluded_blobs)
    shapes = {
        str(blob): shape
        for name, shape in (input_shapes or {}).items()
        for blob in replicas.copies_of(name).values()
    }
    for device in replicas.devices:
        prefix = replicas.scope_of(device)
        shared = memonger.share_grad_blobs(
            model.net,
            as_list(model._losses_by_gpu[device]),
            model.param_to_grad.values(),
            prefix,
            dont_share_blobs=[*excluded, *(f"{prefix}{name}" for name in excluded)],
            share_activations=recycle_activations,
            blob_shapes=shapes,
        )
        model.net.Proto().CopyFrom(shared)


def ConvertNetForDevice(net: core.Net, device: caffe2_pb2.DeviceOption | None = None) -> core.Net:
    """Return a copy of a net for one device, by default the current one, with its name scope."""
    if (device := device or scope.CurrentDeviceScope()) is None:
        raise ValueError("pass a device, or call ConvertNetForDevice inside a DeviceScope")
    prefix = f"{prefix_of(device.device_type)}_{device.device_id}/"
    converted = net.Clone(net.Name(), {name: prefix + name for name in net.UsedBlobNames()})
    for op in converted.Proto().op:
        op.device_option.CopyFrom(device)
    return converted


def ExtractPredictorNet(
    model: Model, inputs: Sequence[Any], outputs: Sequence[Any], device: caffe2_pb2.DeviceOption
) -> tuple[core.Net, list[str]]:
    """Cut out the master's net. Its inputs and outputs lose the device's prefix."""
    replicas = _replicas_of(model)
    prefix = replicas.scope_of(replicas.devices[0])
    scoped = [[f"{prefix}{name}" for name in side] for side in (inputs, outputs)]
    renames = {f"{prefix}{name}": str(name) for name in (*inputs, *outputs)}
    return model_helper.ExtractPredictorNet(
        model.net.Proto(), scoped[0], scoped[1], device, renames
    )


def stripBlobName(param: Any) -> str:
    """Remove the device's prefix from a blob's name."""
    if isinstance(param, core.GradientSlice):
        return ":".join(map(stripBlobName, param))
    return str(param).split("/", 1)[-1]
