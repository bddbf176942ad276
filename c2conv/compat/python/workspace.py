"""Blobs and nets in named workspaces. A failure raises RuntimeError."""

from __future__ import annotations

import os
import sys
from collections import namedtuple
from collections.abc import Iterable, Iterator, Mapping, Sequence
from concurrent.futures import Future
from contextlib import contextmanager
from threading import Thread
from typing import Any

import numpy as np

from c2conv.compat import missing_from
from c2conv.compat.building.operators import operator_types
from c2conv.compat.execution import immediate
from c2conv.compat.execution.costs import Cost, operator_cost
from c2conv.compat.execution.databases import (  # noqa: F401
    DB,
    Cursor,
    Mode,
    Transaction,
    create_db,
    registered_dbs,
)
from c2conv.compat.execution.devices import gpu_count
from c2conv.compat.execution.handles import BlobHandle
from c2conv.compat.execution.immediate import (  # noqa: F401
    FeedImmediate,
    FetchImmediate,
    ImmediateBlobs,
    IsImmediate,
    RunOperatorImmediate,
    StartImmediate,
    StopImmediate,
)
from c2conv.compat.execution.old_numpy import as_fetched
from c2conv.compat.execution.shapes import infer_blobs
from c2conv.compat.execution.state import RunError, Store, as_runtime_errors
from c2conv.compat.execution.workspaces import Workspace, net_of, plan_of, proto_of
from c2conv.compat.proto import caffe2_pb2
from c2conv.compat.python import scope, utils
from c2conv.errors import InputError, listed
from c2conv.netdef.blobs import DATA_TYPES, Array, Quantized, dtype_of
from c2conv.netdef.net import Op
from c2conv.netdef.schema import DeviceOption, OperatorDef, TensorProto
from c2conv.ops.core.types import TensorType
from c2conv.runtime.kernels.training.queues import QueueError

C = sys.modules[__name__]
"""Scripts reach Workspace and a few functions through Caffe2's extension module."""

GpuDeviceType = caffe2_pb2.CUDA
has_hip_support = use_rocm = use_trt = is_asan = False
has_fbgemm = True
"""Scripts ask this before they use the quantized engines."""
use_mkldnn = has_mkldnn = True
"""Scripts ask this before they use the IDEEP device, which is the CPU here."""
Int8Tensor = namedtuple("Int8Tensor", ["data", "scale", "zero_point"])

_current_name = "default"
_workspaces = {_current_name: Workspace.current}
_missing = missing_from(__name__)


def __getattr__(name: str) -> object:
    if name in ("has_gpu_support", "has_cuda_support"):
        return gpu_count() > 0
    return immediate.root_folder() if name == "_immediate_root_folder" else _missing(name)


NumCudaDevices = NumGpuDevices = gpu_count


def GetCuDNNVersion() -> int:
    """Return 0, as a Caffe2 without cuDNN does. The engine CUDNN changes nothing here."""
    return 0


def GetCUDAVersion() -> int:
    """Return 0, as a Caffe2 without CUDA does."""
    return 0


def GlobalInit(args: Sequence[str]) -> None:
    """Caffe2's flags set its logging and its allocators, and change no result."""


def RegisteredOperators() -> list[str]:
    return sorted(operator_types())


def Workspaces() -> list[str]:
    return sorted(_workspaces)


def CurrentWorkspace() -> str:
    """Return the name last switched to. A session's own workspace has none, and keeps that one."""
    return _current_name


def SwitchWorkspace(name: str | bytes, create_if_missing: bool = False) -> None:
    global _current_name
    name = StringifyBlobName(name)
    if name not in _workspaces and not create_if_missing:
        raise RunError(f"there is no workspace {name!r}. Pass create_if_missing=True")
    _current_name, Workspace.current = name, _workspaces.setdefault(name, Workspace())


@contextmanager
def WorkspaceGuard(workspace_name: str) -> Iterator[None]:
    name, before = CurrentWorkspace(), Workspace.current
    is_unnamed = before is not _workspaces[name]
    SwitchWorkspace(workspace_name, True)
    try:
        yield
    finally:
        SwitchWorkspace(name)
        if is_unnamed:  # a session's own
            Workspace.current = before


def RootFolder() -> str:
    return Workspace.current.store.root


def ResetWorkspace(root_folder: str | None = None) -> bool:
    name, root = CurrentWorkspace(), RootFolder() if root_folder is None else str(root_folder)
    os.makedirs(root, exist_ok=True)
    Workspace.current = _workspaces[name] = Workspace(store=Store(root))
    return True


