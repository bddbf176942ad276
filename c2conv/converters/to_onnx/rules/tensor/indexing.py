"""Export rules for Slice, Gather, Scatter, BooleanMask and their relatives."""

from __future__ import annotations

from collections.abc import Sequence

from c2conv.converters.to_onnx.builder import Builder
from c2conv.converters.to_onnx.registry import export_rule
from c2conv.converters.to_onnx.rules.core.ragged import checked_indices, guarded
from c2conv.converters.to_onnx.values import TO_THE_END, Extent, Value
from c2conv.netdef.blobs import INT64
from c2conv.netdef.net import Op
from c2conv.ops.core import dims
from c2conv.ops.tensor import indexing

_SCATTER_MAX_OPSET = 18
_REPEATS = "repeated indices need opset 18, except on onnxruntime's CPU provider"


@export_rule("Slice")
def slice_(
    g: Builder, op: Op, x: Value, starts: Value | None = None, ends: Value | None = None
) -> Value:
    if starts is None or ends is None:
        bounds = zip(op.get_ints("starts"), op.get_ints("ends"))
    elif starts.const is not None and ends.const is not None:
        bounds = zip(starts.const.tolist(), ends.const.tolist())
    else:
        return g.emit("Slice", x, _computed_bounds(starts), _computed_bounds(ends))
    cuts = [(_bound(a), _bound(b), axis) for axis, (a, b) in enumerate(bounds) if (a, b) != (0, -1)]
    return g.emit("Slice", x, *zip(*cuts)) if cuts else x


def _bound(bound: int) -> int:
    """Convert a bound: ONNX counts a negative one from the end, and Caffe2 from one past it."""
    return TO_THE_END if bound == -1 else bound + (bound < 0)


def _computed_bounds(bounds: Value) -> Value:
    bounds = bounds.cast(INT64)
    return bounds.equals(-1).where(TO_THE_END, bounds + (bounds < 0).cast(INT64))


@export_rule("Gather", "BatchGather")
def gather(g: Builder, op: Op, x: Value, indices: Value) -> Value:
    if x.shape[indexing.gather_axis(op, x.ndim)] == 0:
        return x
    if matched := indexing.matched_axes(op, x.ndim):
        tuples = indices.cast(INT64).unsqueeze(indices.ndim)
        return g.emit("GatherND", x, tuples, batch_dims=matched)
    return x.take(indices, axis=indexing.gather_axis(op, x.ndim))


@export_rule("BooleanMask")
def boolean_mask(g: Builder, op: Op, x: Value, mask: Value) -> tuple[Value, Value]:
    kept = mask.true_positions()
    if x.shape[0] is None or x.shape[0] != mask.shape[0]:
        is_unfit = ~g.shape(mask).equals(g.vector([g.size(x, 0)]))
        kept = guarded(g, kept, "the_mask_must_cover_the_rows", is_unfit)
    return x.take(kept), kept


@export_rule("BooleanUnmask")
def boolean_unmask(g: Builder, op: Op, *inputs: Value) -> Value:
    masks, values = inputs[::2], inputs[1::2]
    places, taken = [masks[0].true_positions()], masks[0]
    for mask in masks[1:]:
        places.append((mask & ~taken).true_positions())
        taken |= mask
    counts, given = (g.vector([g.size(x, 0) for x in side]) for side in (places, values))
    faults = ~counts.equals(given), ~taken
    targets = guarded(g, g.concat(places, 0), "each_place_must_get_one_value", *faults)
    steps = g.arange(g.size(masks[0], 0))
    sources = g.emit("ScatterElements", steps, targets, steps)
    return g.concat(values, 0).take(sources)


@export_rule("RemoveDataBlocks")
def remove_data_blocks(g: Builder, op: Op, x: Value, indices: Value) -> Value:
    if indices.shape == (0,):
        return x
    every, none = g.full([g.size(x, 0)], 1, INT64), g.full(g.shape(indices), 0, INT64)
    is_kept = g.emit("ScatterElements", every, checked_indices(g, indices, g.size(x, 0)), none)
    return x.take(is_kept.true_positions())


@export_rule("StumpFuncIndex")
def stump_indices(g: Builder, op: Op, x: Value) -> tuple[Value, Value]:
    is_low = g.reshape(x, [-1]) <= op.get_float("threshold", 0.0)
    return is_low.true_positions(), (~is_low).true_positions()


def _winners(g: Builder, sizes: Sequence[Extent], indices: Value, axis: int) -> Value:
    """For each index, find the position along `axis` of the last one that names the same place.

    Caffe2 keeps the last of several updates to one place. ONNX leaves the choice open, and
    onnxruntime's threads race over the rows of a ScatterND. So all of them get the last one's
    value. `sizes` is the shape of the places that the indices choose from.
    """
    positions = g.arange(g.size(indices, axis)).unsqueeze(*range(1, indices.ndim - axis))
    positions = g.emit("Expand", positions, g.shape(indices))
    # Older opsets lack this reduction. There we rely on onnxruntime, which scatters these in order.
    reduction = "max" if g.opset >= _SCATTER_MAX_OPSET else None
    zeros = g.full(sizes, 0, INT64)
    last = g.emit("ScatterElements", zeros, indices, positions, axis=axis, reduction=reduction)
    return g.emit("GatherElements", last, indices, axis=axis)


def _scattered(g: Builder, x: Value, indices: Value, updates: Value, axis: int) -> Value:
    """Scatter so that the last update wins. GatherElements also crops the updates to fit."""
    updates = g.emit("GatherElements", updates, _winners(g, g.sizes(x), indices, axis), axis=axis)
    return g.emit("ScatterElements", x, indices, updates, axis=axis)


@export_rule("Scatter", limits=_REPEATS)
def scatter_(g: Builder, op: Op, x: Value, indices: Value, updates: Value) -> Value:
    axis, whole = indexing.axis_of(op, x), x
    indices = checked_indices(g, indices, g.size(x, axis))
    others = zip(dims.replaced(x.shape, axis), dims.replaced(indices.shape, axis))
    fits = None not in indices.shape and indices.shape == updates.shape
    if fits and (x.ndim <= 2 or all(a == b for a, b in others)):
        return _scattered(g, x, indices, updates, axis)
    x, indices, updates = (
        g.reshape(v, [g.size(v, 0, axis), g.size(v, axis), g.size(v, axis + 1, v.ndim)])
        for v in (x, indices, updates)
    )
    return g.reshape(_scattered(g, x, indices, updates, 1), g.sizes(whole))


def _row_numbers(g: Builder, x: Value, indices: Value) -> Value:
    flat = g.reshape(indices, [g.size(indices, 0, indices.ndim)])
    return checked_indices(g, flat, g.size(x, 0))


@export_rule("ScatterAssign", limits=_REPEATS)
def assign_rows(g: Builder, op: Op, x: Value, indices: Value, rows: Value) -> Value:
    places = _row_numbers(g, x, indices)
    rows = g.reshape(rows, [g.size(places, 0), *g.sizes(x, 1)])
    rows = rows.take(_winners(g, [g.size(x, 0)], places, 0))
    return g.emit("ScatterND", x, places.unsqueeze(1), rows)


@export_rule("CopyRowsToTensor")
def copy_rows(g: Builder, op: Op, x: Value, indices: Value, row: Value) -> Value:
    places = _row_numbers(g, x, indices)
    rows = g.emit("Expand", row, g.vector([g.size(places, 0), *g.sizes(x, 1)]))
    return g.emit("ScatterND", x, places.unsqueeze(1), rows)
