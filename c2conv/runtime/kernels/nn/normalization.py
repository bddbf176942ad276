"""Kernels for SpatialBN, AffineChannel, LRN, Normalize and the other normalizations."""

from __future__ import annotations

import math

import numpy as np

from c2conv.netdef.blobs import FLOAT32, Array
from c2conv.netdef.net import Op
from c2conv.ops.core.layout import channel_axis, is_nhwc
from c2conv.ops.nn import normalization
from c2conv.runtime.context import Context
from c2conv.runtime.kernels.core import arrays
from c2conv.runtime.kernels.core.arrays import as_matrix
from c2conv.runtime.kernels.core.float16 import in_float32
from c2conv.runtime.kernels.core.windows import channels_first
from c2conv.runtime.registry import kernel
from c2conv.runtime.threads.budget import team


def moments(ctx: Context, x: Array, axes: tuple[int, ...]) -> tuple[Array, Array]:
    """Return the mean and the biased variance over `axes`, which keep a size of 1."""
    count = max(math.prod(x.shape[axis] for axis in axes), 1)
    mean = (x.sum(axes, np.float64, keepdims=True) / count).astype(x.dtype)
    squares = np.subtract(x, mean, out=ctx.scratch(x.shape, x.dtype))
    np.square(squares, out=squares)
    return mean, (squares.sum(axes, np.float64, keepdims=True) / count).astype(x.dtype)


def as_planes(op: Op, x: Array) -> Array | None:
    """Return images as [N, C, pixels], if the compiled loops of SpatialBN suit them."""
    if x.dtype != FLOAT32 or is_nhwc(op) or x.ndim < 3 or x.size < arrays.LEAST_LOOP_SIZE:
        return None
    return np.ascontiguousarray(x).reshape(*x.shape[:2], -1)


