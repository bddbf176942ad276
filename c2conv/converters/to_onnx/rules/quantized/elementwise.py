"""Export rules for Int8 sums, products, activations, Softmax and SpatialBN."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from functools import reduce

from c2conv.converters.to_onnx.builder import Builder
from c2conv.converters.to_onnx.registry import export_rule
from c2conv.converters.to_onnx.rules.math.elementwise import aligned
from c2conv.converters.to_onnx.rules.quantized.quantize import (
    Grid,
    as_floats,
    at_least,
    chosen_grid,
    export_twin,
    grid_for,
    grid_of,
    quantization,
    quantized_input,
    real,
    rounded,
    with_scale_of,
)
from c2conv.converters.to_onnx.values import Value
from c2conv.netdef.blobs import FLOAT32, INT32, PER_BATCH, UINT8, UINT16
from c2conv.netdef.net import Op
from c2conv.ops.core.int8_engines import float_twin, float_type, int8, is_dnnlowp
from c2conv.ops.core.quantization import input_rounding, output_of
from c2conv.ops.quantized import elementwise


@int8(export_rule, *elementwise.SUMS, "Mul")
def combine(g: Builder, op: Op, first: Value, *others: Value) -> Value:
    op_type, output = "Mul" if float_type(op) == "Mul" else "Add", output_of(op)

    def reals(first: Value, *others: Value) -> list[Value]:
        lined_up = (aligned(g, op, first, x) if elementwise.broadcasts(op) else x for x in others)
        return [real(g, first), *(real(g, *pair) for pair in zip(lined_up, others))]

    def folded(terms: list[Value]) -> Value:
        return reduce(lambda a, b: g.emit(op_type, a, b), terms)

    inputs = (first, *others)
    terms = reals(*inputs)
    y = unrounded = folded(terms)
    if any(x.dtype != UINT8 for x in inputs):
        if op_type == "Mul":
            y = folded(reals(*(quantized_input(g, op, x) for x in inputs)))
        else:
            scale, zero_point = as_floats(g, _common_grid(g, op, inputs))
            most = float(elementwise.common_top(op, first)) - zero_point
            y = folded([g.emit("Round", term / scale).minimum(most) for term in terms]) * scale
    return rounded(g, y, output, unrounded)


def _common_grid(g: Builder, op: Op, inputs: Sequence[Value]) -> Grid:
    """Compute `common_quantization`. A sum of bytes leaves it out, so that runtimes fuse it."""
    rounding, lows, highs = input_rounding(op), [], []
    for x in inputs:
        grid = grid_of(x) if x.quantization else grid_for(g, rounding, x)
        scale, zero_point = as_floats(g, grid)
        lows.append(-zero_point * scale)
        highs.append((float(rounding.top) - zero_point) * scale)
    common = replace(rounding, dtype=UINT16, top=elementwise.COMMON_TOP)
    return chosen_grid(g, g.emit("Min", *lows), g.emit("Max", *highs), common)


@int8(export_rule, "Relu")
def relu(g: Builder, op: Op, x: Value) -> Value:
    if x.dtype == UINT8 and quantization(x) != PER_BATCH:
        return at_least(g, x, quantization(x).zero_point)
    zero_point = as_floats(g, grid_of(x))[1]
    return with_scale_of(x, x.cast(FLOAT32).maximum(zero_point).cast(x.dtype))


@int8(export_rule, "LeakyRelu")
def leaky_relu(g: Builder, op: Op, x: Value) -> Value:
    y = g.emit("LeakyRelu", real(g, x), alpha=elementwise.leaky_slope(op))
    return rounded(g, y, output_of(op))


@int8(export_rule, "Sigmoid", "Tanh")
def squash(g: Builder, op: Op, x: Value) -> Value:
    if is_dnnlowp(op):
        return g.emit("Gather", op.decoded(elementwise.dnnlowp_table), x.cast(INT32))
    return rounded(g, g.emit("Sigmoid", real(g, x)), output_of(op))


@int8(export_rule, "Softmax")
def softmax(g: Builder, op: Op, x: Value) -> Value:
    rows = real(g, g.flatten(x, 1), x)
    y = rounded(g, g.emit("Softmax", rows, axis=1), output_of(op))
    return y if x.ndim == 2 else g.reshape(y, g.sizes(x))


@int8(export_rule, *elementwise.BATCH_NORMS)
def batch_norm(
    g: Builder, op: Op, x: Value, scale: Value, bias: Value, mean: Value, var: Value
) -> Value:
    twin, parameters = op.decoded(float_twin), (scale, bias, mean, var)
    y = unrounded = export_twin(g, twin, real(g, x), *parameters)[0]
    if not x.quantization:
        y = export_twin(g, twin, real(g, quantized_input(g, op, x)), *parameters)[0]
    return rounded(g, y, output_of(op), unrounded)
