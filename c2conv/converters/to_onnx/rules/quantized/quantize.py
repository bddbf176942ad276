"""Export rules for Int8Quantize, Int8Dequantize and the Int8 fills."""

from __future__ import annotations

from dataclasses import replace
from typing import TypeAlias, cast

import numpy as np

from c2conv.converters.to_onnx.builder import Builder
from c2conv.converters.to_onnx.registry import EXPORT_RULES, export_rule
from c2conv.converters.to_onnx.values import Value
from c2conv.errors import UnsupportedError
from c2conv.netdef.blobs import FLOAT32, FLOAT64, PER_BATCH, UINT8, Quantization
from c2conv.netdef.net import Op
from c2conv.netdef.registry import as_results
from c2conv.ops.core.int8_engines import int8
from c2conv.ops.core.quantization import (
    SCALE_OF_ZEROS,
    SMALLEST_CHOSEN_SCALE,
    Output,
    input_rounding,
    output_of,
)
from c2conv.ops.quantized.quantize import FILLS, filled

Grid: TypeAlias = tuple[Value | np.generic, Value | np.generic]
"""A float32 scale, and a zero point of the quantized dtype. Both are scalars."""


def quantization(x: Value) -> Quantization:
    """Return an input's scale and zero point. The shape rule has checked that it has them."""
    return cast(Quantization, x.quantization)


def grid_of(x: Value) -> Grid:
    """Return a quantized input's scale and zero point, as operands of ONNX nodes."""
    if (steps := quantization(x)) != PER_BATCH:
        return np.float32(steps.scale), x.dtype.type(steps.zero_point)
    if x.batch_scale is None:
        raise UnsupportedError("a scale that is chosen for each batch cannot leave a nested net")
    return x.batch_scale


def chosen_grid(g: Builder, low: Value, high: Value, output: Output) -> tuple[Value, Value]:
    """Compute `chosen_quantization` for a range that holds 0.

    DynamicQuantizeLinear is close, but has no smallest scale and no symmetric form.
    """
    middle, is_centred = output.top // 2 + 1, None
    if output.is_symmetric:
        is_centred = (low < 0.0) & (high > 0.0)
        step = (low / float(-middle)).maximum(high / float(middle - 1))
        low = is_centred.where(step * float(-middle), low)
        high = is_centred.where(step * float(middle - 1), high)
    scale = ((high.cast(FLOAT64) - low.cast(FLOAT64)) / float(output.top)).cast(FLOAT32)
    scale = (scale > 0.0).where(scale, SCALE_OF_ZEROS)
    # tract cannot apply Round to doubles. At an exact tie, both zero points are as good.
    zero_point = g.emit("Floor", 0.5 - low.cast(FLOAT64) / scale.cast(FLOAT64)).cast(FLOAT32)
    if is_centred is not None:
        zero_point = is_centred.where(float(middle), zero_point)
    return scale.maximum(SMALLEST_CHOSEN_SCALE), zero_point.cast(output.dtype)


def grid_for(g: Builder, output: Output, values: Value) -> Grid:
    """Return the fixed scale and zero point, or choose them by the range of these floats."""
    if not output.is_per_batch:
        steps = output.quantization
        return np.float32(steps.scale), output.dtype.type(steps.zero_point)
    low, high = (g.emit(name, values, keepdims=0) for name in ("ReduceMin", "ReduceMax"))
    low = g.constant(0, FLOAT32) if output.feeds_relu else low.minimum(0.0)
    return chosen_grid(g, low, high.maximum(0.0), output)


def as_floats(g: Builder, grid: Grid) -> list[Value]:
    return [(x if isinstance(x, Value) else g.constant(x)).cast(FLOAT32) for x in grid]


def dequantized(g: Builder, x: Value, grid: Grid) -> Value:
    if x.dtype == UINT8:
        return g.emit("DequantizeLinear", x, *grid)
    scale, zero_point = as_floats(g, grid)  # that operator takes 16 bits only since opset 21
    return (x.cast(FLOAT32) - zero_point) * scale


def quantized(g: Builder, x: Value, grid: Grid, output: Output) -> Value:
    if output.dtype == UINT8:
        y = at_least(g, g.emit("QuantizeLinear", x, *grid), output.least)
    else:
        scale, zero_point = as_floats(g, grid)
        y = (g.emit("Round", x / scale) + zero_point).clamp(0.0, float(output.top))
        y = y.cast(output.dtype)
    return replace(y, batch_scale=cast("tuple[Value, Value]", grid)) if output.is_per_batch else y


def real(g: Builder, x: Value, source: Value | None = None) -> Value:
    """Dequantize `x`, unless it is floats. Pass the `source` of a value that was reshaped."""
    if x.dtype == FLOAT32:
        return x
    y = dequantized(g, x, grid_of(source or x))
    return y.shaped(x.shape) if x.type else y


def quantized_input(g: Builder, op: Op, x: Value) -> Value:
    """Quantize a float input, as the operators of DNNLOWP that take one do."""
    if x.dtype != FLOAT32:
        return x
    rounding = input_rounding(op)
    return replace(rounded(g, x, rounding), type=rounding.type(x.shape))


def with_scale_of(x: Value, y: Value) -> Value:
    """Give `y` the scale for each batch of `x`, whose integers it moves or selects."""
    return replace(y, batch_scale=x.batch_scale)


def at_least(g: Builder, x: Value, least: int) -> Value:
    """Apply a Relu to the bytes, so that no float node parts a layer from its QuantizeLinear."""
    return g.emit("Clip", x, least) if least else x


def rounded(g: Builder, y: Value, output: Output, unrounded: Value | None = None) -> Value:
    """Quantize a float result to the operator's output scale, with its fused Relu if it has one.

    A scale for each batch covers `unrounded`, the result from inputs that were not quantized first.
    """
    grid = grid_for(g, output, unrounded or y)
    y = quantized(g, y, grid, output)
    return dequantized(g, y, grid) if output.is_dequantized else y


def export_twin(g: Builder, twin: Op, *inputs: Value) -> tuple[Value, ...]:
    """Call the rule of the float operator that corresponds to an Int8 one."""
    return as_results(EXPORT_RULES.require(twin).function(g, twin, *inputs))


@int8(export_rule, *FILLS)
def fill(g: Builder, op: Op) -> Value:
    return g.constant(op.decoded(filled).values)


@int8(export_rule, "Quantize")
def quantize(g: Builder, op: Op, x: Value) -> Value:
    return rounded(g, x, output_of(op))


@int8(export_rule, "Dequantize")
def dequantize(g: Builder, op: Op, x: Value) -> Value:
    return real(g, x)
