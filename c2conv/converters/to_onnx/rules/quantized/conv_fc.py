"""Export rules for Int8Conv, Int8FC and the operators that pack their weights.

Weights stay unsigned. On x86 CPUs without VNNI, onnxruntime's kernels for signed weights add
pairs of products in 16 bits, which saturate; those for unsigned weights are exact everywhere.
"""

from __future__ import annotations

import numpy as np

from c2conv.converters.to_onnx.builder import Builder
from c2conv.converters.to_onnx.registry import export_rule
from c2conv.converters.to_onnx.rules.math.matmul import operand
from c2conv.converters.to_onnx.rules.quantized.quantize import (
    as_floats,
    export_twin,
    grid_of,
    quantization,
    quantized_input,
    real,
    rounded,
    with_scale_of,
)
from c2conv.converters.to_onnx.values import Value
from c2conv.errors import UnsupportedError
from c2conv.netdef.blobs import FLOAT32, PER_BATCH, UINT8
from c2conv.netdef.net import Op
from c2conv.ops.core.int8_engines import float_twin, has_fused_relu, int8, is_dnnlowp
from c2conv.ops.core.layout import is_nhwc
from c2conv.ops.core.quantization import input_rounding, output_of
from c2conv.ops.math import matmul
from c2conv.ops.quantized import conv_fc
from c2conv.ops.quantized.conv_fc import Steps

_LIMITS = "float weights must be constant"


def _integer_weights(g: Builder, op: Op, w: Value) -> tuple[Value, Steps]:
    if (steps := w.quantization) == PER_BATCH:
        raise UnsupportedError("ONNX needs the scale of its weights to be constant")
    if steps is None:
        rounded_weights = conv_fc.integer_weights(op, w.require_const("float weights"))
        steps = rounded_weights.quantization
        w = g.constant(rounded_weights.values, name=f"{w.onnx.name}/quantized")
    count = conv_fc.filter_count(op, w.shape) if is_dnnlowp(op) else 1
    scales = Steps.of(steps, count, w.dtype)
    if w.dtype != UINT8:
        rows = w.require_const("16-bit weights").reshape(count, -1).astype(np.int64)
        largest = abs(rows - scales.zero_points.reshape(-1, 1)).sum(1).max(initial=0)
        if largest * input_rounding(op).top >= 2**31:
            raise UnsupportedError(
                "its 32-bit sums may overflow, which ONNX cannot imitate; "
                "lower 'weight_precision' or 'activation_precision'"
            )
    return w, scales


def _real_weights(g: Builder, w: Value, steps: Steps) -> Value:
    if w.dtype != UINT8:
        per_filter = (-1,) + (1,) * (w.ndim - 1)
        zero_points = steps.zero_points.astype(FLOAT32).reshape(per_filter)
        return ((w.cast(FLOAT32) - zero_points) * steps.scales.reshape(per_filter)).shaped(w.shape)
    axis = 0 if steps.scales.ndim else None
    return g.emit("DequantizeLinear", w, steps.scales, steps.zero_points, axis=axis).shaped(w.shape)


def _real_bias(g: Builder, x: Value, w: Value, bias: Value | None, steps: Steps) -> Value | None:
    """Return the bias as the layer adds it: a whole number of steps of its integer sums."""
    if (values := conv_fc.packed_bias(w.quantization)) is not None:
        bias = g.constant(values, name=f"{w.onnx.name}/bias")
    if bias is None:
        return None
    if quantization(x) == PER_BATCH:
        scale = as_floats(g, grid_of(x))[0] * steps.scales
        levels = g.emit("Round", bias / scale) if bias.dtype == FLOAT32 else bias.cast(FLOAT32)
        return (levels * scale).shaped(bias.shape)
    scales = steps.of_sums(quantization(x))
    if bias.dtype == FLOAT32:
        values = conv_fc.integer_bias(bias.require_const("a float bias"), scales)
        bias = g.constant(values, name=f"{bias.onnx.name}/quantized")
    return g.emit("DequantizeLinear", bias, scales, axis=0 if scales.ndim else None)


def _unrounded(g: Builder, op: Op, *inputs: Value | None) -> Value | None:
    """Return the float layer's result, if a scale for each batch is to cover it."""
    if not output_of(op).is_per_batch or conv_fc.takes_range_from_sums(op):
        return None
    return export_twin(g, op.decoded(float_twin), *(real(g, x) for x in inputs if x))[0]


@int8(export_rule, *conv_fc.CONVOLUTIONS, limits=_LIMITS)
def convolution(g: Builder, op: Op, x: Value, w: Value, bias: Value | None = None) -> Value:
    integers, steps = _integer_weights(g, op, w)
    # The stored bytes go channels first; the transpose back cancels against the twin's own.
    filters = _real_weights(g, g.channels_first(integers, is_nhwc(op)), steps)
    inputs = [real(g, x), g.channels_last(filters, is_nhwc(op))]
    if offsets := _real_bias(g, x, w, bias, steps):
        inputs.append(offsets)
    y = export_twin(g, op.decoded(float_twin), *inputs)[0]
    return rounded(g, y, output_of(op), _unrounded(g, op, x, w, bias))


@int8(export_rule, *conv_fc.FULLY_CONNECTED, limits=_LIMITS)
def fully_connected(g: Builder, op: Op, given: Value, w: Value, bias: Value) -> Value:
    x, (integers, steps) = quantized_input(g, op, given), _integer_weights(g, op, w)
    axis, output = matmul.flatten_axis(op, "axis", x.ndim), output_of(op)
    rows, filters = g.flatten(x, axis), operand(g, op, "axis_w", integers)
    if output.is_dequantized:
        y = _products(g, rows, x, filters, steps) + bias
        y = g.emit("Relu", y) if has_fused_relu(op) else y
    else:
        factors = real(g, rows, x), _real_weights(g, filters, steps)
        y = g.emit("Gemm", *factors, _real_bias(g, x, w, bias, steps), transB=1)
        y = rounded(g, y, output, _unrounded(g, op, given, w, bias))
    if axis == 1:
        return y
    return with_scale_of(y, g.reshape(y, [*g.sizes(x, 0, axis), g.size(bias, 0)]))


def _products(g: Builder, rows: Value, x: Value, filters: Value, steps: Steps) -> Value:
    """Multiply the rows of `x` by the filters. Runtimes fuse no QDQ form whose scale varies."""
    if quantization(x) != PER_BATCH or x.dtype != UINT8 or filters.const is None:
        return g.emit("Gemm", real(g, rows, x), _real_weights(g, filters, steps), transB=1)
    scale, zero_point = grid_of(x)
    columns = g.constant(filters.const.T.copy(), name=f"{filters.onnx.name}/transposed")
    sums = g.emit("MatMulInteger", rows, columns, zero_point, steps.zero_points)
    return sums.cast(FLOAT32) * g.emit("Mul", scale, steps.scales)
