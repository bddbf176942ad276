"""Kernels for Conv, ConvTranspose, fused and locally connected convolutions, and Im2Col."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from c2conv import limits
from c2conv.netdef.blobs import Array
from c2conv.netdef.net import Op
from c2conv.ops.core.layout import is_nhwc
from c2conv.ops.core.windows import window_of
from c2conv.ops.math.elementwise import common_shape
from c2conv.ops.nn import conv
from c2conv.runtime.context import Context
from c2conv.runtime.kernels.core import windows
from c2conv.runtime.kernels.core.convolution import convolve, input_gradient
from c2conv.runtime.kernels.core.float16 import in_float32
from c2conv.runtime.kernels.core.windows import channels_first, patches
from c2conv.runtime.registry import kernel

_MOST_FREE_GROWTH = 256  # Im2Col may grow its input as a 16 x 16 kernel does, with no limit


@kernel(*conv.CONVOLUTIONS)
@in_float32
def convolution(ctx: Context, op: Op, x: Array, w: Array, bias: Array | None = None) -> Array:
    y = ctx.output(conv.conv_shape(op, x, w, bias), x.dtype)
    if y.size and w.size:
        nhwc = is_nhwc(op)
        view = patches(ctx, window_of(op, x.ndim - 2), x, nhwc)
        convolve(ctx, view, channels_first(w, nhwc), channels_first(y, nhwc), conv.groups(op))
    else:
        y.fill(0)
    y = _with_bias(op, y, bias)
    return np.maximum(y, 0, out=y) if conv.applies_relu(op) else y


@kernel("ConvTranspose")
def conv_transpose(ctx: Context, op: Op, x: Array, w: Array, bias: Array | None = None) -> Array:
    y = ctx.output(conv.conv_transpose_shape(op, x, w, bias), x.dtype)
    image, filters, result = (channels_first(each, is_nhwc(op)) for each in (x, w, y))
    input_gradient(ctx, conv.spread_of(op).window, image, filters, result, conv.groups(op))
    return _with_bias(op, y, bias)


def _with_bias(op: Op, y: Array, bias: Array | None) -> Array:
    if bias is not None:
        y += bias if is_nhwc(op) else bias.reshape(len(bias), *[1] * (y.ndim - 2))
    return y


@kernel("ConvRelu")
def conv_relu(ctx: Context, op: Op, x: Array, w: Array, bias: Array | None = None) -> Array:
    y = convolution(ctx, op, x, w, bias)
    return np.fmax(y, 0, out=y)  # unlike Caffe2's Relu, it turns NaN into 0


@kernel("ConvFusion")
def conv_fusion(
    ctx: Context,
    op: Op,
    x: Array,
    w: Array,
    third: Array | None = None,
    fourth: Array | None = None,
) -> Array:
    fusion = conv.fusion_of(op, third, fourth)
    y = convolution(ctx, op, x, w, fusion.bias)
    if fusion.addend is not None:
        common_shape(y, fusion.addend)
        y += fusion.addend
    return np.maximum(y, 0, out=y) if fusion.has_relu else y


def _as_windows(columns: Array, shape: Sequence[int], nhwc: bool) -> Array:
    """View Im2Col's output in the `shape` [N, C, *kernel, *output]."""
    if not nhwc:
        return columns.reshape(shape)
    swap = (0, 4, 5, 2, 3, 1)
    return columns.reshape([shape[axis] for axis in swap]).transpose(np.argsort(swap))


@kernel("Im2Col")
def im2col(ctx: Context, op: Op, x: Array) -> Array:
    shape, nhwc = conv.im2col(op, x).shape, is_nhwc(op)
    view = windows.patches(ctx, op.decoded(conv.unrolled_window), x, nhwc)
    limits.FILL_BYTES.check(view.nbytes - _MOST_FREE_GROWTH * x.nbytes, "unrolling asks for")
    y = ctx.output(shape, x.dtype)
    _as_windows(y, view.shape, nhwc)[...] = view
    return y


@kernel("Col2Im")
def col2im(ctx: Context, op: Op, columns: Array, like: Array) -> Array:
    y = ctx.output(conv.col2im(op, columns, like).shape, columns.dtype)
    window, image = op.decoded(conv.unrolled_window), windows.channels_first(y, is_nhwc(op))
    counts = [window.extent(*each)[0] for each in enumerate(image.shape[2:])]
    taps = _as_windows(columns, (*image.shape[:2], *window.kernel, *counts), is_nhwc(op))
    y.fill(0)
    for tap in np.ndindex(window.kernel) if y.size else ():
        target, source = image, taps[:, :, tap[0], tap[1]]
        for axis in range(2):  # leave out what falls on the padding
            start, stride = (
                tap[axis] * window.dilations[axis] - window.heads[axis],
                window.strides[axis],
            )
            skipped, before = max(-(start // stride), 0), (slice(None),) * (2 + axis)
            target = target[(*before, slice(start + skipped * stride, None, stride))]
            source = source[(*before, slice(skipped, None))]
        height, width = map(min, target.shape[2:], source.shape[2:])
        target[..., :height, :width] += source[..., :height, :width]
    return y


@kernel(*conv.LOCALLY_CONNECTED, limits="no groups")
def locally_connected(ctx: Context, op: Op, x: Array, w: Array, bias: Array | None = None) -> Array:
    y = ctx.output(conv.locally_connected(op, x, w, bias).shape, x.dtype)
    nhwc, rank = is_nhwc(op), x.ndim - 2
    view = windows.patches(ctx, window_of(op, rank), x, nhwc)
    taps, places, depth = range(2, 2 + rank), w.shape[:rank], math.prod(w.shape[rank + 1 :])
    columns = view.transpose(*range(2 + rank, view.ndim), *((*taps, 1) if nhwc else (1, *taps)), 0)
    sums = w.reshape(*w.shape[: rank + 1], depth) @ columns.reshape(*places, depth, len(x))
    if bias is not None:
        sums += bias[..., None]
    windows.channels_first(y, nhwc)[...] = sums.transpose(rank + 1, rank, *range(rank))
    return y
