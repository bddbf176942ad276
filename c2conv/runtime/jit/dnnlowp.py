"""The rounding of Caffe2's server engine, DNNLOWP, which scales its integers in float32."""

from __future__ import annotations

import numpy as np

from c2conv.netdef.blobs import Array
from c2conv.runtime.jit import jit

_SIGN = np.uint32(1 << 31)


@jit
def value_range(x: Array) -> tuple[float, float]:
    """Return the range of a float32 vector, widened to hold 0. A NaN shows at one of its ends.

    The loop compares the floats' bits, because LLVM vectorizes only maxima of integers. The largest
    positive float is the largest signed integer, and the lowest float the largest unsigned one.
    """
    bits, low, high = x.view(np.int32), _SIGN, np.int32(0)
    for i in range(len(bits)):
        low, high = max(low, np.uint32(bits[i])), max(high, bits[i])
    return float(np.uint32(low).view(np.float32)), float(np.int32(high).view(np.float32))


@jit
def quantize(x: Array, scale: float, zero_point: int, top: int, y: Array) -> None:
    """Quantize the vector `x` into `y`, with one fused multiply-add. NaN becomes `top`."""
    reciprocal, most = np.float64(np.float32(1) / np.float32(scale)), np.float32(top)
    for i in range(len(x)):
        level = np.rint(np.float32(x[i] * reciprocal + zero_point))
        level = level if level < most else most
        y[i] = np.int32(level if level > 0 else np.float32(0))


@jit
def requantize(
    sums: Array, offsets: Array, factors: Array, zero_point: int, top: int, y: Array
) -> None:
    """Round a layer's sums, as [pixel, filter], into `y`. Filters have their own factors."""
    least, most = np.float32(-zero_point), np.float32(top - zero_point)
    for row in range(len(sums)):
        for i in range(len(offsets)):
            steps = np.rint(np.float32(np.int32(sums[row, i] + offsets[i])) * factors[i])
            steps = steps if steps < most else most
            y[row, i] = np.int32(steps if steps > least else least) + np.int32(zero_point)


@jit
def dequantize_sums(
    sums: Array,
    weight_sums: Array,
    weight_scales: Array,
    scale: float,
    zero_point: int,
    bias: Array,
    has_relu: bool,
    y: Array,
) -> None:
    """Turn a layer's sums, as [pixel, filter], into floats. Its input had this quantization."""
    least = np.float32(0 if has_relu else -np.inf)
    for row in range(len(sums)):
        for i in range(len(bias)):
            steps = np.float32(np.int32(sums[row, i] - np.int32(zero_point) * weight_sums[i]))
            value = steps * (np.float32(scale) * weight_scales[i]) + bias[i]
            y[row, i] = least if value < least else value
