"""Kernels that walk through a data set, in order or at random.

A data set is one tensor for each field. Its rows are counted on several levels: level 0 counts the
records, and each field of lengths opens a level that counts the items of its lists.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from c2conv.errors import InvalidError
from c2conv.formats.saved_objects import TreeCursor
from c2conv.netdef.blobs import INDICES, INT32, INT64, Array, Blob
from c2conv.netdef.net import Op
from c2conv.ops.core import arguments
from c2conv.ops.core.types import check_dtype, check_rank
from c2conv.ops.sparse.dataset import parents_of
from c2conv.runtime.context import Context
from c2conv.runtime.kernels.core import ragged
from c2conv.runtime.kernels.core.objects import expect_object
from c2conv.runtime.kernels.data._shuffle import caffe2_permutation
from c2conv.runtime.registry import kernel


class _Layout(NamedTuple):
    levels: list[int]  # of each field
    lists: list[int]  # the fields of lengths, which open the levels from 1 on


@lru_cache(256)
def _layout(names: tuple[str, ...]) -> _Layout:
    lists = [index for index, name in enumerate(names) if name.split(":")[-1] == "lengths"]
    levels = [0 if parent is None else lists.index(parent) + 1 for parent in parents_of(names)]
    return _Layout(levels, lists)


class Table:
    """The fields of a data set, with their names."""

    def __init__(self, names: Sequence[str], fields: Sequence[Array]) -> None:
        if len(fields) != len(names) or not fields:
            raise InvalidError(f"it has {len(fields)} tensors for {len(names)} fields")
        for name, field in zip(names, fields):
            check_rank(field, 1, None, f"the field {name!r}")
        self.names, self.fields = names, fields
        self.levels, self._lists = _layout(tuple(names))
        self.records = min(len(f) for f, level in zip(fields, self.levels) if level == 0)

    def start(self) -> list[int]:
        return [0] * (len(self._lists) + 1)

    def offsets(self, start: Sequence[int], count: int) -> Array:
        """Return the offsets on each level of `count` records from `start`, and of their end."""
        if len(start) != len(self._lists) + 1 or start[0] > self.records:
            raise InvalidError("its cursor does not point into this data set. Run ResetCursor")
        columns = [start[0] + np.arange(min(count, self.records - start[0]) + 1, dtype=INT64)]
        for level, index in enumerate(self._lists, 1):
            rows = columns[self.levels[index]]
            self._check_reach(index, rows[-1])
            lengths = self.fields[index][rows[0] : rows[-1]]
            if lengths.size:  # an empty field may not have its type yet
                check_dtype(lengths, INDICES, f"the field {self.names[index]!r}")
                ragged.check_lengths(lengths, int(lengths.sum()))
            ends = np.concatenate([[0], np.cumsum(lengths, dtype=INT64)])
            columns.append(start[level] + ends[rows - rows[0]])
        for index, level in enumerate(self.levels):
            self._check_reach(index, columns[level][-1])
        return np.stack(columns, axis=1)

    def _check_reach(self, index: int, rows: int) -> None:
        if rows > (size := len(self.fields[index])):
            name = self.names[index]
            raise InvalidError(f"the field {name!r} has {size} rows, but lengths ask for {rows}")

    def between(self, start: Sequence[int], end: Sequence[int]) -> list[Array]:
        """Copy the rows of each field from one set of offsets to another."""
        return [f[start[level] : end[level]].copy() for f, level in zip(self.fields, self.levels)]


def _table(cursor: Blob, fields: Sequence[Array]) -> Table:
    return Table(expect_object(TreeCursor, cursor).fields, fields)


@kernel("CreateTreeCursor", stateful=True, droppable=True)
def create_cursor(ctx: Context, op: Op) -> TreeCursor:
    _layout(names := op.get_names("fields"))  # checks their order
    return TreeCursor(names)


@kernel("ResetCursor", stateful=True)
def reset_cursor(ctx: Context, op: Op, cursor: Blob) -> tuple[()]:
    with expect_object(TreeCursor, cursor).lock:
        cursor.offsets = []
    return ()


@kernel("GetCursorOffset", stateful=True, droppable=True)
def cursor_offset(ctx: Context, op: Op, cursor: Blob) -> Array:
    return np.array(expect_object(TreeCursor, cursor).offsets, INT32)


@kernel("CheckDatasetConsistency", stateful=True, droppable=True)
def check_consistency(ctx: Context, op: Op, *fields: Array) -> tuple[()]:
    table = Table(op.get_names("fields"), fields)
    end = table.offsets(table.start(), table.records)[-1]
    for name, field, level in zip(table.names, fields, table.levels):
        if len(field) != end[level]:
            raise InvalidError(f"the field {name!r} has {len(field)} rows, not {end[level]}")
    return ()


@kernel("ReadNextBatch", stateful=True)
def read_next_batch(ctx: Context, op: Op, cursor: Blob, *fields: Array) -> list[Array]:
    """At the end of the data the batch is empty, as is a short one with `enforce_batch_size`."""
    table, count = _table(cursor, fields), arguments.positive(op, "batch_size", 1)
    with cursor.lock:
        offsets = table.offsets(cursor.offsets or table.start(), count)
        cursor.offsets = offsets[-1].tolist()
    is_dropped = op.get_bool("enforce_batch_size") and len(offsets) <= count
    return table.between(offsets[0], offsets[0 if is_dropped else -1])


@kernel("ComputeOffset", stateful=True)
def compute_offset(ctx: Context, op: Op, cursor: Blob, *fields: Array) -> Array:
    """It starts at the cursor and then rewinds it. Rows past the end repeat the last offsets."""
    table = _table(cursor, fields)
    with cursor.lock:
        offsets = table.offsets(cursor.offsets or table.start(), table.records)
        cursor.offsets = table.start()
    return offsets.take(np.arange(table.records + 1), axis=0, mode="clip")


@kernel("SortAndShuffle", stateful=True, droppable=True)
def sort_and_shuffle(ctx: Context, op: Op, cursor: Blob, *fields: Array) -> Array:
    """Sort the records, shuffle them within windows of several batches, and shuffle the batches."""
    table, key = _table(cursor, fields), op.get_int("sort_by_field_idx", 1)
    if key != -1 and not (0 <= key < len(fields) and table.levels[key] == 0):
        raise InvalidError(f"sort_by_field_idx is {key}, and must be -1 or a top-level field")
    order = np.arange(len(fields[0])) if key == -1 else np.argsort(fields[key], kind="stable")
    size = arguments.positive(op, "batch_size", 1)
    count = len(order) // size
    if window := size * min(arguments.positive(op, "shuffle_size", 1), count):
        # The last window stays sorted, even if it is full.
        windows = order[: (len(order) - 1) // window * window].reshape(-1, window)
        windows[:] = windows[:, caffe2_permutation(window)]
    batches = order[: count * size].reshape(count, size)
    batches[:] = batches[caffe2_permutation(count)]
    return order.astype(INT64, copy=False)


@kernel("ReadRandomBatch", stateful=True)
def read_random_batch(
    ctx: Context, op: Op, cursor: Blob, order: Array, offsets: Array, *fields: Array
) -> list[Array]:
    """The cursor counts through `order`, and `offsets` comes from ComputeOffset."""
    table, count = _table(cursor, fields), arguments.positive(op, "batch_size", 1)
    with cursor.lock:
        first = cursor.offsets[0] if cursor.offsets else 0
        is_over = first + (count if op.get_bool("enforce_batch_size") else 1) > order.size
        loops = is_over and op.get_bool("loop_over")
        first = 0 if loops else first
        cursor.offsets = [first + count]
    records = order.ravel()[first : first if is_over and not loops else first + count]
    ragged.check_indices(records, len(offsets) - 1, "record")
    starts, lengths = offsets[records], offsets[records + 1] - offsets[records]
    batch = []
    for field, level in zip(fields, table.levels):
        rows = ragged.spans(starts[:, level], lengths[:, level])
        ragged.check_indices(rows, len(field), "offset")
        batch.append(ragged.take_rows(field, rows))
    return batch
