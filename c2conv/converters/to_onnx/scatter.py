"""Export rules for operators that overwrite parts of a tensor."""

from __future__ import annotations

from c2conv.converters.to_onnx.builder import Builder
from c2conv.converters.to_onnx.ragged import checked_indices
from c2conv.converters.to_onnx.registry import export_rule
from c2conv.converters.to_onnx.values import Value
from c2conv.netdef.net import Op
from c2conv.ops import dims, scatter

_REPEATS = "ONNX leaves open which of two updates to one place wins"


@export_rule("Scatter", limits=_REPEATS)
def scatter_(g: Builder, op: Op, x: Value, indices: Value, updates: Value) -> Value:
    axis, whole = scatter.axis_of(op, x), x
    indices = checked_indices(g, indices, g.size(x, axis))
    others = zip(dims.replaced(x.shape, axis), dims.replaced(indices.shape, axis))
    fits = None not in indices.shape and indices.shape == updates.shape
    if fits and (x.ndim <= 2 or all(a == b for a, b in others)):
        return g.emit("ScatterElements", x, indices, updates, axis=axis)
    x, indices, updates = (
        g.reshape(v, [g.size(v, 0, axis), g.size(v, axis), g.size(v, axis + 1, v.ndim)])
        for v in (x, indices, updates)
    )
    updates = g.emit("Slice", updates, [0, 0, 0], g.shape(indices))
    y = g.emit("ScatterElements", x, indices, updates, axis=1)
    return g.reshape(y, g.sizes(whole))


@export_rule("ScatterAssign", "CopyRowsToTensor", limits=_REPEATS)
def assign_rows(g: Builder, op: Op, x: Value, indices: Value, rows: Value) -> Value:
    count = g.size(indices, 0, indices.ndim)
    shape = [count, *g.sizes(x, 1)]
    if op.type == "ScatterAssign":
        rows = g.reshape(rows, shape)
    else:
        rows = g.emit("Expand", rows, g.vector(shape))
    places = checked_indices(g, g.reshape(indices, [count, 1]), g.size(x, 0))
    return g.emit("ScatterND", x, places, rows)
