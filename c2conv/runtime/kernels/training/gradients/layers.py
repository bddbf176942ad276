"""Gradients of convolutions, pools and dense layers."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from c2conv.errors import UnsupportedError
from c2conv.netdef.blobs import Array
from c2conv.netdef.net import Op
from c2conv.ops.core import dims
from c2conv.ops.core.layout import is_nhwc
from c2conv.ops.core.windows import window_of
from c2conv.ops.nn import conv, normalization, pool
from c2conv.ops.nn.fc import elementwise_axis
from c2conv.ops.training.gradients import forward_of, gradient_types, weight_results
from c2conv.runtime.context import Context
from c2conv.runtime.kernels.core import ragged
from c2conv.runtime.kernels.core.arrays import suit_a_loop
from c2conv.runtime.kernels.core.convolution import convolve, input_gradient, weight_gradient
from c2conv.runtime.kernels.core.float16 import in_float32
from c2conv.runtime.kernels.core.windows import add_windows, by_tap, channels_first, patches
from c2conv.runtime.kernels.math.matmul import operand
from c2conv.runtime.kernels.nn.pool import covered
from c2conv.runtime.kernels.training.gradients.elementwise import summed_like
from c2conv.runtime.registry import kernel


def _check_upstream(dy: Array, shape: Sequence[dims.Dim]) -> None:
    dims.same_shape(dy.shape, shape, "the shapes of the gradient and of the output")


def _chosen(op: Op, **gradients: Array) -> list[Array]:
    return [gradients[name] for name in weight_results(op)]


@kernel(*gradient_types(*conv.CONVOLUTIONS))
@in_float32
def convolution(ctx: Context, op: Op, x: Array, w: Array, dy: Array) -> list[Array]:
    if conv.applies_relu(op):
        raise UnsupportedError(
            "it cannot undo NNPACK's 'activation', since it does not get the Conv's output; "
            "train with a Relu operator after the Conv"
        )
    _check_upstream(dy, conv.conv_shape(op, x, w, None))
    nhwc, groups, window = is_nhwc(op), conv.groups(op), window_of(op, x.ndim - 2)
    dy, gradients = channels_first(dy, nhwc), _allocated(ctx, op, x, w)
    views = {name: channels_first(array, nhwc) for name, array in gradients.items()}
    weight_gradient(ctx, patches(ctx, window, x, nhwc), dy, views["w"], groups)
    if "x" in views:
        input_gradient(ctx, window, dy, channels_first(w, nhwc), views["x"], groups)
    return _with_bias_gradient(op, gradients, dy)


@kernel("ConvTransposeGradient")
def conv_transpose(ctx: Context, op: Op, x: Array, w: Array, dy: Array) -> list[Array]:
    _check_upstream(dy, conv.conv_transpose_shape(op, x, w, None))
    nhwc, groups, gradients = is_nhwc(op), conv.groups(op), _allocated(ctx, op, x, w)
    views = {name: channels_first(array, nhwc) for name, array in gradients.items()}
    windows = patches(ctx, conv.spread_of(op).window, dy, nhwc)
    weight_gradient(ctx, windows, channels_first(x, nhwc), views["w"], groups)
    if "x" in views:
        convolve(ctx, windows, channels_first(w, nhwc), views["x"], groups)
    return _with_bias_gradient(op, gradients, channels_first(dy, nhwc))


def _allocated(ctx: Context, op: Op, x: Array, w: Array) -> dict[str, Array]:
    """Allocate the gradient of the weights, and that of the input if the operator lists it."""
    gradients = {"w": ctx.output(w.shape, w.dtype)}
    if len(op.outputs) == len(weight_results(op)):
        gradients["x"] = ctx.output(x.shape, x.dtype, len(op.outputs) - 1)
    return gradients


def _with_bias_gradient(op: Op, gradients: dict[str, Array], dy: Array) -> list[Array]:
    names = weight_results(op)[: len(op.outputs)]
    return [dy.sum((0, *range(2, dy.ndim))) if name == "b" else gradients[name] for name in names]


@kernel(*gradient_types(*conv.LOCALLY_CONNECTED), limits="no groups")
def locally_connected(ctx: Context, op: Op, x: Array, w: Array, dy: Array) -> list[Array]:
    _check_upstream(dy, conv.locally_connected(op, x, w).shape)
    nhwc, rank = is_nhwc(op), x.ndim - 2
    window, dy = window_of(op, rank), channels_first(dy, nhwc)
    taps, places = "ijk"[:rank], "pqr"[:rank]
    weights = f"{places}m{taps}c" if nhwc else f"{places}mc{taps}"
    dw = np.einsum(f"nm{places},nc{taps}{places}->{weights}", dy, patches(ctx, window, x, nhwc))
    windows = np.einsum(f"nm{places},{weights}->nc{taps}{places}", dy, w)
    dx = ctx.output(x.shape, x.dtype, 2)
    add_windows(window, by_tap(windows, rank), channels_first(dx, nhwc))
    return _chosen(op, w=dw, b=np.moveaxis(dy.sum(0), 0, -1), x=dx)


@kernel(*gradient_types(*pool.MAX_POOLS, *pool.AVERAGE_POOLS, "LpPool"))
def pooling(ctx: Context, op: Op, x: Array, y: Array, dy: Array) -> Array:
    """As in Caffe2, every element that equals a window's maximum gets its whole gradient."""
    _check_upstream(dy, pool.pool_shape(op, x))
    nhwc, rank, dx = is_nhwc(op), x.ndim - 2, ctx.output(x.shape, x.dtype)
    image, y, dy, result = (channels_first(each, nhwc) for each in (x, y, dy, dx))
    window = pool.pool_window(op, rank)
    if op.type.startswith("Max"):
        if window is None:
            np.multiply(image == y, dy, out=result)
        elif rank == 2 and y.shape == dy.shape and suit_a_loop(image, y, dy, result):
            from c2conv.runtime.jit.training import max_pool_gradient

            image, y, dy, result = (a.reshape(-1, *a.shape[2:]) for a in (image, y, dy, result))
            heads = tuple(window.extent(axis, image.shape[1 + axis])[1] for axis in range(rank))
            max_pool_gradient(image, y, dy, window.kernel, window.strides, heads, result)
        else:
            taps = by_tap(patches(ctx, window, x, nhwc, np.nan), rank)
            add_windows(window, ((tap == y) * dy for tap in taps), result)
        return dx
    if op.type == "LpPoolGradient":
        dy = dy / y ** (pool.exponent(op) - 1)
    elif window is None or op.get_bool("count_include_pad"):
        dy = dy / math.prod(window.kernel if window else image.shape[2:])
    else:
        dy = dy / covered(window, image.shape[2:]).astype(x.dtype)
    if window is None:
        result[...] = dy
    else:
        add_windows(window, [dy] * math.prod(window.kernel), result)
    if op.type == "LpPoolGradient":
        dx *= x * np.abs(x) ** (pool.exponent(op) - 2)
    return dx