def Blobs() -> list[str]:
    return sorted(Workspace.current.blobs)


def HasBlob(name: object) -> bool:
    return Workspace.current.has_blob(StringifyBlobName(name))


def CreateBlob(name: object) -> bool:
    Workspace.current.create_blob(StringifyBlobName(name))
    return True


def ResetBlob(name: object) -> None:
    Workspace.current.store.blobs[StringifyBlobName(name)] = None


def StringifyBlobName(name: object) -> str:
    return name.decode() if isinstance(name, bytes) else str(name)


def StringifyProto(obj: Any) -> bytes:
    return obj if isinstance(obj, bytes) else proto_of(obj).SerializeToString()


def GetNetName(net: Any) -> str:
    return net if isinstance(net, str) else proto_of(net).name


GetNameScope = scope.CurrentNameScope


def FeedBlob(name: object, arr: Any, device_option: DeviceOption | None = None) -> bool:
    value = utils.Caffe2TensorToNumpyArray(arr) if isinstance(arr, TensorProto) else arr
    device = device_option or scope.CurrentDeviceScope()
    return Workspace.current.feed_blob(StringifyBlobName(name), value, device)


def FetchBlob(name: object) -> Any:
    return as_fetched(Workspace.current.fetch_blob(StringifyBlobName(name)))


def FetchBlobs(names: Iterable[object]) -> list[Any]:
    return [FetchBlob(name) for name in names]


@as_runtime_errors()
def FetchInt8Blob(name: object) -> Int8Tensor:
    blob = Workspace.current.store.read(str(name))
    if not isinstance(blob, Quantized):
        raise InputError(f"the blob {str(name)!r} is not quantized. Use FetchBlob")
    return Int8Tensor(blob.values.copy(), blob.quantization.scale, blob.quantization.zero_point)


def FetchInt8BlobRealVal(name: object) -> Array:
    data, scale, zero_point = FetchInt8Blob(name)
    return (data.astype(np.int32) - zero_point).astype(np.float32) * scale


def _handle(name: object) -> BlobHandle:
    return BlobHandle(Workspace.current.store, StringifyBlobName(name))


def FetchTorch(name: object) -> Any:
    return _handle(name).to_torch()


def SerializeBlob(name: object) -> bytes:
    return _handle(name).serialize(StringifyBlobName(name))


def DeserializeBlob(name: object, serialized: bytes) -> None:
    _handle(name).deserialize(serialized)


def GetBlobSizeBytes(name: object) -> int:
    """Return the size of a tensor's values, with the text of its strings."""
    array = np.asarray(FetchBlob(name))
    return array.nbytes + (sum(map(len, array.flat)) if array.dtype.hasobject else 0)


@as_runtime_errors()
def GetOperatorCost(operator: OperatorDef | bytes, blobs: Iterable[object]) -> Cost:
    """Estimate the cost of an operator, whose inputs are `blobs` of the workspace."""
    op = Op(OperatorDef.FromString(StringifyProto(operator)))
    return operator_cost(op, [np.asarray(Workspace.current.store.read(str(b))) for b in blobs])


class _Blobs(Mapping[str, Any]):
    """The current workspace as a dict."""

    def __getitem__(self, name: object) -> Any:
        return FetchBlob(name)

    def __setitem__(self, name: object, value: Any) -> None:
        FeedBlob(name, value)

    def __contains__(self, name: object) -> bool:
        return HasBlob(name)

    def __iter__(self) -> Iterator[str]:
        return iter(Blobs())

    def __len__(self) -> int:
        return len(Workspace.current.blobs)


blobs = _Blobs()


def Nets() -> list[str]:
    return sorted(Workspace.current.nets)


nets = Nets


def delete_net(name: str) -> None:
    Workspace.current.nets.pop(name, None)


def GetGpuPeerAccessPattern() -> Array:
    """Say which GPUs can read each other's memory. All can, since blobs stay on the CPU."""
    return np.ones((gpu_count(), gpu_count()), bool)


def CreateNet(
    net: Any, overwrite: bool = False, input_blobs: Iterable[object] | None = None
) -> bool:
    for name in input_blobs or ():
        CreateBlob(name)
    Workspace.current.create_net(net, overwrite)
    return True


