"""Kernels for RoIAlign and RoIPool, which pool regions of interest (RoIs) to one size."""

from __future__ import annotations

import numpy as np

from c2conv.errors import InvalidError, UnsupportedError
from c2conv.netdef.blobs import FLOAT32, INT32, Array
from c2conv.netdef.net import Op
from c2conv.ops.core import layout
from c2conv.ops.core.types import check_dtype
from c2conv.ops.detection import roi
from c2conv.runtime.context import Context
from c2conv.runtime.kernels.core.arrays import loop_input
from c2conv.runtime.registry import kernel
from c2conv.runtime.threads.budget import team

# The work grows with an RoI's size, which a request states freely.
_MOST_SAMPLES = 1 << 14
_FARTHEST_PIXEL = 1 << 30
# A thread must get this many values to write, to pay for handing them over.
_LEAST_WORK = 16_000


def image_indices(rois: Array, columns: int, batch: int) -> Array:
    """Return the index of each RoI's image. A box has `columns` columns."""
    indices = rois[:, 0] if rois.shape[1] > columns else np.zeros(len(rois), FLOAT32)
    if len(rois) and not (indices.min() > -1 and indices.max() < batch):
        wrong = indices[~((indices > -1) & (indices < batch))][0]
        raise InvalidError(f"an RoI belongs to image {wrong:g}, and the batch has {batch}")
    return indices.astype(np.intp)


def _channels_last(ctx: Context, x: Array, nhwc: bool, block: int = 1) -> Array:
    """Return the map as contiguous NHWC, with zeros up to a multiple of `block` channels."""
    from c2conv.runtime.jit.roi import move_channels_last

    batch, height, width, channels = x.shape if nhwc else x.transpose(0, 2, 3, 1).shape
    if not height or not width:
        raise InvalidError("the feature map has no pixels")
    padding = -channels % block
    if nhwc and not padding:
        return loop_input(x)
    copy = ctx.scratch((batch, height, width, channels + padding), x.dtype)
    if padding:
        copy[..., channels:] = 0
    if nhwc:
        copy[..., :channels] = x
    else:
        planes = loop_input(x).reshape(batch, channels, height * width)
        pixels = copy.reshape(batch, height * width, channels + padding)
        move_channels_last(planes, pixels, team(x.size // _LEAST_WORK))
    return loop_input(copy)


def spans_of(boxes: Array, pooling: roi.Pooling) -> Array:
    """Return each box's corner (or centre), its size in the feature map's pixels, and any angle."""
    spans = np.array(boxes, order="C")
    spans[:, :4] *= pooling.scale
    is_upright = boxes.shape[1] == 4
    if pooling.aligned:
        spans[:, : 4 if is_upright else 2] -= 0.5
    sizes = spans[:, 2:4]
    if is_upright:
        sizes -= spans[:, :2]
    if not np.isfinite(spans).all():
        raise InvalidError("an RoI is not finite")
    if not pooling.aligned:
        np.maximum(sizes, 1, out=sizes)
    elif sizes.min() < 0:
        raise InvalidError("with aligned=1, an RoI must not have a negative width or height")
    samples = pooling.samples * max(pooling.height, pooling.width) or sizes.max()
    if samples > _MOST_SAMPLES:
        raise UnsupportedError(f"an RoI takes {samples:g} samples a side, over {_MOST_SAMPLES}")
    return spans


def align_regions(ctx: Context, op: Op, x: Array, rois: Array, bias: Array | None = None) -> Array:
    """Compute RoIAlign. Upright RoIs may have a `bias`, which is added to each pooled channel."""
    check_dtype(x, (FLOAT32,), "the feature map")
    nhwc = layout.is_nhwc(op)
    y = ctx.output(roi.pooled_shape(op, x, rois, nhwc), FLOAT32)
    if not y.size:
        return y
    from c2conv.runtime.jit import roi as loops

    pooling, columns = op.decoded(roi.pooling), roi.box_columns(op)
    images, spans = image_indices(rois, columns, len(x)), spans_of(rois[:, -columns:], pooling)
    threads = team(y.size // _LEAST_WORK)
    if columns == 5:
        tiles = y if nhwc else y.transpose(0, 2, 3, 1)
        loops.align_rotated(_channels_last(ctx, x, nhwc), images, spans, pooling, tiles, threads)
        return y
    channels = x.shape[3 if nhwc else 1]
    x = _channels_last(ctx, x, nhwc, loops.CHANNEL_BLOCK)
    padded_bias = np.zeros((int(bias is not None), x.shape[3]), FLOAT32)
    if bias is not None:
        padded_bias[0, :channels] = bias
    tiles = y.reshape(len(y), -1, channels) if nhwc else y.reshape(len(y), channels, -1)
    loops.align(x, images, spans, pooling, padded_bias, nhwc, tiles, threads)
    return y


@kernel(
    "RoIAlign",
    "RoIAlignRotated",
    beats_engines=True,
    limits=f"at most {_MOST_SAMPLES} samples along a side of an RoI",
)
def roi_align(ctx: Context, op: Op, x: Array, rois: Array) -> Array:
    return align_regions(ctx, op, x, rois)


@kernel("RoIPool", "RoIPoolF", beats_engines=True)
def roi_pool(ctx: Context, op: Op, x: Array, rois: Array) -> tuple[Array, Array]:
    shape = roi.max_pooled_shape(op, x, rois)
    y = ctx.output(shape, FLOAT32)
    places = ctx.output(shape, INT32, 1) if len(op.outputs) > 1 else np.empty((0,) * 4, INT32)
    if y.size:
        from c2conv.runtime.jit import roi as loops

        scaled = (rois[:, 1:] * op.decoded(roi.pooling).scale).astype(np.float64, order="C")
        if not np.abs(scaled).max() < _FARTHEST_PIXEL:
            raise InvalidError(f"an RoI is not finite, or lies beyond pixel {_FARTHEST_PIXEL}")
        corners = (scaled + np.copysign(0.5, scaled)).astype(np.int64)  # halves away from zero
        images = image_indices(rois, 4, len(x))
        x = _channels_last(ctx, x, nhwc=False)
        loops.pool(x, images, corners, y, places, team(y.size // _LEAST_WORK))
    return y, places
