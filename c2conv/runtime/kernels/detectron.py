"""Kernels for Detectron's plain layers."""

from __future__ import annotations

import numpy as np

from c2conv.netdef.blobs import Array
from c2conv.netdef.net import Op
from c2conv.ops import detectron
from c2conv.runtime.context import Context
from c2conv.runtime.registry import kernel


@kernel("AffineChannel")
def affine_channel(ctx: Context, op: Op, x: Array, scale: Array, bias: Array) -> Array:
    shape = (scale.size,) + (1,) * detectron.axes_after_channels(op, x, scale, bias)
    y = np.multiply(x, scale.reshape(shape), out=ctx.output(x.shape, x.dtype))
    return np.add(y, bias.reshape(shape), out=y)


@kernel("AliasWithName", aliases=True)
def alias_with_name(ctx: Context, op: Op, x: Array) -> Array:
    return x