@kernel("FCGradient", "FCTransposedGradient")
@in_float32
def fc(ctx: Context, op: Op, x: Array, w: Array, dy: Array) -> list[Array]:
    is_transposed = forward_of(op).type == "FCTransposed"
    rows, weights = operand(op, "axis", x), operand(op, "axis_w", w, is_transposed)
    dy = dy.reshape(len(rows), len(weights))
    dw = rows.T @ dy if is_transposed else dy.T @ rows
    return [dw.reshape(w.shape), dy.sum(0), (dy @ weights).reshape(x.shape)]


@kernel("ElementwiseLinearGradient")
def elementwise_linear(ctx: Context, op: Op, dy: Array, x: Array, w: Array) -> list[Array]:
    elementwise_axis(op, x, w, w)
    rows = operand(op, "axis", x)
    dy = dy.reshape(rows.shape)
    return [(dy * w).reshape(x.shape), (dy * rows).sum(0), dy.sum(0)]


@kernel("AffineChannelGradient")
def affine_channel(ctx: Context, op: Op, dy: Array, *inputs: Array) -> list[Array]:
    *images, scale = inputs
    factors = scale.reshape(-1, *[1] * normalization.axes_after_channels(op, dy, scale, scale))
    if not op.get_bool("is_learnable"):
        return [dy * factors]
    (x,) = images
    sums = (summed_like(terms, factors).reshape(scale.shape) for terms in (dy * x, dy))
    return [dy * factors, *sums]


@kernel("MaxPoolWithIndexGradient")
def max_pool_with_index(ctx: Context, op: Op, x: Array, dy: Array, indices: Array) -> Array:
    """Scripts also use this operator to unpool."""
    dims.same_shape(dy.shape, indices.shape)
    dims.same_shape(dy.shape[:2], x.shape[:2])
    area, is_taken = math.prod(x.shape[2:]), indices >= 0
    ragged.check_indices(indices[is_taken], area)
    sources = np.arange(math.prod(x.shape[:2])).reshape(*x.shape[:2], 1, 1) * area + indices
    return np.bincount(sources[is_taken], dy[is_taken], x.size).astype(dy.dtype).reshape(x.shape)
