"""Kernels that deal an image's pixels out in blocks."""

from __future__ import annotations

import numpy as np

from c2conv.netdef.blobs import Array
from c2conv.netdef.net import Op
from c2conv.ops import blocks
from c2conv.runtime.context import Context
from c2conv.runtime.registry import kernel


@kernel("SpaceToBatch")
def space_to_batch(ctx: Context, op: Op, x: Array) -> Array:
    y, block = ctx.output(blocks.space_to_batch(op, x).shape, x.dtype), op.decoded(blocks.blocking)
    (batch, channels), (height, width), size = x.shape[:2], y.shape[2:], block.size
    padded = np.pad(x, [(0, 0), (0, 0), (block.top, block.pad), (block.pad, block.pad)])
    tiles = padded.reshape(batch, channels, height, size, width, size).transpose(3, 5, 0, 1, 2, 4)
    y.reshape(tiles.shape)[...] = tiles
    return y


@kernel("BatchToSpace")
def batch_to_space(ctx: Context, op: Op, x: Array) -> Array:
    y, block = ctx.output(blocks.batch_to_space(op, x).shape, x.dtype), op.decoded(blocks.blocking)
    (batch, channels), (height, width), size = y.shape[:2], x.shape[2:], block.size
    tiles = x.reshape(size, size, batch, channels, height, width).transpose(2, 3, 4, 0, 5, 1)
    whole = tiles.reshape(batch, channels, height * size, width * size)
    y[...] = whole[:, :, block.top :, block.pad :][:, :, : y.shape[2], : y.shape[3]]
    return y


@kernel("ResizeNearest3D")
def resize_nearest_3d(ctx: Context, op: Op, x: Array) -> Array:
    blocks.resize_nearest_3d(op, x)
    time, height, width = blocks.repeats(op)
    return x.repeat(width, 4).repeat(height, 3).repeat(time, 2)
