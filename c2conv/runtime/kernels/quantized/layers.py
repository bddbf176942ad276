"""Int8 convolutions and fully connected layers: exact sums from BLAS, then Caffe2's rounding."""

from __future__ import annotations

import numpy as np

from c2conv.netdef.blobs import FLOAT32, FLOAT64, Array, Blob, DType, Quantized
from c2conv.netdef.net import Op
from c2conv.ops.layout import is_nhwc
from c2conv.ops.quantized import layers
from c2conv.ops.quantized.engines import float_twin, float_type, has_fused_relu, int8, is_dnnlowp
from c2conv.ops.quantized.layers import Steps
from c2conv.ops.quantized.parameters import output_of
from c2conv.runtime.context import Context
from c2conv.runtime.kernels.quantized.rounding import (
    bytes_for,
    centred,
    checked,
    finished,
    run_twin,
    saturated,
)
from c2conv.runtime.registry import kernel

_LARGEST_EXACT_FLOAT32 = 2**24


@int8(kernel, *layers.CONVOLUTIONS, *layers.FULLY_CONNECTED, limits="calibrated scales")
def layer(ctx: Context, op: Op, x: Quantized, w: Blob, bias: Blob = None) -> Blob:
    checked(op, x, w, *([] if bias is None else [bias]))
    if isinstance(w, Quantized):
        values, steps = w.values, Steps.of(w.quantization)
    else:
        values, steps = layers.quantized_weights(op, w)
    sums = _sums(ctx, op, x, values, steps)
    output, scales = output_of(op), steps.of_sums(x.quantization)
    if output.is_dequantized:
        y = np.multiply(sums, scales, out=ctx.output(sums.shape, FLOAT32))
        y += bias
        return np.maximum(y, 0, out=y) if has_fused_relu(op) else y

    if bias is not None:
        bias = bias.values if isinstance(bias, Quantized) else layers.quantized_bias(bias, scales)
    factors = scales / np.float32(output.quantization.scale)
    if not is_dnnlowp(op):
        return _scaled_in_fixed_point(ctx, op, sums, bias, float(factors))
    is_last = float_type(op) == "FC" or is_nhwc(op)
    per_filter = (-1,) + (1,) * (0 if is_last else sums.ndim - 2)
    if bias is not None:
        sums = (sums + bias.reshape(per_filter)).astype(FLOAT32)
    scaled = np.multiply(sums, factors.reshape(per_filter), dtype=FLOAT32)
    return saturated(ctx, output, np.rint(scaled) + output.quantization.zero_point)


def _sums(ctx: Context, op: Op, x: Quantized, w: Array, steps: Steps) -> Array:
    """The sums of products, as floats that hold them exactly."""
    weights = ctx.scratch(w.shape, FLOAT32)
    np.subtract(w, steps.zero_points.astype(FLOAT32).reshape(-1, *[1] * (w.ndim - 1)), out=weights)
    dtype, twin = _exact_dtype(op, x, weights), op.decoded(float_twin)
    inputs = [centred(x, ctx.scratch(x.values.shape, dtype)), weights.astype(dtype, copy=False)]
    if twin.type == "FC":
        inputs.append(np.zeros(layers.filter_count(op, w.shape), dtype))
    return run_twin(ctx, twin, *inputs)[0]


def _exact_dtype(op: Op, x: Quantized, weights: Array) -> DType:
    """float32, unless some input could take a partial sum past the integers that it holds."""
    largest_input = max(x.quantization.zero_point, 255 - x.quantization.zero_point)
    if not weights.size:
        return FLOAT32
    count = layers.filter_count(op, weights.shape)
    filters = np.moveaxis(weights, -1, 0) if float_type(op) == "ConvTranspose" else weights
    if weights.size // count * 255 * largest_input < _LARGEST_EXACT_FLOAT32:
        return FLOAT32
    largest_sum = float(np.abs(filters).reshape(count, -1).sum(1).max()) * largest_input
    return FLOAT32 if largest_sum < _LARGEST_EXACT_FLOAT32 else FLOAT64


def _scaled_in_fixed_point(ctx: Context, op: Op, sums: Array, bias: Array, factor: float) -> Blob:
    from c2conv.runtime.compiled.quantized import requantize

    output = output_of(op)
    y = bytes_for(ctx, output, sums.shape)
    if y.size:
        rows, zero_point = (-1, len(bias)), output.quantization.zero_point
        requantize(sums.reshape(rows), bias, factor, zero_point, output.least, y.reshape(rows))
    return finished(ctx, output, y)
