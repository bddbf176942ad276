"""Kernels that scale rows or planes."""

from __future__ import annotations

import numpy as np

from c2conv.errors import InvalidError
from c2conv.netdef.blobs import FLOAT32, Array
from c2conv.netdef.net import Op
from c2conv.ops import scaling
from c2conv.runtime.context import Context
from c2conv.runtime.registry import kernel


@kernel("RowMul", "SquareRootDivide")
def scale_rows(ctx: Context, op: Op, x: Array, factors: Array) -> Array:
    y = ctx.output(scaling.scale_rows(op, x, factors).shape, x.dtype)
    if op.type == "SquareRootDivide":
        if not (factors >= 0).all():
            raise InvalidError(f"a scale must be at least 0, not {factors.min()}")
        factors = 1 / np.sqrt(np.where(factors == 0, 1, factors).astype(x.dtype))
    return np.multiply(x, factors.reshape(len(x), *[1] * (x.ndim - 1)), out=y)


@kernel("RMSNorm")
def rms_norm(ctx: Context, op: Op, x: Array, gamma: Array, beta: Array) -> tuple[Array, Array]:
    scaling.rms_norm(op, x, gamma, beta)
    axis = scaling.first_normalized_axis(op, x)
    y = np.square(x, out=ctx.output(x.shape, x.dtype))
    mean_square = y.mean(tuple(range(axis, x.ndim)), keepdims=True)
    factors = 1 / np.sqrt(mean_square + op.get_float("eps", 0.0))
    np.multiply(x, factors, out=y)
    y *= gamma.reshape(x.shape[axis:])
    y += beta.reshape(x.shape[axis:])
    return y, factors.reshape(x.shape[:axis])


@kernel("NormalizePlanarYUV")
def normalize_planes(ctx: Context, op: Op, x: Array, mean: Array, deviation: Array) -> Array:
    y = ctx.output(scaling.normalize_planes(op, x, mean, deviation).shape, x.dtype)
    np.subtract(x, mean.reshape(-1, 1, 1), out=y)
    y /= deviation.reshape(-1, 1, 1)
    return y


@kernel("ByteWeightDequant")
def dequantize_bytes(ctx: Context, op: Op, x: Array) -> Array:
    y = ctx.output(scaling.dequantize_bytes(op, x).shape, FLOAT32)
    low, step = scaling.byte_grid(op)
    np.multiply(x.ravel()[: y.size].reshape(y.shape), step, out=y)
    y += low
    return y
