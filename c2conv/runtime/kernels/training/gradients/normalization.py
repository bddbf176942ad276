"""Gradients of normalizations, and the statistics that they share between devices."""

from __future__ import annotations

import math

import numpy as np

from c2conv.netdef.blobs import Array
from c2conv.netdef.net import Op
from c2conv.ops.core.layout import channel_axis, is_nhwc
from c2conv.ops.nn import normalization
from c2conv.ops.nn.softmax import softmax_axis
from c2conv.ops.training.gradients import forward_of
from c2conv.runtime.context import Context
from c2conv.runtime.kernels.core.arrays import as_matrix
from c2conv.runtime.kernels.core.float16 import in_float32, widened
from c2conv.runtime.kernels.core.windows import channels_first
from c2conv.runtime.kernels.nn.normalization import as_planes, moments, team_for
from c2conv.runtime.kernels.training.gradients.elementwise import summed_like
from c2conv.runtime.registry import kernel


def _per_channel(op: Op, x: Array, *vectors: Array) -> list[Array]:
    normalization.channels_of(op, x, *vectors)
    return [v.reshape(-1, *[1] * (x.ndim - 1 - channel_axis(op, x.ndim))) for v in vectors]


def _channel_sums(op: Op, x: Array) -> Array:
    others = tuple(axis for axis in range(x.ndim) if axis != channel_axis(op, x.ndim))
    return x.sum(others, np.float64).astype(x.dtype)


