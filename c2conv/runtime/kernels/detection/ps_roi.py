"""Kernels for R-FCN's position-sensitive pooling, in which each bin has its own channels."""

from __future__ import annotations

import numpy as np

from c2conv.errors import InvalidError
from c2conv.netdef.blobs import FLOAT32, FLOAT64, INT32, Array
from c2conv.netdef.net import Op
from c2conv.ops.detection import ps_roi
from c2conv.runtime.context import Context
from c2conv.runtime.kernels.detection.roi import image_indices
from c2conv.runtime.registry import kernel


def _bin_edges(first: Array, last: Array, grid: ps_roi.Grid, size: int) -> list[Array]:
    """Return the pixels at which the bins start and stop along one axis, as [RoI, bin]."""
    start, stop = first * grid.scale, (last + 1) * grid.scale
    step = np.maximum(stop - start, ps_roi.LEAST_EXTENT) / grid.side
    edges = np.arange(grid.side + 1, dtype=FLOAT32) * step + start
    return [
        e.clip(0, size).astype(np.intp) for e in (np.floor(edges[:, :-1]), np.ceil(edges[:, 1:]))
    ]


def bins_of(op: Op, x: Array, rois: Array) -> list[Array]:
    """Return each RoI's image, and the left, right, top and bottom edges of its bins."""
    if not np.isfinite(rois).all():
        raise InvalidError("an RoI is not finite")
    grid, (batch, _, height, width) = op.decoded(ps_roi.grid), x.shape
    corners = np.trunc(rois[:, 1:] + np.copysign(0.5, rois[:, 1:], dtype=FLOAT64)).astype(FLOAT32)
    return [
        image_indices(rois, 4, batch),
        *_bin_edges(corners[:, :1], corners[:, 2:3], grid, width),
        *_bin_edges(corners[:, 1:2], corners[:, 3:], grid, height),
    ]


@kernel("PSRoIPool", beats_engines=True)
def ps_roi_pool(ctx: Context, op: Op, x: Array, rois: Array) -> tuple[Array, Array]:
    y = ctx.output(ps_roi.pooled_shape(op, x, rois), FLOAT32)
    grid, (batch, _, height, width) = op.decoded(ps_roi.grid), x.shape
    images, lefts, rights, tops, bottoms = bins_of(op, x, rois)
    # A bin's sum takes four values of a summed-area table.
    sums = np.zeros((batch, height + 1, width + 1, grid.channels))
    for i, j in np.ndindex(grid.side, grid.side):
        maps = x[:, i * grid.side + j :: grid.side**2].transpose(0, 2, 3, 1)
        sums[:, 1:, 1:] = maps.cumsum(1, FLOAT64).cumsum(2)
        top, bottom, left, right = tops[:, i], bottoms[:, i], lefts[:, j], rights[:, j]
        total = sums[images, bottom, right] - sums[images, bottom, left]
        total -= sums[images, top, right] - sums[images, top, left]
        y[:, :, i, j] = total / np.maximum((bottom - top) * (right - left), 1)[:, None]
    channels = np.arange(x.shape[1], dtype=INT32).reshape(y.shape[1:])
    return y, np.broadcast_to(channels, y.shape).copy()
