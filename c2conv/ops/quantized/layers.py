"""Int8 convolutions and fully connected layers, and how DNNLOWP quantizes float weights."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from c2conv.errors import InvalidError, UnsupportedError
from c2conv.netdef.blobs import FLOAT32, INT32, UINT8, Array, Quantization
from c2conv.netdef.net import Op
from c2conv.ops import conv, linear
from c2conv.ops.quantized.elementwise import twin_demands
from c2conv.ops.quantized.engines import (
    float_twin,
    float_type,
    int8_shape_rule,
    is_dnnlowp,
    twin_results,
)
from c2conv.ops.quantized.movement import require_nhwc
from c2conv.ops.quantized.parameters import (
    chosen_quantization,
    dnnlowp_steps,
    output_of,
    quantization_of,
    real_type,
)
from c2conv.ops.types import TensorType, check_dtype

CONVOLUTIONS = ("Conv", "ConvRelu", "ConvTranspose")
FULLY_CONNECTED = ("FC", "FCRelu")
_BIAS_SCALE_TOLERANCE = 1e-4


@dataclass(frozen=True)
class Steps:
    """The weights' scales and zero points: scalars, or one for each filter."""

    scales: Array
    zero_points: Array

    @staticmethod
    def of(quantization: Quantization) -> Steps:
        return Steps(
            np.array(quantization.scale, FLOAT32), np.array(quantization.zero_point, UINT8)
        )

    def of_sums(self, x: Quantization) -> Array:
        """The scales of the integer sums, and so of the bias, whatever scale that states."""
        return np.asarray(np.float32(x.scale) * self.scales)


def quantized_weights(op: Op, w: Array) -> tuple[Array, Steps]:
    """Float weights as DNNLOWP rounds them: over the range of all, or of each group."""
    if not np.isfinite(w).all():
        raise InvalidError("its weights are not all finite")
    count = conv.groups(op) if _is_groupwise(op) else 1
    groups, is_symmetric = w.reshape(count, -1), op.get_bool("preserve_weight_sparsity")
    ranges = zip(groups.min(1, initial=0).tolist(), groups.max(1, initial=0).tolist())
    chosen = [chosen_quantization(low, high, is_symmetric) for low, high in ranges]
    scales = np.array([each.scale for each in chosen], FLOAT32)
    zero_points = np.array([each.zero_point for each in chosen])
    signed = dnnlowp_steps(groups, scales[:, None], zero_points[:, None] - 128)
    values = (signed + 128).clip(0, 255).astype(UINT8).reshape(w.shape)
    if count == 1:
        return values, Steps.of(chosen[0])
    width = len(w) // count
    return values, Steps(scales.repeat(width), zero_points.astype(UINT8).repeat(width))


def quantized_bias(bias: Array, scales: Array) -> Array:
    steps = dnnlowp_steps(bias, scales, 0).astype(np.float64)
    return steps.clip(-(2**31), 2**31 - 1).astype(INT32)


def _is_groupwise(op: Op) -> bool:
    return float_type(op) == "Conv" and op.get_bool("quantize_groupwise")


def _check_mobile(op: Op, x: Quantization, w: TensorType, bias: TensorType | None) -> None:
    if bias is None:
        raise InvalidError("it needs a bias")
    quantization_of(op, bias, "the bias", INT32)
    scale = Steps.of(quantization_of(op, w, "the weights")).of_sums(x)
    if not 2**-32 <= scale / np.float32(output_of(op).quantization.scale) < 1:
        raise InvalidError(
            f"'Y_scale' must be 1 to 2**32 times the product of its inputs' scales, {scale:g}"
        )
    if float_type(op) != "FC":
        require_nhwc(op)
    elif (op.get_int("axis", 1), op.get_int("axis_w", 1)) != (1, 1):
        raise UnsupportedError("its engine ignores 'axis' and 'axis_w'; DNNLOWP takes them")
    if float_type(op) == "ConvTranspose" and conv.groups(op) > 1:
        raise UnsupportedError("Caffe2's Int8ConvTranspose has no groups")


def _check_dnnlowp(op: Op, x: Quantization, w: TensorType, bias: TensorType | None) -> None:
    check_dtype(w, (UINT8,) if w.quantization else (FLOAT32,), "the weights")
    if w.quantization is None and op.get_str("weight_quantization_kind", "min_max") != "min_max":
        raise UnsupportedError("only weight_quantization_kind=min_max is supported")
    if w.quantization and _is_groupwise(op) and conv.groups(op) > 1:
        raise UnsupportedError("quantize_groupwise=1 needs float weights")
    if output_of(op).is_dequantized:
        if float_type(op) != "FC":
            raise InvalidError("it does not take 'dequantize_output'")
        if bias is not None and bias.quantization:
            raise UnsupportedError("dequantize_output=1 needs a float bias")
    if bias is None:
        return
    check_dtype(bias, (INT32,) if bias.quantization else (FLOAT32,), "the bias")
    if bias.quantization and w.quantization:
        scale = x.scale * w.quantization.scale
        is_off = abs(bias.quantization.scale - scale) > _BIAS_SCALE_TOLERANCE
        if is_off or bias.quantization.zero_point:
            raise InvalidError(f"the bias must have the scale {scale:g} and the zero point 0")


@int8_shape_rule(
    *CONVOLUTIONS,
    *FULLY_CONNECTED,
    demands=twin_demands,
    data={0},
    weights={1, 2},
    ignores=("no_bias", "quantize_groupwise"),
)
def layer(op: Op, x: TensorType, w: TensorType, bias: TensorType | None = None) -> TensorType:
    check = _check_dnnlowp if is_dnnlowp(op) else _check_mobile
    check(op, quantization_of(op, x), w, bias)
    parameters = [tensor.like(dtype=FLOAT32) for tensor in (w, bias) if tensor]
    if bias is None and float_type(op) == "FC":
        raise InvalidError("it needs a bias")
    (y,) = twin_results(op.decoded(float_twin), real_type(op, x), *parameters)
    return output_of(op).type(y.shape)


def filter_count(op: Op, shape: tuple[int, ...]) -> int:
    """How many output channels weights of this shape give."""
    if float_type(op) == "FC":
        return math.prod(shape[: linear.flatten_axis(op, "axis_w", len(shape))])
    return shape[-1 if float_type(op) == "ConvTranspose" else 0]
