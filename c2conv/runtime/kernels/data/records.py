"""Kernels that append records to a data set, or pack each record into one element of a tensor."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import pairwise
from weakref import WeakValueDictionary

import numpy as np

from c2conv.errors import InvalidError
from c2conv.netdef.blobs import Array, Blob, Mutex
from c2conv.netdef.net import Op
from c2conv.ops.sparse import dataset
from c2conv.runtime.context import Context
from c2conv.runtime.kernels.core.objects import expect_object
from c2conv.runtime.kernels.data.cursors import Table
from c2conv.runtime.registry import kernel

_with_room: WeakValueDictionary[int, Array] = WeakValueDictionary()
"""The fields, by their `id`, whose buffers have unused rows after their own."""


def _appended(field: Array, rows: Array) -> Array:
    """Append in amortized constant time. The rows that `field` shows are never written to."""
    if not len(field):
        return rows.copy()
    size = len(field) + len(rows)
    buffer = field.base if _with_room.pop(id(field), None) is field else None
    if buffer is None or len(buffer) < size:
        buffer = np.empty((size + size // 2, *field.shape[1:]), field.dtype)
        buffer[: len(field)] = field
    buffer[len(field) : size] = rows
    longer = buffer[:size]
    _with_room[id(longer)] = longer
    return longer


@kernel("AtomicAppend", stateful=True, droppable=True)
def atomic_append(ctx: Context, op: Op, mutex: Blob, *tensors: Array) -> list[Array]:
    """Its inputs are the fields, and then the rows to append to each."""
    expect_object(Mutex, mutex)
    if len(tensors) != 2 * len(op.outputs):
        raise InvalidError(f"it needs {2 * len(op.outputs)} tensors, and has {len(tensors)}")
    pairs = list(zip(tensors, tensors[len(op.outputs) :]))
    for pair in pairs:
        dataset.append(op, *pair)
    return [_appended(*pair) for pair in pairs]


@kernel("PackRecords", stateful=True, droppable=True)
def pack_records(ctx: Context, op: Op, *fields: Array) -> Array:
    """An element is a tuple of one record's tensors or, packed to a single one, of all records."""
    table = Table(op.get_names("fields"), fields)
    offsets = table.offsets(table.start(), table.records)
    records = tuple(tuple(table.between(*span)) for span in pairwise(offsets))
    return np.fromiter([records] if op.get_bool("pack_to_single_shared_ptr") else records, object)


@kernel("UnPackRecords", stateful=True, droppable=True)
def unpack_records(ctx: Context, op: Op, packed: Array, *prototypes: Array) -> list[Array]:
    """`prototypes` give the fields' types where there is no record. A plain tensor is copied."""
    records = packed.ravel().tolist()
    if packed.dtype != object or not all(isinstance(record, tuple) for record in records):
        if len(op.outputs) != 1:
            raise InvalidError("its first input must come from PackRecords")
        return [packed.copy()]
    if len(records) == 1 and all(isinstance(record, tuple) for record in records[0]):
        records = list(records[0])
    if prototypes:
        records.append([prototype[:0] for prototype in prototypes])
    if not records:
        raise InvalidError("it has no records. Give a tensor for each field, to tell their types")
    if any(len(record) != len(op.outputs) for record in records):
        raise InvalidError(f"its records must have {len(op.outputs)} fields")
    return [concatenated(column) for column in zip(*records)]


def concatenated(tensors: Sequence[Array]) -> Array:
    """Join tensors along their first axis. Unlike NumPy, this refuses to mix element types."""
    return np.concatenate(tensors, dtype=tensors[0].dtype, casting="no")
