"""Helpers for the int8 kernels: checking inputs, dequantizing them, and rounding results."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np

from c2conv.errors import InvalidError
from c2conv.netdef.blobs import FLOAT32, Array, Blob, DType, Quantization, Quantized
from c2conv.netdef.net import Op
from c2conv.netdef.registry import as_results
from c2conv.ops.core.dims import Shape
from c2conv.ops.core.int8_engines import float_twin, twin_results
from c2conv.ops.core.quantization import Output, input_rounding, output_of
from c2conv.ops.core.types import TensorType
from c2conv.runtime.context import Context
from c2conv.runtime.kernels.core.arrays import loop_input
from c2conv.runtime.registry import KERNELS


def checked(op: Op, *inputs: Blob) -> TensorType:
    """Check the inputs with the operator's shape rule, and return the type of its first output."""
    kinds, last = [_kind(blob) for blob in inputs], op.decoded(_last_check)
    checked_kinds, result = last[0]
    if kinds != checked_kinds:
        result = twin_results(op, *(TensorType(*kind) for kind in kinds))[0]
        last[0] = kinds, result
    return result


def _kind(blob: Blob) -> tuple[DType, Shape, Quantization | None]:
    if isinstance(blob, Quantized):
        return blob.values.dtype, blob.values.shape, blob.quantization
    if isinstance(blob, np.ndarray):
        return blob.dtype, blob.shape, None
    raise InvalidError("its inputs must be tensors")


def _last_check(op: Op) -> list[tuple[object, Any]]:
    """Make the operator's slot for its last check. A shape rule takes as long as a small layer."""
    return [(None, None)]


def run_twin(ctx: Context, twin: Op, *inputs: Array) -> tuple[Array, ...]:
    return as_results(KERNELS.require(twin).function(ctx.nested(), twin, *inputs))


def flat(array: Array) -> Array:
    return loop_input(array).reshape(-1)


def centred(x: Quantized, out: Array) -> Array:
    return np.subtract(x.values, out.dtype.type(x.quantization.zero_point), out=out)


def dequantized(x: Quantized, out: Array) -> Array:
    return np.multiply(centred(x, out), np.float32(x.quantization.scale), out=out)


def to_floats(ctx: Context, x: Array | Quantized) -> Array:
    return dequantized(x, ctx.scratch(x.values.shape, FLOAT32)) if isinstance(x, Quantized) else x


def quantization_for(output: Output, values: Array) -> Quantization:
    """Return the fixed scale and zero point, or choose them by the range of these floats."""
    if not output.is_per_batch:
        return output.quantization
    from c2conv.runtime.jit.dnnlowp import value_range

    return output.choice(*value_range(flat(values)))


def fitted_output(ctx: Context, op: Op, *inputs: Blob, twin: Op | None = None) -> Output:
    """Return the operator's rounding for this batch.

    With no 'Y_scale', DNNLOWP runs the float operator too, only to learn the range of the result.
    """
    if not (output := output_of(op)).is_per_batch:
        return output
    y = run_twin(ctx, twin or op.decoded(float_twin), *(to_floats(ctx, x) for x in inputs))[0]
    return replace(output, quantization=quantization_for(output, y))


def quantized_as_dnnlowp(x: Array, quantization: Quantization, top: int, y: Array) -> Quantized:
    from c2conv.runtime.jit.dnnlowp import quantize

    quantize(flat(x), quantization.scale, quantization.zero_point, top, y.reshape(-1))
    return Quantized(y, quantization)


def quantized_input(ctx: Context, op: Op, x: Array | Quantized) -> Quantized:
    """Quantize a float input, as the operators of DNNLOWP that take one do."""
    if isinstance(x, Quantized):
        return x
    rounding = input_rounding(op)
    y = ctx.scratch(x.shape, rounding.dtype)
    return quantized_as_dnnlowp(x, quantization_for(rounding, x), rounding.top, y)


def integers_for(ctx: Context, output: Output, shape: Shape) -> Array:
    return (ctx.scratch if output.is_dequantized else ctx.output)(shape, output.dtype)


def finished(ctx: Context, output: Output, values: Array) -> Blob:
    y = Quantized(values, output.quantization)
    return dequantized(y, ctx.output(values.shape, FLOAT32)) if output.is_dequantized else y


def saturated(ctx: Context, output: Output, steps: Array) -> Blob:
    """Clip whole numbers, which include the zero point already, to the output's integers."""
    values = integers_for(ctx, output, steps.shape)
    np.clip(steps, output.least, output.top, out=values, casting="unsafe")
    return finished(ctx, output, values)


def rounded_as_dnnlowp(ctx: Context, output: Output, values: Array) -> Blob:
    """Round a float result, whose own range decides a scale that is chosen for each batch."""
    y = integers_for(ctx, output, values.shape)
    rounded = quantized_as_dnnlowp(values, quantization_for(output, values), output.top, y)
    return dequantized(rounded, ctx.output(y.shape, FLOAT32)) if output.is_dequantized else rounded


def rescaled(steps: Array, scale: float, wanted: Quantization) -> Array:
    """Turn float32 multiples of `scale` into the nearest integers of `wanted`, in place."""
    steps *= np.float32(scale) / np.float32(wanted.scale)
    return np.add(np.rint(steps, out=steps), wanted.zero_point, out=steps)


def steps_of(ctx: Context, x: Quantized) -> Array:
    """Return the integers minus their zero point, as float32."""
    return centred(x, ctx.scratch(x.values.shape, FLOAT32))


def rounded_away(ctx: Context, output: Output, steps: Array) -> Blob:
    """Round exact float64 values to bytes, with halves away from zero as in the default engine."""
    whole = np.trunc(steps + np.copysign(0.5, steps))
    return saturated(ctx, output, whole + output.quantization.zero_point)
