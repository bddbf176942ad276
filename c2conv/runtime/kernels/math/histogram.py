"""Kernels for Histogram, SelfBinningHistogram and Quantile."""

from __future__ import annotations

import math

import numpy as np

from c2conv.errors import UnsupportedError
from c2conv.netdef.blobs import FLOAT64, INT64, Array
from c2conv.netdef.net import Op
from c2conv.ops.math import histogram as histogram_ops
from c2conv.ops.math.histogram import HEADROOM, bin_edges
from c2conv.runtime.context import Context
from c2conv.runtime.registry import kernel


def _tally(items: Array, edges: Array) -> Array:
    """Count the items below the first edge, in each bin, and from the last edge on."""
    return np.bincount(edges.searchsorted(items, "right"), minlength=len(edges) + 1)


@kernel("Histogram")
def histogram(ctx: Context, op: Op, *inputs: Array) -> Array:
    return _tally(np.concatenate(inputs, None), op.decoded(bin_edges))[1:-1]


@kernel("SelfBinningHistogram", limits="not for NaN or infinities")
def self_binning_histogram(ctx: Context, op: Op, *inputs: Array) -> tuple[Array, Array]:
    binning, items = op.decoded(histogram_ops.binning), np.concatenate(inputs, None)
    fractions = binning.fractions(items.dtype)
    counts = np.zeros(len(fractions), INT64)
    if not items.size:
        return np.zeros_like(fractions), counts
    if not np.isfinite(items).all():
        raise UnsupportedError("its input holds NaN or an infinity, which leaves the bins open")
    items = np.abs(items) if binning.of_magnitudes else items
    low, high, least = items.min(), items.max(), binning.least_logarithmic_edge
    if least is not None:
        low, high = np.maximum(low, least), np.maximum(high, least)
    top = low + (high - low) * HEADROOM
    if least is None:
        edges = low + fractions * (top - low)
    else:  # Caffe2 takes logarithms and powers in doubles
        span = items.dtype.type(math.log(top) - math.log(low))
        edges = (low * np.exp(span * fractions, dtype=FLOAT64)).astype(items.dtype)
    if edges[-1] <= high:
        edges[-1], counts[0] = top, items.size
    else:
        counts[:-1] = _tally(items, edges[1:-1])
    return edges, counts


@kernel("Quantile")
def quantile(ctx: Context, op: Op, *inputs: Array) -> Array:
    """Bisect the range for a value with the right count below it, or to within 'tol' of one."""
    histogram_ops.quantile(op, *inputs)
    items = np.concatenate(inputs, None)
    items = np.sort(np.abs(items) if op.get_bool("abs", True) else items)
    wanted = math.ceil(np.float32(len(items)) * np.float32(op.get_float("quantile")))
    numbers = items[: max(items.searchsorted(np.nan), 1)]  # NaN counts only in the total
    low, high, tolerance = numbers[:1], numbers[-1:], np.float32(op.get_float("tol", 1e-3))
    if wanted < len(items) and numbers.searchsorted(low, "right") >= wanted:
        return low.copy()
    while wanted < len(items) and high - low > tolerance * (abs(high) + abs(low)):
        middle = low + (high - low) / 2
        if (count := numbers.searchsorted(middle, "right")) == wanted:
            return middle
        if not low < middle < high:  # Caffe2 fails here, as it does for a quantile of exactly 0
            break
        low, high = (low, middle) if count > wanted else (middle, high)
    return high.copy()
