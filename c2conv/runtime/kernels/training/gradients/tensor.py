"""Gradients of operators that copy elements from place to place."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

import numpy as np

from c2conv.netdef.blobs import Array
from c2conv.netdef.net import Op
from c2conv.ops.core import dims
from c2conv.ops.nn.resize import repeats, resized_shape, scales_of, spatial_axes
from c2conv.ops.tensor import pad, transpose
from c2conv.ops.tensor.tile import tile_repeats
from c2conv.ops.training.gradients import forward_of
from c2conv.runtime.context import Context
from c2conv.runtime.kernels.core import ragged
from c2conv.runtime.kernels.nn import resize
from c2conv.runtime.kernels.tensor import indexing
from c2conv.runtime.kernels.tensor import pad as pad_kernels
from c2conv.runtime.kernels.training.gradients.elementwise import summed_like
from c2conv.runtime.registry import kernel


def _routed_back(
    forward: Callable[..., Array], op: Op, shape: Sequence[int], dy: Array, *settings: Array
) -> Array:
    """Route `dy` back to the input, by running `forward` on element numbers. Padding gets 0."""
    size = math.prod(shape)
    numbers = np.arange(1, size + 1, dtype=np.float64).reshape(shape)
    sources = forward(Context(), op, numbers, *settings).reshape(dy.shape).astype(np.int64)
    return np.bincount(sources.ravel(), dy.ravel(), size + 1)[1:].astype(dy.dtype).reshape(shape)


@kernel("SliceGradient")
def slice_(ctx: Context, op: Op, x: Array, *others: Array) -> Array:
    return _routed_back(indexing.slice_, op, x.shape, others[-1], *others[:-1])


@kernel("BatchGatherGradient")
def gather(ctx: Context, op: Op, x: Array, indices: Array, dy: Array) -> Array:
    forward = op.recast("Gather", axis=op.get_int("axis", 1))
    return _routed_back(indexing.gather, forward, x.shape, dy, indices)


@kernel("ResizeNearestGradient")
def resize_nearest(ctx: Context, op: Op, dy: Array, x: Array, *scales: Array) -> Array:
    return _routed_back(resize.resize_nearest, op, x.shape, dy, *scales)


@kernel("ResizeNearest3DGradient")
def resize_nearest_3d(ctx: Context, op: Op, dy: Array, x: Array) -> Array:
    parts = [size for pair in zip(x.shape[2:], repeats(forward_of(op))) for size in pair]
    return dy.reshape(*x.shape[:2], *parts).sum((3, 5, 7))


@kernel("UpsampleNearestGradient")
def upsample_nearest(ctx: Context, op: Op, x: Array, dy: Array) -> Array:
    return _routed_back(resize.upsample_nearest, forward_of(op), x.shape, dy)


@kernel("PadImageGradient")
def pad_image(ctx: Context, op: Op, dy: Array) -> Array:
    shape = list(dy.shape)
    for axis, pads in zip(spatial_axes(op), pad.image_pads(op)):
        shape[axis] -= sum(pads)
    return _routed_back(pad_kernels.pad_image, op.recast("PadImage", value=0), shape, dy)


@kernel("ChannelShuffleGradient")
def channel_shuffle(ctx: Context, op: Op, dy: Array) -> Array:
    axis = transpose.shuffle_axis(op, dy)
    return dy.take(np.argsort(transpose.shuffled_channels(op, dy.shape[axis])), axis)


@kernel("UpsampleBilinearGradient")
def upsample_bilinear(
    ctx: Context, op: Op, dy: Array, x: Array, scales: Array | None = None
) -> Array:
    dims.same_shape(dy.shape, resized_shape(op, x, scales_of(op, scales)))

    def shares(axis: int) -> Array:
        size = x.shape[axis]
        distances = np.linspace(0, size - 1, dy.shape[axis])[:, None] - np.arange(size)
        return np.maximum(1 - np.abs(distances), 0).astype(dy.dtype)

    return shares(2).T @ dy @ shares(3)


@kernel("TileGradient")
def tile(
    ctx: Context, op: Op, dy: Array, tiles: Array | None = None, axis: Array | None = None
) -> Array:
    counts = tile_repeats(op, dy.ndim, tiles, axis)
    shape = [part for count, size in zip(counts, dy.shape) for part in (count, size // count)]
    return dy.reshape(shape).sum(tuple(range(0, len(shape), 2)), dy.dtype)


@kernel("ExpandGradient", aliases=True)
def expand(ctx: Context, op: Op, dy: Array, x: Array) -> Array:
    return summed_like(dy, x)


@kernel("BooleanMaskGradient")
def boolean_mask(ctx: Context, op: Op, mask: Array, dy: Array) -> Array:
    dx = np.zeros((len(mask), *dy.shape[1:]), dy.dtype)
    dx[mask] = dy
    return dx


@kernel("TopKGradient")
def top_k(ctx: Context, op: Op, dy: Array, indices: Array, x: Array) -> Array:
    axis = dims.axis_index(forward_of(op).get_int("axis", -1), x.ndim)
    dx = np.zeros(x.shape, dy.dtype)
    taken = np.arange(min(x.shape[axis], dy.shape[axis]))  # the rest is filler
    np.put_along_axis(dx, indices.take(taken, axis), dy.take(taken, axis), axis)
    return dx


@kernel("FlexibleTopKGradient")
def flexible_top_k(
    ctx: Context, op: Op, x: Array, counts: Array, dy: Array, indices: Array
) -> Array:
    dx = np.zeros((counts.size, x.shape[-1]), dy.dtype)
    dx[ragged.segment_ids(counts.ravel(), len(indices)), indices] = dy
    return dx.reshape(x.shape)


@kernel("LengthsTopKGradient")
def lengths_top_k(ctx: Context, op: Op, lengths: Array, indices: Array, dy: Array) -> Array:
    ragged.check_lengths(lengths)
    dx = np.zeros(lengths.sum(), dy.dtype)
    is_taken = np.arange(op.get_int("k")) < lengths[:, None]
    dx[(ragged.starts_of(lengths)[:, None] + indices)[is_taken]] = dy[is_taken]
    return dx


@kernel("SparseToDenseMaskGradient")
def to_dense_mask(
    ctx: Context, op: Op, ids: Array, dy: Array, lengths: Array | None = None
) -> Array:
    """Of equal ids in one example, the last gave the value, so it gets the gradient."""
    if lengths is None:
        dy, lengths = dy[None], np.array([len(ids)])
    columns = {key: column for column, key in enumerate(op.get_ints("mask"))}
    rows = ragged.segment_ids(lengths, len(ids)).tolist()
    last = {
        place: item for item, place in enumerate(zip(rows, ids.tolist())) if place[1] in columns
    }
    dx = np.zeros((len(ids), *dy.shape[2:]), dy.dtype)
    for (row, key), item in last.items():
        dx[item] = dy[row, columns[key]]
    return dx
