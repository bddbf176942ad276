"""Kernels for a recommender's products."""

from __future__ import annotations

import numpy as np

from c2conv.netdef.blobs import FLOAT16, FLOAT32, Array
from c2conv.netdef.net import Op
from c2conv.ops import dots
from c2conv.runtime.context import Context
from c2conv.runtime.kernels import linear
from c2conv.runtime.kernels.ragged import as_matrix
from c2conv.runtime.registry import kernel


@kernel("DotProduct")
def dot(ctx: Context, op: Op, a: Array, b: Array) -> Array:
    y = ctx.output(dots.dot(op, a, b).shape, FLOAT32)
    return np.einsum("ij,ij->i", *(as_matrix(np.atleast_1d(x)) for x in (a, b)), out=y)


@kernel("DotProductWithPadding")
def padded_dot(ctx: Context, op: Op, a: Array, b: Array) -> Array:
    y = ctx.output(dots.padded_dot(op, a, b).shape, FLOAT32)
    narrow, wide = sorted((as_matrix(a), as_matrix(b)), key=lambda rows: rows.shape[1])
    padding = (0, 0), (0, wide.shape[1] - narrow.shape[1])
    if op.get_bool("replicate"):
        narrow = np.pad(narrow, padding, "wrap")
    else:
        narrow = np.pad(narrow, padding, constant_values=op.get_float("pad_value", 0))
    return np.einsum("ij,ij->i", narrow, wide, out=y)


@kernel("FbGemmPack", limits="no trans_W=0")
def pack(ctx: Context, op: Op, w: Array) -> Array:
    y = ctx.output(dots.pack(op, w).shape, FLOAT32)
    y[...] = w.reshape(y.shape).clip(-dots.LARGEST_HALF, dots.LARGEST_HALF).astype(FLOAT16)
    return y


kernel("FbFCPacked")(linear.fc)
