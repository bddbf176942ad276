"""Conversions between Python values and Caffe2's messages."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

import numpy as np
from google.protobuf.message import Message

from c2conv.compat import missing_from
from c2conv.formats.blob_protos import Chunk, decode_chunk, encode_chunk
from c2conv.netdef.blobs import Array
from c2conv.netdef.build import make_argument
from c2conv.netdef.schema import Argument, NetDef, TensorProto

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


def NHWC2NCHW(tensor: Array) -> Array:
    return np.moveaxis(tensor, -1, 1)


def NCHW2NHWC(tensor: Array) -> Array:
    return np.moveaxis(tensor, 1, -1)