def _count(op: Op, x: Array) -> int:
    return max(x.size // x.shape[channel_axis(op, x.ndim)], 1)


@kernel("SpatialBNGradient")
@in_float32
def batch_norm(
    ctx: Context,
    op: Op,
    x: Array,
    scale: Array,
    dy: Array,
    mean: Array,
    inverse: Array,
    *sums: Array,
) -> list[Array]:
    scale, mean, inverse = _per_channel(op, x, scale, mean, inverse)
    dy, batches = dy.reshape(x.shape), op.get_int("num_batches", 1)
    planes, upstream = as_planes(op, x), as_planes(op, dy)
    if batches == 1 and planes is not None and upstream is not None:
        from c2conv.runtime.jit.batch_norm import gradient

        dx, saved = ctx.output(x.shape, x.dtype), np.array([scale, mean, inverse], x.dtype)
        totals = gradient(
            planes, upstream, saved.reshape(3, -1), dx.reshape(planes.shape), team_for(x)
        )
        return [dx, *totals]
    normed = x - mean
    normed *= inverse
    if batches > 1:
        dscale, dbias = (total / batches * bool(x.size) for total in sums)
    else:
        dscale, dbias = _channel_sums(op, dy * normed), _channel_sums(op, dy)
    slope, offset = _per_channel(op, x, dscale / _count(op, x), dbias / _count(op, x))
    normed *= slope
    normed += offset
    dx = np.subtract(dy, normed, out=normed)
    dx *= scale * inverse
    return [dx, dscale, dbias]


def _through_norm(upstream: Array, normed: Array, inverse: Array, axes: tuple[int, ...]) -> Array:
    """Return the gradient of x, given that of normed = (x - mean) * inverse."""
    count = max(math.prod(normed.shape[axis] for axis in axes), 1)
    offset, slope = (t.sum(axes, keepdims=True) / count for t in (upstream, upstream * normed))
    return (upstream - offset - normed * slope) * inverse


def _grouped_norm(
    ctx: Context, op: Op, x: Array, scale: Array, dy: Array, *saved: Array
) -> list[Array]:
    groups = np.array(
        normalization.group_count(forward_of(op), normalization.channels_of(op, x, scale))
    ).item()
    nhwc, dx = is_nhwc(op), ctx.output(x.shape, x.dtype)
    result = channels_first(dx, nhwc)
    shape = len(x), groups, scale.size // groups, math.prod(result.shape[2:])
    x, dy = (channels_first(each.reshape(x.shape), nhwc).reshape(shape) for each in (x, dy))
    if len(saved) == 2:
        mean, inverse = (each.reshape(*shape[:2], 1, 1) for each in saved)
    else:
        mean, variance = moments(ctx, x, (2, 3))
        inverse = 1 / np.sqrt(variance + normalization.epsilon(op))
    normed = (x - mean) * inverse
    upstream = dy * scale.reshape(groups, -1, 1)
    result[...] = _through_norm(upstream, normed, inverse, (2, 3)).reshape(result.shape)
    return [dx, *(terms.sum((0, 3)).reshape(scale.shape) for terms in (dy * normed, dy))]


@kernel("InstanceNormGradient")
def instance_norm(
    ctx: Context, op: Op, x: Array, scale: Array, bias: Array, dy: Array, *saved: Array
) -> list[Array]:
    return _grouped_norm(ctx, op, x, scale, dy, *saved)


@kernel("GroupNormGradient")
def group_norm(
    ctx: Context, op: Op, dy: Array, x: Array, scale: Array, bias: Array, *saved: Array
) -> list[Array]:
    return _grouped_norm(ctx, op, x, scale, dy, *saved)


@kernel("LayerNormGradient")
def layer_norm(
    ctx: Context,
    op: Op,
    dy: Array,
    y: Array,
    mean: Array,
    deviation: Array,
    x: Array,
    scale: Array | None = None,
) -> list[Array]:
    rows = as_matrix(x, normalization.layer_axis(op, x, *([] if scale is None else [scale, scale])))
    dy, inverse = dy.reshape(rows.shape), 1 / deviation.reshape(len(rows), 1)
    normed = (rows - mean.reshape(len(rows), 1)) * inverse
    upstream = dy if scale is None else dy * scale.ravel()
    dx = _through_norm(upstream, normed, inverse, (1,)).reshape(x.shape)
    if scale is None:
        return [dx]
    return [dx, *(terms.sum(0).reshape(scale.shape) for terms in (dy * normed, dy))]


@kernel("RMSNormGradient")
def rms_norm(
    ctx: Context, op: Op, dy: Array, x: Array, scale: Array, inverse: Array
) -> list[Array]:
    rows = as_matrix(x, normalization.first_normalized_axis(op, x))
    dy, inverse = dy.reshape(rows.shape), inverse.reshape(len(rows), 1)
    normed, upstream = rows * inverse, dy * scale.ravel()
    dx = (upstream - normed * (upstream * normed).mean(1, keepdims=True)) * inverse
    return [dx.reshape(x.shape), *(t.sum(0).reshape(scale.shape) for t in (dy * normed, dy))]


@kernel("LRNGradient")
def lrn(ctx: Context, op: Op, x: Array, y: Array, dy: Array) -> Array:
    response, axis = op.decoded(normalization.response_of), channel_axis(op, x.ndim)

    def nearby(values: Array) -> Array:
        pads = [(response.before * (each == axis),) * 2 for each in range(x.ndim)]
        view = np.lib.stride_tricks.sliding_window_view(np.pad(values, pads), response.size, axis)
        return view.sum(-1)

    alpha, dy = response.alpha / response.size, dy.reshape(x.shape)
    divisor = response.bias + alpha * nearby(x * x)
    return dy * divisor**-response.beta - 2 * alpha * response.beta * x * nearby(dy * y / divisor)


@kernel("SoftmaxGradient")
def softmax(ctx: Context, op: Op, y: Array, dy: Array) -> Array:
    rows = as_matrix(y, softmax_axis(forward_of(op), y))
    dy = dy.reshape(rows.shape)
    return (rows * (dy - (rows * dy).sum(1, keepdims=True))).reshape(y.shape)


@kernel("NormalizeGradient")
def normalize(ctx: Context, op: Op, x: Array, dy: Array) -> Array:
    axis, dy = normalization.norm_axis(op, x), dy.reshape(x.shape)
    norm = np.maximum(np.sqrt((x * x).sum(axis, keepdims=True)), normalization.LEAST_NORM)
    return dy / norm - x / norm**3 * (x * dy).sum(axis, keepdims=True)


@kernel("ChannelStats", "BatchMoments")
def channel_statistics(ctx: Context, op: Op, x: Array) -> list[Array]:
    count, x = (_count(op, x), x) if op.type == "BatchMoments" else (1, widened(x))
    return [_channel_sums(op, x) / count, _channel_sums(op, x * x) / count]


@kernel("BatchMomentsGradient")
def batch_moments(ctx: Context, op: Op, dmean: Array, dsquare: Array, x: Array) -> Array:
    dmean, dsquare = _per_channel(op, x, dmean, dsquare)
    return (dmean + 2 * x * dsquare) / _count(op, x)


@kernel("ChannelBackpropStats")
def backprop_statistics(
    ctx: Context, op: Op, x: Array, mean: Array, inverse: Array, dy: Array
) -> list[Array]:
    mean, inverse = _per_channel(op, x, mean, inverse)
    dy = dy.reshape(x.shape)
    return [summed_like(terms, mean).ravel() for terms in (dy * (x - mean) * inverse, dy)]
