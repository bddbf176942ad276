"""Kernels for Int8 sums, products, activations, Softmax and SpatialBN."""

from __future__ import annotations

import math
from functools import lru_cache

import numpy as np

from c2conv.netdef.blobs import FLOAT32, UINT8, Array, Blob, Quantization, Quantized, stored
from c2conv.netdef.net import Op
from c2conv.ops.core.int8_engines import float_twin, float_type, int8, is_dnnlowp
from c2conv.ops.core.quantization import input_rounding, output_of
from c2conv.ops.core.types import TensorType
from c2conv.ops.quantized import elementwise
from c2conv.runtime.context import Context
from c2conv.runtime.kernels.core.int8 import (
    checked,
    fitted_output,
    flat,
    quantization_for,
    quantized_input,
    rescaled,
    rounded_as_dnnlowp,
    run_twin,
    saturated,
    steps_of,
    to_floats,
)
from c2conv.runtime.kernels.math.elementwise import aligned
from c2conv.runtime.registry import kernel

_ADDEND_BITS = 22
_LARGEST_EXPONENTIAL = 2**23 - 1


@int8(kernel, *elementwise.SUMS, "Mul")
def add_or_mul(ctx: Context, op: Op, first: Blob, *others: Blob) -> Blob:
    checked(op, first, *others)
    if not is_dnnlowp(op):
        return _fixed_point_sum(ctx, op, first, others[0])
    terms = (first, *others)
    if float_type(op) == "Mul":
        a, b = (quantized_input(ctx, op, term) for term in terms)
        steps = _folded(op, np.multiply, steps_of(ctx, a), steps_of(ctx, b))
        scale = a.quantization.scale * b.quantization.scale
    elif elementwise.adds_in_floats(op, [stored(term) for term in terms]):
        total = _folded(op, np.add, *(to_floats(ctx, term) for term in terms))
        return rounded_as_dnnlowp(ctx, output_of(op), total)
    else:
        common = elementwise.common_quantization(op, [_range_of(op, term) for term in terms])
        steps = _folded(op, np.add, *(_common_steps(ctx, op, term, common) for term in terms))
        scale = common.scale
    output = fitted_output(ctx, op, *terms)
    return saturated(ctx, output, rescaled(steps, scale, output.quantization))


def _folded(op: Op, fold: np.ufunc, total: Array, *others: Array) -> Array:
    for term in others:
        fold(total, aligned(op, total, term)[1] if elementwise.broadcasts(op) else term, out=total)
    return total


def _range_of(op: Op, x: Array | Quantized) -> Quantization:
    return x.quantization if isinstance(x, Quantized) else quantization_for(input_rounding(op), x)


def _common_steps(ctx: Context, op: Op, x: Array | Quantized, common: Quantization) -> Array:
    """Round a term of a sum to the common scale, and return it as multiples of that scale."""
    if isinstance(x, Quantized):
        levels = rescaled(steps_of(ctx, x), x.quantization.scale, common)
    else:
        levels = np.multiply(x, 1 / np.float32(common.scale), out=ctx.scratch(x.shape, FLOAT32))
        np.rint(np.add(levels, common.zero_point, out=levels), out=levels)
    levels.clip(0, elementwise.common_top(op, stored(x)), out=levels)
    return np.subtract(levels, common.zero_point, out=levels)


def _fixed_point_sum(ctx: Context, op: Op, a: Quantized, b: Quantized) -> Blob:
    from c2conv.runtime.jit.quantized import add

    output = output_of(op)
    y = ctx.output(a.values.shape, UINT8)
    factors = fixed_point_factors(a.quantization, b.quantization, output.quantization.scale)
    zero_point = output.quantization.zero_point
    add(flat(a.values), flat(b.values), factors, zero_point, output.least, y.reshape(-1))
    return Quantized(y, output.quantization)


@lru_cache(1024)
def fixed_point_factors(a: Quantization, b: Quantization, scale: float) -> tuple[int, ...]:
    """Return both inputs' fixed-point multipliers (at most 22 bits), the offset and the shift."""
    ratios = [float(np.float32(term.scale / scale)) for term in (a, b)]
    shift = _ADDEND_BITS - math.frexp(max(ratios))[1]
    of_a, of_b = (round(ratio * 2**shift) for ratio in ratios)
    return of_a, of_b, -of_a * a.zero_point - of_b * b.zero_point, shift


@int8(kernel, "Relu")
def relu(ctx: Context, op: Op, x: Quantized) -> Blob:
    y = checked(op, x)
    return y.holding(
        np.maximum(x.values, x.quantization.zero_point, out=ctx.output(y.shape, y.dtype))
    )


def _levels(x: Quantized) -> Array:
    """Return each of the 256 bytes minus the zero point."""
    return np.arange(256, dtype=np.float32) - x.quantization.zero_point


def _looked_up(ctx: Context, table: Array, x: Quantized, y: TensorType) -> Blob:
    table = table.clip(0, 255).astype(UINT8)
    return y.holding(table.take(x.values, out=ctx.output(y.shape, UINT8), mode="clip"))


@int8(kernel, "LeakyRelu")
def leaky_relu(ctx: Context, op: Op, x: Quantized) -> Blob:
    y, quantization = checked(op, x), output_of(op).quantization
    steps = _levels(x) * np.float32(x.quantization.scale / quantization.scale)
    steps[steps < 0] *= np.float32(elementwise.leaky_slope(op))
    return _looked_up(ctx, np.rint(steps) + quantization.zero_point, x, y)


@int8(kernel, "Sigmoid", "Tanh")
def sigmoid_like(ctx: Context, op: Op, x: Quantized) -> Blob:
    y = checked(op, x)
    if is_dnnlowp(op):
        return _looked_up(ctx, op.decoded(elementwise.dnnlowp_table), x, y)
    return _looked_up(ctx, np.rint(256 / (1 + np.exp(-x.quantization.scale * _levels(x)))), x, y)


def exponentials(scale: float, length: int) -> Array:
    """Tabulate Softmax's powers for each distance from the largest byte of a row of this length."""
    top = min((2**32 - 1) / max(length, 1), _LARGEST_EXPONENTIAL)
    return np.rint(np.exp(-np.arange(256) * scale) * top).astype(np.int64)


@int8(kernel, "Softmax")
def softmax(ctx: Context, op: Op, x: Quantized) -> Blob:
    """Normalize over all axes but the first, with a table of exponentials that sum in 32 bits."""
    checked(op, x)
    shape = x.values.shape
    rows = x.values.reshape(shape[0], math.prod(shape[1:]))
    table = exponentials(x.quantization.scale, rows.shape[1])
    powers = table[rows.max(1, keepdims=True, initial=0) - rows]
    sums = powers.sum(1, keepdims=True)
    return saturated(ctx, output_of(op), ((powers * 256 + sums // 2) // sums).reshape(shape))


@int8(kernel, *elementwise.BATCH_NORMS, limits="is_test=1")
def batch_norm(
    ctx: Context, op: Op, x: Blob, scale: Array, bias: Array, mean: Array, var: Array
) -> Blob:
    checked(op, x, scale, bias, mean, var)
    output, rounded = output_of(op), quantized_input(ctx, op, x)
    if rounded is not x:  # the range is that of the result for the input as it came
        output = fitted_output(ctx, op, x, scale, bias, mean, var)
    y = run_twin(ctx, op.decoded(float_twin), to_floats(ctx, rounded), scale, bias, mean, var)[0]
    return rounded_as_dnnlowp(ctx, output, y)
