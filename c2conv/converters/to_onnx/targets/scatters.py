"""Rewrite a ScatterElements that reduces, for a runtime whose threads race on repeated indices."""

from __future__ import annotations

import numpy as np

from c2conv.converters.to_onnx.rewriting import Site
from c2conv.converters.to_onnx.targets.checks import made_by
from c2conv.converters.to_onnx.values import Value
from c2conv.errors import UnsupportedError
from c2conv.netdef.blobs import INT32, INT64

_REDUCTIONS = {"add": "ReduceSum", "max": "ReduceMax", "min": "ReduceMin"}


def with_distinct_indices(site: Site) -> Value:
    """Reduce the updates of each index first, so that the scatter writes each place once."""
    data, indices, updates = map(site.input, range(3))
    axis, shape = site.node.attributes.get_int("axis", 0), data.apply("Shape")
    size = data.axis_size(axis)
    if (rows := _row_indices(site)) is not None:
        rows = (rows < 0).where(rows + size, rows)
        if data.onnx.shape is not None and len(data.onnx.shape) == 1:
            data, updates = data.unsqueeze(1), updates.unsqueeze(1)
        table, updates = data.apply("Flatten", axis=1), updates.apply("Flatten", axis=1)
    else:
        table, updates = (x.apply("Reshape", [-1, 1]) for x in (data, updates))
        places = table.axis_size(0).count_up().apply("Reshape", shape)
        rows = places.apply("GatherElements", indices, axis=axis).apply("Reshape", [-1])
    return _scattered_rows(site, table, rows, updates).apply("Reshape", shape)


def _row_indices(site: Site) -> Value | None:
    """Return a vector of indices, if each update goes to a whole row of the data."""
    data, indices, updates = (x.shape if x else None for x in site.node.inputs)
    if indices is not None and len(indices) == 1:
        return site.input(1).cast(INT64)
    spread = made_by(site.node.inputs[1], "Expand")
    column = made_by(spread.inputs[0], "Unsqueeze") if spread else None
    axis = site.node.attributes.get_int("axis", 0)
    if column is None or axis or not (data and updates):
        return None
    vector, wide = column.inputs[0], column.outputs[0].shape
    is_column = wide is not None and len(wide) == len(data) and all(size == 1 for size in wide[1:])
    is_whole = is_column and data[1:] == updates[1:]
    return site.value(vector).cast(INT64).apply("Reshape", [-1]) if is_whole else None


def _scattered_rows(site: Site, table: Value, rows: Value, updates: Value) -> Value:
    reduction = site.node.attributes.get_string("reduction", "none")
    if reduction not in _REDUCTIONS:
        raise UnsupportedError(f"the reduction {reduction!r} has no other form")
    # One spare update, of a spare row, keeps every tensor from being empty.
    spare = site.g.full([1, table.axis_size(1)], 0, table.dtype)
    updates, rows = updates.join(spare, axis=0), rows.join(table.axis_size(0))
    rows, order = rows.sorted()
    starts = (~rows.equals(site.g.constant([-1], INT64).join(rows)[:-1])).true_positions()
    ends = starts.join(rows.axis_size(0))[1:].unsqueeze(1)
    longest = (ends.squeeze(1) - starts).cast(INT32).reduce("ReduceMax", 0, keepdims=True)
    positions = starts.unsqueeze(1) + longest.cast(INT64).count_up()
    runs = updates.take(order.take(positions.minimum(ends - 1)))
    if reduction == "add":
        runs = (positions < ends).unsqueeze(2).where(runs, np.zeros((), runs.dtype))
    reduced = runs.reduce(_REDUCTIONS[reduction], 1)
    targets = rows.take(starts).unsqueeze(1).apply("Expand", reduced.apply("Shape"))
    whole = table.join(spare, axis=0)
    return whole.apply("ScatterElements", targets, reduced, reduction=reduction)[:-1]
