"""Gradients of reductions over segments. For a lookup, they are those of the rows looked up."""

from __future__ import annotations

import numpy as np

from c2conv.netdef.blobs import Array
from c2conv.netdef.net import Op
from c2conv.ops.training.gradients import gradient_types
from c2conv.runtime.context import Context
from c2conv.runtime.kernels.core import ragged
from c2conv.runtime.kernels.core.arrays import as_matrix
from c2conv.runtime.registry import kernel

_BY_IDS = ("SortedSegment", "UnsortedSegment")
_BY_LENGTHS = (
    "Lengths",
    "LengthsIndicesInGradient",
    "SparseLengths",
    "SparseLengthsIndicesInGradient",
)


def _owners(op: Op, dy: Array, marks: Array, total: int | None = None) -> Array:
    """Return the segment of each row."""
    if op.type.startswith(_BY_IDS):
        ragged.check_indices(marks, len(dy), "segment id")
        return marks
    return ragged.segment_ids(marks.reshape(len(dy)), total)


def _scaled(rows: Array, factors: Array) -> Array:
    return rows * factors.astype(rows.dtype).reshape(len(rows), *[1] * (rows.ndim - 1))


def _spread_over_rows(op: Op, dy: Array, owners: Array) -> Array:
    rows = dy[owners]
    return _scaled(rows, 1 / np.bincount(owners)[owners]) if "Mean" in op.type else rows


@kernel(*(f"{marks}{how}Gradient" for marks in _BY_IDS + _BY_LENGTHS for how in ("Sum", "Mean")))
def plain(ctx: Context, op: Op, dy: Array, marks: Array, rows: Array | None = None) -> Array:
    return _spread_over_rows(op, dy, _owners(op, dy, marks))


@kernel(
    *(f"{marks}WeightedSumGradient" for marks in (*_BY_IDS, "Lengths", "SparseLengths")),
    "SparseLengthsIndicesInGradientWeightedSumGradient",
)
def weighted(
    ctx: Context, op: Op, weights: Array, dy: Array, marks: Array, indices: Array | None = None
) -> Array:
    return _scaled(dy[_owners(op, dy, marks, len(weights))], weights)


@kernel(
    "LengthsWeightedSumWithMainInputGradient",
    "SparseLengthsWeightedSumWithMainInputGradient",
    "SparseLengthsIndicesInGradientWeightedSumWithMainInputGradient",
)
def weighted_with_weights(
    ctx: Context, op: Op, weights: Array, dy: Array, lengths: Array, x: Array, *indices: Array
) -> list[Array]:
    if indices:
        ragged.check_indices(indices[0], len(x))
        x = x[indices[0]]
    rows = dy[_owners(op, dy, lengths, len(weights))]
    return [_scaled(rows, weights), as_matrix(rows * x).sum(1)]


@kernel("LengthsMaxWithMainInputAndForwardOutputGradient")
def maximum(ctx: Context, op: Op, y: Array, dy: Array, lengths: Array, x: Array) -> Array:
    owners = _owners(op, dy, lengths, len(x))
    return dy[owners] * (x == y[owners])


_RANGE_REDUCERS = ("Sum", "Mean", "Max", "LogSumExp", "LogMeanExp")


@kernel(*gradient_types(*(f"SortedSegmentRange{name}" for name in _RANGE_REDUCERS)))
def in_ranges(ctx: Context, op: Op, x: Array, y: Array, dy: Array, ids: Array) -> Array:
    rows = _spread_over_rows(op, dy, _owners(op, dy, ids)).reshape(x.shape)
    if "Exp" in op.type:
        return rows * np.exp(x - y[ids])
    return rows * (x == y[ids]) if "Max" in op.type else rows
