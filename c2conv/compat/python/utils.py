"""Conversions between Python values and Caffe2's messages."""

from __future__ import annotations

import copy
import functools
import sys
import traceback
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
from google.protobuf import text_format
from google.protobuf.message import Message

from c2conv.compat import missing_from
from c2conv.compat.execution.workspaces import Workspace
from c2conv.compat.python import scope
from c2conv.formats.blob_protos import Chunk, decode_chunk, encode_chunk
from c2conv.netdef.blobs import Array
from c2conv.netdef.build import make_argument
from c2conv.netdef.schema import Argument, DeviceOption, NetDef, OperatorDef, TensorProto

OPTIMIZER_ITERATION_NAME = "optimizer_iteration"
ITERATION_MUTEX_NAME = "iteration_mutex"

_KINDS = (int | np.integer | np.bool_, float | np.floating, str | bytes, NetDef)

__getattr__ = missing_from(__name__)


def _is_opaque(value: object) -> bool:
    return isinstance(value, Message) and not isinstance(value, NetDef)


def MakeArgument(key: str, value: Any) -> Argument:
    if _is_opaque(value):
        value = value.SerializeToString()
    if not isinstance(value, (*_KINDS, np.ndarray)):
        is_list = isinstance(value, Iterable)
        value = (
            [v.SerializeToString() if _is_opaque(v) else v for v in value] if is_list else [value]
        )
        if not any(all(isinstance(item, kind) for item in value) for kind in _KINDS):
            kinds = " and ".join(sorted({type(item).__name__ for item in value}))
            raise ValueError(f"the argument {key!r} cannot hold {kinds}")
    return make_argument(key, value)


def ArgsToDict(args: Iterable[Argument]) -> dict[str, Any]:
    """An argument with no value is an empty list."""
    values = {a.name: [v for field, v in a.ListFields() if field.name != "name"] for a in args}
    return {name: found[0] if found else [] for name, found in values.items()}


def Caffe2TensorToNumpyArray(tensor: TensorProto) -> Array:
    chunk = decode_chunk(memoryview(tensor.SerializeToString()))
    return chunk.values.reshape(chunk.shape).copy()


def NumpyArrayToCaffe2Tensor(arr: Array, name: str | None = None) -> TensorProto:
    tensor = TensorProto.FromString(encode_chunk(name or "", Chunk(arr.shape, 0, arr.ravel())))
    for field in ("segment",) if name else ("segment", "name"):
        tensor.ClearField(field)
    return tensor


def CaffeBlobToNumpyArray(blob: Any) -> Array:
    """Convert a BlobProto of Caffe, whose older form has four named sizes and no `shape`."""
    shape = (blob.num, blob.channels, blob.height, blob.width) if blob.num else blob.shape.dim
    return np.array(blob.data, np.float32).reshape(shape)


def NHWC2NCHW(tensor: Array) -> Array:
    return np.moveaxis(tensor, -1, 1)


def NCHW2NHWC(tensor: Array) -> Array:
    return np.moveaxis(tensor, 1, -1)


def OpAlmostEqual(op_a: OperatorDef, op_b: OperatorDef, ignore_fields: Any = None) -> bool:
    first, second = copy.copy(op_a), copy.copy(op_b)
    for field in [ignore_fields] if isinstance(ignore_fields, str) else ignore_fields or ():
        first.ClearField(field)
        second.ClearField(field)
    return first == second


def TryReadProtoWithClass(cls: type[Message], s: str | bytes) -> Message:
    """Parse a message from its text form or, failing that, from its binary form."""
    try:
        return text_format.Parse(s, cls())
    except (text_format.ParseError, UnicodeDecodeError):
        return cls.FromString(s.encode() if isinstance(s, str) else s)


def raiseIfNotEqual(a: object, b: object, msg: str) -> None:
    if a != b:
        raise ValueError(f"{msg}. {a} != {b}")


def BuildUniqueMutexIter(
    init_net: Any, net: Any, iter: Any = None, iter_mutex: Any = None, iter_val: int = 0
) -> Any:
    """Return the blob that counts a net's runs. The first call adds the operators that count."""
    name = str(iter or OPTIMIZER_ITERATION_NAME)
    if not init_net.BlobIsDefined(name):
        cpu = DeviceOption(device_type=0, device_id=0, extra_info=["device_type_override:cpu"])
        with scope.EmptyNameScope(), scope.DeviceScope(cpu):
            init_net.ConstantFill([], name, shape=[1], value=iter_val, dtype=TensorProto.INT64)
            mutex = init_net.CreateMutex([], iter_mutex or ITERATION_MUTEX_NAME)
            net.AtomicIter([mutex, name], name)
    return init_net.GetBlobRef(name)


def ResetBlobs(blobs: Iterable[object]) -> None:
    """Free the memory of some blobs. They stay in the workspace, without a value."""
    for name in map(str, blobs):
        Workspace.current.store.blobs[name] = None


def GetGPUMemoryUsageStats() -> dict[str, Any]:
    """Return the bytes of the blobs on each of the 16 GPUs that Caffe2 allows.

    They are all 0, since blobs stay on the CPU here. An engine's own memory is not counted.
    """
    by_gpu = {name: np.zeros(16, np.int64) for name in ("total_by_gpu", "max_by_gpu")}
    return by_gpu | {"total": np.int64(0), "max_total": np.int64(0)}


class DebugMode:
    @staticmethod
    def run(func: Callable[[], Any]) -> Any:
        """Call a function. If it raises, open the debugger there, and then exit."""
        try:
            return func()
        except Exception:
            import pdb

            traceback.print_exc()
            pdb.post_mortem()
            sys.exit(1)


def debug(f: Callable[..., Any]) -> Callable[..., Any]:
    """Decorate a function so that it runs in `DebugMode`."""
    return functools.wraps(f)(lambda *args, **kwargs: DebugMode.run(lambda: f(*args, **kwargs)))
