"""Kernels that join, split and repeat tensors."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from c2conv.netdef.blobs import INT32, Array
from c2conv.netdef.net import Op
from c2conv.ops import joining
from c2conv.runtime.context import Context
from c2conv.runtime.kernels.reshape import materialized
from c2conv.runtime.registry import kernel


@kernel("Concat", "DepthConcat")
def concat(ctx: Context, op: Op, first: Array, *others: Array) -> tuple[Array, Array]:
    axis, shape, sizes = joining.concat_layout(op, [first, *others])
    join = np.stack if op.decoded(joining.joint)[1] else np.concatenate
    return join([first, *others], axis, ctx.output(shape, first.dtype)), np.array(sizes, INT32)


@kernel("Split", "DepthSplit")
def split(ctx: Context, op: Op, x: Array, given: Array | None = None) -> list[Array]:
    axis, sizes = joining.split_layout(op, x, None if given is None else given.ravel().tolist())
    parts = np.split(x, np.cumsum(np.array(sizes))[:-1], axis)
    if op.decoded(joining.joint)[1]:
        parts = [part.squeeze(axis) for part in parts]
    return [materialized(ctx, part, index) for index, part in enumerate(parts)]


def _repeated(ctx: Context, x: Array, repeats: Sequence[int]) -> Array:
    y = ctx.output(joining.repeated_shape(x, repeats), x.dtype)
    copies = y.reshape([size for pair in zip(repeats, x.shape) for size in pair])
    copies[...] = np.expand_dims(x, tuple(range(0, 2 * x.ndim, 2)))
    return y


@kernel("Tile")
def tile(
    ctx: Context, op: Op, x: Array, tiles: Array | None = None, axis: Array | None = None
) -> Array:
    return _repeated(ctx, x, joining.tile_repeats(op, x.ndim, tiles, axis))


@kernel("NumpyTile")
def numpy_tile(ctx: Context, op: Op, x: Array, repeats: Array) -> Array:
    return _repeated(ctx, x, repeats.tolist())


@kernel("Expand")
def expand(ctx: Context, op: Op, x: Array, shape: Array) -> Array:
    y = ctx.output(joining.expanded_shape(x, shape.tolist()), x.dtype)
    y[...] = x
    return y
