"""Kernels for MaxPool, AveragePool and LpPool."""

from __future__ import annotations

import math
from functools import reduce

import numpy as np

from c2conv.netdef.blobs import INT32, Array
from c2conv.netdef.net import Op
from c2conv.ops.core.layout import is_nhwc
from c2conv.ops.core.windows import Window
from c2conv.ops.nn import pool
from c2conv.runtime.context import Context
from c2conv.runtime.kernels.core.windows import channels_first, patches
from c2conv.runtime.registry import kernel


def fold_windows(ctx: Context, op: Op, x: Array, fold: np.ufunc, fill: float, y: Array) -> None:
    """Reduce each window into `y` with the ufunc `fold`, padding with `fill`."""
    nhwc, rank = is_nhwc(op), x.ndim - 2
    window, result = pool.pool_window(op, rank), channels_first(y, nhwc)
    axes = tuple(range(2, x.ndim))
    if window is None:
        fold.reduce(channels_first(x, nhwc), axes, y.dtype, result, keepdims=True)
        return
    view = patches(ctx, window, x, nhwc, fill)
    if math.prod(window.kernel) > math.prod(result.shape[2:]):
        fold.reduce(view, axes, y.dtype, result)
        return
    first, *others = (view[(slice(None), slice(None), *tap)] for tap in np.ndindex(window.kernel))
    result[...] = first
    for tap in others:
        fold(result, tap, out=result)


def covered(window: Window, spatial: tuple[int, ...]) -> Array:
    """Count the image's elements (not the padding) in each window, in the output's shape."""
    lengths = []
    for axis, size in enumerate(spatial):
        count, head, _ = window.extent(axis, size)
        starts = np.arange(count) * window.strides[axis] - head
        lengths.append(np.minimum(starts + window.kernel[axis], size) - np.maximum(starts, 0))
    return reduce(np.multiply.outer, lengths)


@kernel(*pool.MAX_POOLS)
def max_pool(ctx: Context, op: Op, x: Array) -> Array:
    y = ctx.output(pool.pool_shape(op, x), x.dtype)
    fold_windows(ctx, op, x, np.maximum, -np.inf, y)
    return y


@kernel("MaxPoolWithIndex")
def max_pool_with_index(ctx: Context, op: Op, x: Array) -> list[Array]:
    """An index is the place of a window's first maximum in its flattened plane."""
    y, (height, width) = max_pool(ctx, op, x), x.shape[2:]
    if (window := pool.pool_window(op, 2)) is None:
        return [y, x.reshape(*y.shape, height * width).argmax(-1).astype(INT32)]
    places = np.arange(height * width, dtype=INT32).reshape(1, 1, height, width)
    values, places = (
        patches(ctx, window, x, False, -np.inf),
        patches(ctx, window, places, False, -1),
    )
    indices = np.full(y.shape, -1, INT32)
    for i, j in np.ndindex(window.kernel):
        np.copyto(indices, places[:, :, i, j], where=(indices < 0) & (values[:, :, i, j] == y))
    return [y, indices]


@kernel(*pool.AVERAGE_POOLS)
def average_pool(ctx: Context, op: Op, x: Array) -> Array:
    y = ctx.output(pool.pool_shape(op, x), x.dtype)
    fold_windows(ctx, op, x, np.add, 0, y)
    window, result = pool.pool_window(op, x.ndim - 2), channels_first(y, is_nhwc(op))
    spatial = channels_first(x, is_nhwc(op)).shape[2:]
    if window is None or op.get_bool("count_include_pad"):
        result /= math.prod(window.kernel if window else spatial)
    else:
        result /= covered(window, spatial).astype(x.dtype)
    return y


@kernel("LpPool")
def lp_pool(ctx: Context, op: Op, x: Array) -> Array:
    y, p = ctx.output(pool.lp_pool(op, x).shape, x.dtype), pool.exponent(op)
    powers = np.abs(x, out=ctx.scratch(x.shape, x.dtype))
    powers **= p
    fold_windows(ctx, op, powers, np.add, 0, y)
    y **= 1 / p
    return y
