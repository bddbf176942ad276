"""Gradients of the operators that pool regions of interest (RoIs), and of others in detectors."""

from __future__ import annotations

import math

import numpy as np

from c2conv import limits
from c2conv.netdef.blobs import FLOAT32, Array
from c2conv.netdef.net import Op
from c2conv.ops.core import dims, layout
from c2conv.ops.detection import ps_roi, retinanet, roi
from c2conv.ops.training.gradients import forward_of
from c2conv.runtime.context import Context
from c2conv.runtime.kernels.core import ragged
from c2conv.runtime.kernels.detection.ps_roi import bins_of
from c2conv.runtime.kernels.detection.roi import image_indices, spans_of
from c2conv.runtime.registry import kernel


def _samples(extent: np.float32, bins: int, fixed: int) -> tuple[Array, Array]:
    """Return the offsets of an RoI's samples along one axis, and the bin of each."""
    step = extent / np.float32(bins)
    count = fixed or math.ceil(step)
    owners, places = np.divmod(np.arange(bins * count, dtype=FLOAT32), max(count, 1))
    return owners * step + (places + 0.5) * (step / max(count, 1)), owners.astype(np.intp)


def _neighbours(positions: Array, size: int) -> tuple[Array, Array]:
    """Return the pixels on both sides of each position and their weights, in a new first axis."""
    inside = positions.clip(0, size - 1)
    low = inside.astype(np.intp)
    weights = np.stack([1 - (inside - low), inside - low])
    is_near = (positions >= -1) & (positions <= size)
    return np.stack([low, np.minimum(low + 1, size - 1)]), weights * is_near


def _alignment(span: Array, pooling: roi.Pooling, height: int, width: int) -> tuple[Array, Array]:
    """Return the pixels that an RoI reads, and the weight of each in each bin."""
    down, rows = _samples(span[3], pooling.height, pooling.samples)
    across, columns = _samples(span[2], pooling.width, pooling.samples)
    limits.FILL_BYTES.check(32 * len(down) * len(across), "an RoI's samples ask for")
    down, across = np.meshgrid(down, across, indexing="ij")
    if len(span) == 5:  # it turns around its centre
        down, across, angle = down - span[3] / 2, across - span[2] / 2, np.radians(span[4])
        cos, sin = np.cos(angle), np.sin(angle)
        down, across = down * cos - across * sin, across * cos + down * sin
    ys, y_weights = _neighbours(span[1] + down, height)
    xs, x_weights = _neighbours(span[0] + across, width)
    pixels, slots = np.unique(ys[:, None] * width + xs, return_inverse=True)
    bins = pooling.height * pooling.width
    limits.FILL_BYTES.check(8 * bins * len(pixels), "an RoI's bins ask for")
    cells = slots.reshape(2, 2, *down.shape) * bins + (rows[:, None] * pooling.width + columns)
    shares = y_weights[:, None] * x_weights * (bins / max(down.size, 1))
    weights = np.bincount(cells.ravel(), shares.ravel(), len(pixels) * bins)
    return pixels, weights.reshape(len(pixels), bins).astype(FLOAT32)


@kernel("RoIAlignGradient", "RoIAlignRotatedGradient")
def roi_align(ctx: Context, op: Op, x: Array, rois: Array, dy: Array) -> Array:
    forward, nhwc = forward_of(op), layout.is_nhwc(op)
    dims.same_shape(dy.shape, roi.pooled_shape(forward, x, rois, nhwc))
    pooling, columns = forward.decoded(roi.pooling), roi.box_columns(forward)
    batch, height, width, channels = (x if nhwc else x.transpose(0, 2, 3, 1)).shape
    dx = np.zeros((batch, height * width, channels), dy.dtype)
    if dy.size:
        images, spans = image_indices(rois, columns, batch), spans_of(rois[:, -columns:], pooling)
        for image, span, tile in zip(images, spans, dy if nhwc else dy.transpose(0, 2, 3, 1)):
            pixels, weights = _alignment(span, pooling, height, width)
            dx[image, pixels] += weights @ tile.reshape(-1, channels)
    return (dx if nhwc else dx.transpose(0, 2, 1)).reshape(x.shape)


@kernel("RoIPoolGradient", "RoIPoolFGradient")
def roi_pool(ctx: Context, op: Op, x: Array, rois: Array, places: Array, dy: Array) -> Array:
    dims.same_shape(dy.shape, roi.max_pooled_shape(forward_of(op), x, rois))
    (batch, channels, height, width), is_taken = x.shape, places >= 0  # an empty bin has -1
    ragged.check_indices(places[is_taken], height * width)
    planes = image_indices(rois, 4, batch)[:, None] * channels + np.arange(channels)
    sources = planes[..., None, None] * (height * width) + places
    return np.bincount(sources[is_taken], dy[is_taken], x.size).astype(dy.dtype).reshape(x.shape)


@kernel("PSRoIPoolGradient")
def ps_roi_pool(ctx: Context, op: Op, x: Array, rois: Array, channels: Array, dy: Array) -> Array:
    forward = forward_of(op)
    dims.same_shape(dy.shape, ps_roi.pooled_shape(forward, x, rois))
    side, dx = forward.decoded(ps_roi.grid).side, ctx.output(x.shape, dy.dtype)
    images, lefts, rights, tops, bottoms = bins_of(forward, x, rois)
    for i, j in np.ndindex(side, side):
        top, bottom, left, right = tops[:, i], bottoms[:, i], lefts[:, j], rights[:, j]
        shares = dy[:, :, i, j] / np.maximum((bottom - top) * (right - left), 1)[:, None]
        # Running sums of these marks at a bin's corners fill the bin with its share.
        marks = np.zeros((len(x), x.shape[2] + 1, x.shape[3] + 1, dy.shape[1]))
        corners = (top, left, 1), (top, right, -1), (bottom, left, -1), (bottom, right, 1)
        for row, column, sign in corners:
            np.add.at(marks, (images, row, column), sign * shares)
        filled = marks.cumsum(1).cumsum(2)[:, :-1, :-1]
        dx[:, i * side + j :: side**2] = filled.transpose(0, 3, 1, 2)
    return dx


@kernel("BatchPermutationGradient")
def batch_permutation(ctx: Context, op: Op, indices: Array, dy: Array) -> Array:
    ragged.check_indices(indices, len(dy))
    dx = np.zeros_like(dy)
    np.add.at(dx, indices, dy)
    return dx


@kernel("SpatialNarrowAsGradient")
def spatial_narrow_as(ctx: Context, op: Op, x: Array, model: Array, dy: Array) -> Array:
    dx = np.zeros(x.shape, dy.dtype)
    dx[..., : dy.shape[2], : dy.shape[3]] = dy
    return dx


@kernel("GroupSpatialSoftmaxGradient")
def group_spatial_softmax(ctx: Context, op: Op, y: Array, dy: Array) -> Array:
    _, classes = retinanet.softmax_groups(forward_of(op), y)
    shape = len(y), y.shape[1] // classes, classes, *y.shape[2:]
    shares, dy = y.reshape(shape), dy.reshape(shape)
    return (shares * (dy - (shares * dy).sum(2, keepdims=True))).reshape(y.shape)