@as_runtime_errors()
def RunNet(name: Any, num_iter: int = 1, allow_fail: bool = False) -> bool:
    """With `allow_fail`, a queue that is closed makes it return False."""
    net = Workspace.current.net(GetNetName(name))
    try:
        for _ in range(num_iter):
            net.run()
    except QueueError:
        if not allow_fail:
            raise
        return False
    return True


def RunNetOnce(net: Any) -> bool:
    Workspace.current.run(net)
    return True


def RunOperatorOnce(operator: OperatorDef | bytes) -> bool:
    return RunNetOnce(OperatorDef.FromString(operator) if isinstance(operator, bytes) else operator)


def RunOperatorsOnce(operators: Iterable[OperatorDef]) -> bool:
    return all(map(RunOperatorOnce, operators))


def RunOperatorMultiple(operator: OperatorDef, num_runs: int) -> bool:
    return RunOperatorsOnce([operator] * num_runs)


def RunPlan(plan_or_step: Any) -> bool:
    Workspace.current.run_plan(plan_of(plan_or_step))
    return True


class RunPlanInBackground:
    def __init__(self, plan_or_step: Any) -> None:
        self._outcome: Future[None] = Future()
        Thread(
            target=self._run, args=(Workspace.current, plan_of(plan_or_step)), daemon=True
        ).start()

    def _run(self, workspace: Workspace, plan: caffe2_pb2.PlanDef) -> None:
        try:
            self._outcome.set_result(workspace.run_plan(plan))
        except Exception as error:
            self._outcome.set_exception(error)

    def is_done(self) -> bool:
        return self._outcome.done()

    def is_succeeded(self) -> bool:
        """Raises what the plan raised."""
        if not self.is_done():
            raise RunError("the plan is still running. Wait until is_done()")
        self._outcome.result()
        return True


def BenchmarkNet(name: Any, warmup_runs: int, main_runs: int, run_individual: bool) -> list[float]:
    return Workspace.current.benchmark(GetNetName(name), warmup_runs, main_runs, run_individual)


def BenchmarkNetOnce(name: Any) -> float:
    return BenchmarkNet(name, 0, 1, False)[0]


@as_runtime_errors()
def InferShapesAndTypes(
    nets: Iterable[Any],
    blob_dimensions: Mapping[Any, Sequence[int]] | None = None,
    nets_proto: bool = False,
    blob_types: Mapping[Any, int] | None = None,
) -> tuple[dict[str, list[int]], dict[str, int]]:
    """From `blob_dimensions`, or else from the workspace's blobs. Unknown blobs are left out."""
    store = Workspace.current.store
    shapes = {str(name): shape for name, shape in (blob_dimensions or {}).items()}
    if shapeless := [str(name) for name in blob_types or () if str(name) not in shapes]:
        raise InputError(f"blob_types has {listed(shapeless)}, and blob_dimensions does not")
    known = {
        str(n): TensorType(dtype_of(t), tuple(shapes[str(n)]))
        for n, t in (blob_types or {}).items()
    }
    if blob_dimensions is None:
        found = {
            name: TensorType.of(store.read(name))
            for name, b in store.blobs.items()
            if b is not None
        }
        known = {name: tensor for name, tensor in found.items() if tensor}
    types = infer_blobs([op for net in nets for op in net_of(net).ops], known, shapes)
    return (
        {name: [int(size or 0) for size in tensor.shape] for name, tensor in types.items()},
        {name: DATA_TYPES[tensor.dtype] for name, tensor in types.items()},
    )


class Predictor:
    """A model in a workspace of its own."""

    @as_runtime_errors()
    def __init__(self, init_net: Any, predict_net: Any) -> None:
        self._workspace = Workspace()
        self._workspace.run(init_net)
        net = net_of(predict_net)
        net.header.name = net.name or "predictor"
        self._workspace.store.declare(net.external_inputs)
        self._net = self._workspace.create_net(net)

    @as_runtime_errors()
    def run(self, inputs: Sequence[Array] | Mapping[Any, Array]) -> list[Array]:
        """Feed by name, or in the order of `external_input`."""
        net = self._net.net
        if not isinstance(inputs, Mapping):
            if len(inputs) > len(net.external_inputs):
                raise InputError(f"the net has only {len(net.external_inputs)} external inputs")
            inputs = dict(zip(net.external_inputs, inputs))
        with self._workspace.store.updating:
            for name, array in inputs.items():
                if not self._workspace.has_blob(name):
                    raise InputError(f"the net has no input {name!r}")
                self._workspace.feed_blob(name, array)
            self._net.run()
            return [self._workspace.fetch_blob(name) for name in net.external_outputs]
