"""Kernels for Int8Quantize, Int8Dequantize and the Int8 fills."""

from __future__ import annotations

import numpy as np

from c2conv.netdef.blobs import FLOAT32, UINT8, Array, Blob, Quantized
from c2conv.netdef.net import Op
from c2conv.ops.core.int8_engines import int8, is_dnnlowp
from c2conv.ops.core.quantization import output_of
from c2conv.ops.quantized.quantize import FILLS, filled
from c2conv.runtime.context import Context
from c2conv.runtime.kernels.core.int8 import checked, dequantized, flat, rounded_as_dnnlowp
from c2conv.runtime.registry import kernel


@int8(kernel, *FILLS)
def fill(ctx: Context, op: Op) -> Quantized:
    return op.decoded(filled)


@int8(kernel, "Quantize")
def quantize(ctx: Context, op: Op, x: Array) -> Blob:
    checked(op, x)
    output = output_of(op)
    if is_dnnlowp(op):
        return rounded_as_dnnlowp(ctx, output, x)
    from c2conv.runtime.jit import quantized as loops

    scale, zero_point = output.quantization.scale, output.quantization.zero_point
    y = ctx.output(x.shape, UINT8)
    loops.quantize(flat(x), np.float32(scale), zero_point, y.reshape(-1))
    return Quantized(y, output.quantization)


@int8(kernel, "Dequantize")
def dequantize(ctx: Context, op: Op, x: Quantized) -> Array:
    return dequantized(x, ctx.output(checked(op, x).shape, FLOAT32))
