"""Kernels for hash maps from integers to integers."""

from __future__ import annotations

from c2conv.errors import InvalidError
from c2conv.formats.saved_objects import Map
from c2conv.netdef.blobs import INDICES, Array, Blob, dtype_of
from c2conv.netdef.net import Op
from c2conv.netdef.schema import TensorProto
from c2conv.ops.core.types import check_dtype
from c2conv.runtime.context import Context
from c2conv.runtime.kernels.core.objects import expect_object
from c2conv.runtime.registry import kernel


@kernel("CreateMap", stateful=True, droppable=True)
def create_map(ctx: Context, op: Op) -> Map:
    key, value = (dtype_of(op.get_int(n, TensorProto.INT32)) for n in ("key_dtype", "value_dtype"))
    if key not in INDICES or value not in INDICES:
        raise InvalidError(f"keys and values must be int32 or int64, not {key} and {value}")
    return Map(key, value)


@kernel("KeyValueToMap", stateful=True, droppable=True)
def to_map(ctx: Context, op: Op, keys: Array, values: Array) -> Map:
    check_dtype(keys, INDICES, "the keys")
    check_dtype(values, INDICES, "the values")
    if keys.size != values.size:
        raise InvalidError(f"it has {keys.size} keys and {values.size} values")
    return Map.of(keys, values)


@kernel("MapToKeyValue", stateful=True, droppable=True)
def from_map(ctx: Context, op: Op, blob: Blob) -> tuple[Array, Array]:
    return expect_object(Map, blob).arrays()