def team_for(x: Array) -> tuple[int, int]:
    return team(x.size // arrays.LEAST_LOOP_SIZE)


def _affine(ctx: Context, x: Array, factor: Array, offset: Array) -> Array:
    y = np.multiply(x, factor, out=ctx.output(x.shape, x.dtype))
    y += offset
    return y


@kernel("SpatialBN")
@in_float32
def batch_norm(
    ctx: Context,
    op: Op,
    x: Array,
    scale: Array,
    bias: Array,
    mean: Array,
    variance: Array,
    *sums: Array,
) -> list[Array]:
    normalization.channels_of(op, x, scale, bias, mean, variance, *sums)
    axis = channel_axis(op, x.ndim)
    scale, bias, mean, variance = (each.ravel() for each in (scale, bias, mean, variance))
    statistics, planes = [], as_planes(op, x) if normalization.is_training(op) else None
    if planes is not None:
        from c2conv.runtime.jit import batch_norm as loops
    if normalization.is_training(op) and not x.size:
        statistics = [mean.copy(), variance.copy(), np.zeros_like(mean), np.zeros_like(mean)]
    elif normalization.is_training(op):
        count = x.size // len(scale) * op.get_int("num_batches", 1)
        if sums:
            new_mean = sums[0].ravel() / count
            new_variance = sums[1].ravel() / count - new_mean**2
        elif planes is not None:
            new_mean, new_variance = loops.moments(planes, team_for(x))
        else:
            others = tuple(other for other in range(x.ndim) if other != axis)
            new_mean, new_variance = (moment.ravel() for moment in moments(ctx, x, others))
        kept, unbiasing = (
            op.get_float("momentum", 0.9),
            count / (count - 1) if count > 1 else np.inf,
        )
        statistics = [
            kept * mean + (1 - kept) * new_mean,
            kept * variance + (1 - kept) * unbiasing * new_variance,
            new_mean,
            1 / np.sqrt(new_variance + normalization.epsilon(op)),
        ]
        mean, variance = new_mean, new_variance
    factor = scale / np.sqrt(variance + normalization.epsilon(op))
    shape = (len(scale),) + (1,) * (x.ndim - 1 - axis)
    offset = bias - mean * factor
    if planes is None:
        return [_affine(ctx, x, factor.reshape(shape), offset.reshape(shape)), *statistics]
    y = ctx.output(x.shape, x.dtype)
    loops.affine(
        planes, factor.astype(FLOAT32), offset.astype(FLOAT32), y.reshape(planes.shape), team_for(x)
    )
    return [y, *statistics]


@kernel("InstanceNorm", "GroupNorm")
def group_norm(ctx: Context, op: Op, x: Array, scale: Array, bias: Array) -> list[Array]:
    normalization.channels_of(op, x, scale, bias)
    groups = np.array(normalization.group_count(op, scale.size)).item()
    pixels = math.prod(channels_first(x, is_nhwc(op)).shape[2:])
    shape: tuple[int, ...] = (groups, scale.size // groups)
    if is_nhwc(op):
        grouped, axes = x.reshape(len(x), pixels, *shape), (1, 3)
    else:
        grouped, axes, shape = x.reshape(len(x), *shape, pixels), (2, 3), (*shape, 1)
    mean, variance = moments(ctx, grouped, axes)
    inverse = 1 / np.sqrt(variance + normalization.epsilon(op))
    factor = scale.reshape(shape) * inverse
    y = _affine(ctx, grouped, factor, bias.reshape(shape) - mean * factor)
    return [y.reshape(x.shape), mean.reshape(len(x), groups), inverse.reshape(len(x), groups)]


@kernel("LayerNorm")
def layer_norm(ctx: Context, op: Op, x: Array, *parameters: Array) -> list[Array]:
    axis = normalization.layer_axis(op, x, *parameters)
    rows = as_matrix(x, axis)
    mean, variance = moments(ctx, rows, (1,))
    deviation = np.sqrt(variance + normalization.epsilon(op))
    y = np.subtract(rows, mean, out=ctx.output(rows.shape, x.dtype))
    y /= deviation
    if parameters:
        y *= parameters[0].ravel()
        y += parameters[1].ravel()
    outer = (*x.shape[:axis], 1)
    return [y.reshape(x.shape), mean.reshape(outer), deviation.reshape(outer)]


@kernel("LRN", beats_engines=True)
def lrn(ctx: Context, op: Op, x: Array) -> list[Array]:
    response, nhwc = op.decoded(normalization.response_of), is_nhwc(op)
    y, alpha = ctx.output(x.shape, x.dtype), np.float32(response.alpha / response.size)
    divisor = ctx.output(x.shape, x.dtype, 1)
    if response.beta == 0.75 and not nhwc and x.size >= arrays.LEAST_LOOP_SIZE:
        from c2conv.runtime.jit.lrn import normalize

        shape, bias = (*x.shape[:2], -1), np.float32(response.bias)
        planes = np.ascontiguousarray(x).reshape(shape)
        normalize(planes, y.reshape(shape), divisor.reshape(shape), response.size, alpha, bias)
        return [y, divisor]
    squares = channels_first(np.square(x, out=y), nhwc)
    divisor.fill(0)
    total, channels = channels_first(divisor, nhwc), squares.shape[1]
    for shift in range(
        max(-response.before, -channels), min(response.size - response.before, channels)
    ):
        low, high = max(-shift, 0), min(channels - shift, channels)
        total[:, low:high] += squares[:, low + shift : high + shift]
    divisor *= alpha
    divisor += response.bias
    return [np.multiply(np.power(divisor, -response.beta, out=y), x, out=y), divisor]


@kernel("Normalize", "NormalizeL1")
def normalize_(ctx: Context, op: Op, x: Array) -> Array:
    axis, y = normalization.norm_axis(op, x), ctx.output(x.shape, x.dtype)
    if op.type == "Normalize":
        norm = np.maximum(
            np.sqrt(np.square(x, out=y).sum(axis, keepdims=True)), normalization.LEAST_NORM
        )
    else:
        norm = np.abs(x, out=y).sum(axis, keepdims=True)
        norm[norm == 0] = 1
    return np.divide(x, norm, out=y)


@kernel("AffineChannel", "AffineNd")
def affine_channel(ctx: Context, op: Op, x: Array, scale: Array, bias: Array) -> Array:
    shape = (scale.size,) + (1,) * normalization.axes_after_channels(op, x, scale, bias)
    y = np.multiply(x, scale.reshape(shape), out=ctx.output(x.shape, x.dtype))
    return np.add(y, bias.reshape(shape), out=y)


@kernel("RMSNorm")
def rms_norm(ctx: Context, op: Op, x: Array, gamma: Array, beta: Array) -> tuple[Array, Array]:
    normalization.rms_norm(op, x, gamma, beta)
    axis = normalization.first_normalized_axis(op, x)
    y = np.square(x, out=ctx.output(x.shape, x.dtype))
    mean_square = y.mean(tuple(range(axis, x.ndim)), keepdims=True)
    factors = 1 / np.sqrt(mean_square + op.get_float("eps", 0.0))
    np.multiply(x, factors, out=y)
    y *= gamma.reshape(x.shape[axis:])
    y += beta.reshape(x.shape[axis:])
    return y, factors.reshape(x.shape[:axis])


@kernel("NormalizePlanarYUV")
def normalize_planes(ctx: Context, op: Op, x: Array, mean: Array, deviation: Array) -> Array:
    y = ctx.output(normalization.normalize_planes(op, x, mean, deviation).shape, x.dtype)
    np.subtract(x, mean.reshape(-1, 1, 1), out=y)
    y /= deviation.reshape(-1, 1, 1)
    return y
