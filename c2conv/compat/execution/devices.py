"""Where an operator runs: its device, and the engine that the script prefers on that device."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import cache

from c2conv.compat.execution.state import RunError
from c2conv.compat.proto import caffe2_pb2
from c2conv.errors import EngineError, warn
from c2conv.netdef.net import Net, Op
from c2conv.netdef.registry import engine_of
from c2conv.netdef.schema import DeviceOption, NetDef
from c2conv.runtime.registry import KERNELS

_CPU_TYPES = (caffe2_pb2.CPU, caffe2_pb2.MKLDNN, caffe2_pb2.IDEEP)

Engines = Sequence[str]
_by_device: dict[int, Engines] = {}
_by_operator: dict[tuple[int, str], Engines] = {}


@cache
def gpu_count() -> int:
    from c2conv.backend.engines.cuda import gpu_names

    try:
        return len(gpu_names())
    except EngineError:
        return 0


@cache  # so that it warns only once
def _warn_of_missing_gpu() -> None:
    warn("the script asks for a GPU, and this machine has none. Its nets run on the CPU")


def gpu_of(device: DeviceOption | None) -> int | None:
    """Return the index of the GPU that runs a device's operators, or None for the CPU.

    Most scripts hard-code a GPU, so a machine that has none runs them on its CPU. On a machine that
    has GPUs, the engine reports one that cannot be used. Training needs none, whichever it names.
    """
    if device is None or device.device_type in _CPU_TYPES:
        return None
    if device.device_type != caffe2_pb2.CUDA:
        raise EngineError(f"there is no device of the type {device.device_type}. Use CPU or CUDA")
    if not gpu_count():
        _warn_of_missing_gpu()
        return None
    return device.device_id


def device_of(op: Op, net: Net) -> DeviceOption:
    return (op.proto if op.proto.HasField("device_option") else net.header).device_option


def SetGlobalEnginePref(preferences: Mapping[int, Engines]) -> None:
    """Replace the engines to try on each device type, after those that an operator names."""
    _by_device.clear()
    _by_device.update(preferences)


def SetPerOpEnginePref(preferences: Mapping[int, Mapping[str, Engines]]) -> None:
    """Replace the engines to try for each device type and operator type."""
    _by_operator.clear()
    for device_type, operators in preferences.items():
        for op_type, engines in operators.items():
            SetOpEnginePref(op_type, {device_type: engines})


def SetOpEnginePref(op_type: str, preferences: Mapping[int, Engines]) -> None:
    if all(op_type != known for known, _ in KERNELS.all()):
        raise RunError(f"{op_type} is not a registered operator, so it cannot prefer an engine")
    _by_operator.update({(device, op_type): engines for device, engines in preferences.items()})


def SetEnginePref(
    per_operator: Mapping[int, Mapping[str, Engines]], per_device: Mapping[int, Engines]
) -> None:
    SetPerOpEnginePref(per_operator)
    SetGlobalEnginePref(per_device)


def with_preferred_engines(net: Net) -> Net:
    """Give each operator the first preferred engine that has a kernel of its own for it.

    Engines such as CUDNN have none, because they never change what an operator computes.
    """
    if not (_by_device or _by_operator):
        return net
    kernels, proto = KERNELS.all(), net.to_proto()

    def choose(inner: NetDef, outer_type: int) -> None:
        net_type = (
            inner.device_option.device_type if inner.HasField("device_option") else outer_type
        )
        for op in inner.op:
            device = op.device_option.device_type if op.HasField("device_option") else net_type
            preferred = [*_by_operator.get((device, op.type), ()), *_by_device.get(device, ())]
            found = [engine for engine in preferred if (op.type, engine) in kernels]
            if found and not engine_of(Op(op)):
                op.engine = found[0]
            for argument in op.arg:
                if argument.HasField("n"):
                    choose(argument.n, device)

    choose(proto, caffe2_pb2.CPU)
    return Net.from_proto(proto)
