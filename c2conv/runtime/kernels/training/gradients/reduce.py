"""Gradients of reductions over axes, and of distances between rows."""

from __future__ import annotations

import math

import numpy as np

from c2conv.netdef.blobs import Array
from c2conv.netdef.net import Op
from c2conv.ops.math import reduce
from c2conv.ops.math.distance import LEAST_SQUARED_NORM
from c2conv.ops.training.gradients import forward_of, gradient_types
from c2conv.runtime.context import Context
from c2conv.runtime.kernels.core.arrays import as_matrix
from c2conv.runtime.registry import kernel

_LEAST_SIGNED = 1e-12


def _with_axes(reduced: Array, shape: tuple[int, ...], axes: tuple[int, ...]) -> Array:
    return reduced.reshape([1 if axis in axes else size for axis, size in enumerate(shape)])


def _sign(x: Array) -> Array:
    return np.where(np.abs(x) < _LEAST_SIGNED, 0, np.sign(x))


@kernel(*gradient_types(*reduce.REDUCTIONS))
def reduction(ctx: Context, op: Op, dy: Array, x: Array, y: Array) -> Array:
    kind, axes = forward_of(op).type[6:], reduce.reduced_axes(forward_of(op), x.ndim)
    dy, y = (_with_axes(each, x.shape, axes) for each in (dy, y))
    slope: Array | float = 1
    if kind in ("Max", "Min"):
        slope = x == y
    elif kind == "Mean":
        slope = 1 / max(math.prod(x.shape[axis] for axis in axes), 1)
    elif kind == "L1":
        slope = _sign(x)
    elif kind == "L2":
        slope = np.where(np.abs(y) < _LEAST_SIGNED, 1, x / y)
    return np.multiply(dy, slope, out=ctx.output(x.shape, dy.dtype))


@kernel(*gradient_types(*reduce.END_REDUCTIONS))
def end_reduction(ctx: Context, op: Op, dy: Array, x: Array, *others: Array) -> Array:
    is_max = op.type.endswith("MaxGradient")
    is_shape = not is_max and x.dtype == np.int64 and x.ndim == 1  # the form of old nets
    shape = tuple(x.tolist()) if is_shape else x.shape
    axes = reduce.reduced_axes(forward_of(op), len(shape))
    dx = ctx.filled(shape, dy.dtype) if is_shape else ctx.output(shape, dy.dtype)
    dx[...] = _with_axes(dy, shape, axes)
    count: int | Array = math.prod(shape[axis] for axis in axes)
    if is_max:
        dx *= x == _with_axes(others[0], shape, axes)
    if len(others) > is_max:
        (axis,), count = axes, _with_axes(others[-1], shape, axes)
        dx *= np.arange(shape[axis]).reshape(-1, *[1] * (len(shape) - 1 - axis)) < count
    if op.type.endswith("MeanGradient"):
        np.divide(dx, np.maximum(count, 1), out=dx, casting="unsafe")
    return dx


@kernel(*gradient_types(*reduce.MAXIMUM_AXES))
def matrix_maximum(ctx: Context, op: Op, x: Array, y: Array, dy: Array) -> Array:
    axes = (reduce.MAXIMUM_AXES[forward_of(op).type],)
    return (x == _with_axes(y, x.shape, axes)) * _with_axes(dy, x.shape, axes)


@kernel("SumElementsGradient", "AveragedLossGradient", "LpNormGradient")
def total(ctx: Context, op: Op, x: Array, dy: Array) -> Array:
    is_mean = op.type == "AveragedLossGradient" or op.get_bool("average")
    share = dy.reshape(()) / (max(x.size, 1) if is_mean else 1)
    if op.type == "LpNormGradient":
        return share * (_sign(x) if reduce.norm_order(op) == 1 else 2 * x)
    return np.full(x.shape, share, x.dtype)


@kernel("MomentsGradient")
def moments(ctx: Context, op: Op, dmean: Array, dvariance: Array, x: Array, mean: Array) -> Array:
    axes = reduce.moment_axes(op, x)
    dmean, dvariance, mean = (_with_axes(each, x.shape, axes) for each in (dmean, dvariance, mean))
    return (dmean + 2 * (x - mean) * dvariance) / math.prod(x.shape[axis] for axis in axes)


@kernel("IntegralImageGradient")
def integral_image(ctx: Context, op: Op, x: Array, dy: Array) -> Array:
    """Caffe2 sums from the wrong corner, so no net that we build uses this."""
    return dy[:, :, :-1, :-1].cumsum(2).cumsum(3).reshape(x.shape)


@kernel(*gradient_types("L1Distance", "SquaredL2Distance", "CosineSimilarity", "DotProduct"))
def distance(ctx: Context, op: Op, first: Array, second: Array, dy: Array) -> list[Array]:
    a = as_matrix(np.atleast_1d(first))
    b, dy = second.reshape(a.shape), dy.reshape(len(a), 1)
    if op.type == "DotProductGradient":
        da, db = b, a
    elif op.type == "CosineSimilarityGradient":
        aa, bb = (np.maximum(np.vecdot(x, x), LEAST_SQUARED_NORM)[:, None] for x in (a, b))
        ab, norms = np.vecdot(a, b)[:, None], np.sqrt(aa) * np.sqrt(bb)
        da, db = (b - a * ab / aa) / norms, (a - b * ab / bb) / norms
    else:
        da = _sign(a - b) if op.type == "L1DistanceGradient" else a - b
        db = -da
    return [(dy * da).reshape(first.shape), (dy * db).reshape(second.shape)]


@kernel("DotProductWithPaddingGradient")
def padded_dot(ctx: Context, op: Op, first: Array, second: Array, dy: Array) -> list[Array]:
    a, b, dy = as_matrix(first), as_matrix(second), dy.reshape(len(first), 1)

    def slope(own: Array, other: Array) -> Array:
        width, missing = own.shape[1], own.shape[1] - other.shape[1]
        if op.get_bool("replicate"):
            if missing >= 0:
                return np.pad(other, [(0, 0), (0, missing)], "wrap")
            return other.reshape(len(own), -1, width).sum(1)
        padding = op.get_float("pad_value", 0)
        return np.pad(other, [(0, 0), (0, max(missing, 0))], constant_values=padding)[:, :width]

    return [(dy * slope(a, b)).reshape(first.shape), (dy * slope(b, a)).reshape(second.shape)]
