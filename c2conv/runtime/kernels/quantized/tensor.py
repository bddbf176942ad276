"""Kernels for the Int8 operators that only move elements, such as Int8Reshape and Int8Concat."""

from __future__ import annotations

from c2conv.netdef.blobs import Array, Blob, Quantized
from c2conv.netdef.net import Op
from c2conv.ops.core.int8_engines import int8, is_dnnlowp
from c2conv.ops.core.quantization import output_of
from c2conv.ops.quantized import tensor
from c2conv.runtime.context import Context
from c2conv.runtime.kernels.core.int8 import (
    checked,
    fitted_output,
    rescaled,
    rounded_as_dnnlowp,
    run_twin,
    saturated,
    steps_of,
)
from c2conv.runtime.registry import kernel


@int8(kernel, *tensor.MOVES, aliases=True)
def move(ctx: Context, op: Op, x: Quantized, *settings: Array) -> list[Blob]:
    checked(op, x, *settings)
    y, *others = run_twin(ctx, op.decoded(tensor.moving_twin), x.values, *settings)
    return [Quantized(y, x.quantization), *others]


@int8(kernel, "Concat", aliases=True)
def concat(ctx: Context, op: Op, first: Blob, *others: Blob) -> list[Blob]:
    parts, twin = (first, *others), op.decoded(tensor.moving_twin)
    result = checked(op, *parts)
    if not is_dnnlowp(op):
        return [result.holding(run_twin(ctx, twin, *(part.values for part in parts))[0]), None]
    if not isinstance(first, Quantized):
        y, *sizes = run_twin(ctx, twin, *parts)
        return [rounded_as_dnnlowp(ctx, output_of(op), y), *sizes]
    output = fitted_output(ctx, op, *parts, twin=twin)
    levels = [rescaled(steps_of(ctx, x), x.quantization.scale, output.quantization) for x in parts]
    y, *sizes = run_twin(ctx, twin, *levels)
    return [saturated(ctx, output, y), *sizes]
