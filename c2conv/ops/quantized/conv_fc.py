"""Shape rules for Int8Conv, Int8FC and the operators that pack their weights."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import cast

import numpy as np

from c2conv.errors import InvalidError, UnsupportedError
from c2conv.netdef.blobs import (
    FLOAT32,
    INT32,
    PER_BATCH,
    UINT8,
    Array,
    DType,
    Packing,
    Quantization,
    Quantized,
    stored,
)
from c2conv.netdef.net import Op
from c2conv.netdef.registry import engine_of
from c2conv.ops.core import dims, rows
from c2conv.ops.core.dims import Shape
from c2conv.ops.core.int8_engines import (
    float_twin,
    float_type,
    int8_shape_rule,
    is_dnnlowp,
    storage_of,
    twin_results,
)
from c2conv.ops.core.layout import is_nhwc
from c2conv.ops.core.quantization import (
    check_dnnlowp_settings,
    chosen_quantization,
    dnnlowp_steps,
    largest_integer,
    output_of,
    quantization_of,
    real_type,
)
from c2conv.ops.core.rows import RowInputs
from c2conv.ops.core.types import TensorType, check_dtype
from c2conv.ops.math import matmul
from c2conv.ops.nn import conv
from c2conv.ops.quantized.elementwise import twin_demands
from c2conv.ops.quantized.tensor import require_nhwc

PLAIN_CONVOLUTIONS = ("Conv", "ConvRelu")
CONVOLUTIONS = (*PLAIN_CONVOLUTIONS, "ConvTranspose")
FULLY_CONNECTED = ("FC", "FCRelu")
PACKERS = ("ConvPackWeight", "FCPackWeight")
# They choose a layout for Caffe2's kernels, and change no number.
_HOW_TO_PACK = (
    *(name + end for name in ("kernel", "stride", "dilation") for end in ("", "s", "_h", "_w")),
    *("pad", "pads", "pad_t", "pad_l", "pad_b", "pad_r", "legacy_pad", "group", "in_scale"),
    "save_unpacked_weights",
)
_BIAS_SCALE_TOLERANCE = 1e-4


@dataclass(frozen=True)
class Steps:
    """The weights' scales and zero points: scalars, or one for each filter."""

    scales: Array
    zero_points: Array

    @staticmethod
    def of(quantization: Quantization, filters: int = 1, dtype: DType = UINT8) -> Steps:
        parts = _parts_of(quantization)
        scales = np.array([part.scale for part in parts], FLOAT32)
        zero_points = np.array([part.zero_point for part in parts], dtype)
        if len(parts) == 1:
            return Steps(scales.reshape(()), zero_points.reshape(()))
        return Steps(*(each.repeat(filters // len(parts)) for each in (scales, zero_points)))

    def of_sums(self, x: Quantization) -> Array:
        """Return the scales of the integer sums. The bias has them too, whatever it states."""
        return np.asarray(np.float32(x.scale) * self.scales)


def _parts_of(quantization: Quantization) -> tuple[Quantization, ...]:
    return quantization.parts if isinstance(quantization, Packing) else (quantization,)


def _part_count(op: Op, shape: Shape) -> int:
    """Return the number of groups of filters for which DNNLOWP chooses separate scales."""
    if float_type(op) == "FC":
        is_channelwise = op.get_bool("quantize_channelwise") or "ROWWISE" in engine_of(op)
        if is_channelwise and "ACC16" in engine_of(op):
            raise UnsupportedError("DNNLOWP_ACC16 gives wrong results with quantize_channelwise=1")
        return filter_count(op, shape) if is_channelwise else 1
    return conv.groups(op) if op.get_bool("quantize_groupwise") else 1


def integer_weights(op: Op, w: Array | Quantized) -> Quantized:
    """DNNLOWP rounds float weights over the range of all, of each group or of each filter."""
    if isinstance(w, Quantized):
        return w
    if not np.isfinite(w).all():
        raise InvalidError("its weights are not all finite")
    runs = w.reshape(_part_count(op, w.shape), -1)
    is_symmetric, top = op.get_bool("preserve_weight_sparsity"), largest_integer(op, "weight")
    ranges = zip(runs.min(1, initial=0).tolist(), runs.max(1, initial=0).tolist())
    parts = tuple(chosen_quantization(low, high, is_symmetric, top) for low, high in ranges)
    scales = np.array([part.scale for part in parts], FLOAT32)
    zero_points = np.array([part.zero_point for part in parts])
    middle = top // 2 + 1  # Caffe2 rounds to signed integers, which decides some ties
    signed = dnnlowp_steps(runs, scales[:, None], zero_points[:, None] - middle)
    values = (signed + middle).clip(0, top).astype(storage_of(op)).reshape(w.shape)
    return Quantized(values, Packing(parts[0].scale, parts[0].zero_point, parts, None))


def packed_bias(quantization: Quantization | None) -> Array | None:
    bias = quantization.bias if isinstance(quantization, Packing) else None
    return None if bias is None else np.array(bias, INT32)


def integer_bias(bias: Array | Quantized, scales: Array) -> Array:
    if isinstance(bias, Quantized):
        return bias.values
    steps = dnnlowp_steps(bias, scales, 0).astype(np.float64)
    return steps.clip(-(2**31), 2**31 - 1).astype(INT32)


def packed(op: Op, w: Array | Quantized, bias: Array | Quantized | None = None) -> Quantized:
    """Compute the output of Int8ConvPackWeight or Int8FCPackWeight."""
    rowwise = {"quantize_channelwise": 1} if "ROWWISE" in engine_of(op) else {}
    twin = op.recast(op.type.removesuffix("PackWeight"), **rowwise)
    check_dnnlowp_settings(op)
    _check_weights(twin, cast(TensorType, TensorType.of(w)))
    w, offsets = integer_weights(twin, w), None
    if bias is not None:
        count, x = filter_count(twin, w.values.shape), Quantization(op.get_float("in_scale"), 0)
        _check_bias(x, w.quantization, cast(TensorType, TensorType.of(bias)))
        if stored(bias).shape != (count,) or not 0 < x.scale < math.inf:
            raise InvalidError(f"it needs {count} biases, and a positive 'in_scale'")
        offsets = tuple(integer_bias(bias, Steps.of(w.quantization, count).of_sums(x)).tolist())
    steps = w.quantization
    return Quantized(w.values, Packing(steps.scale, steps.zero_point, _parts_of(steps), offsets))


@int8_shape_rule(*PACKERS, weights={0, 1}, ignores=_HOW_TO_PACK)
def pack(op: Op, w: TensorType, bias: TensorType | None = None) -> TensorType | None:
    given = [tensor for tensor in (w, bias) if tensor]
    blobs = [tensor.holding(tensor.const) for tensor in given if tensor.const is not None]
    return TensorType.of(packed(op, *blobs)) if len(blobs) == len(given) else None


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


def _check_weights(op: Op, w: TensorType) -> None:
    check_dtype(w, (storage_of(op),) if w.quantization else (FLOAT32,), "the weights")
    if w.quantization is None:
        if op.get_str("weight_quantization_kind", "min_max") != "min_max":
            raise UnsupportedError("only weight_quantization_kind=min_max is supported")
    elif (has := len(_parts_of(w.quantization))) != (needs := _part_count(op, w.shape)):
        raise UnsupportedError(
            f"its weights have {has} scales, and 'quantize_groupwise' or 'quantize_channelwise' "
            f"asks for {needs}; give it float weights, or pack them with the same arguments"
        )


def _check_bias(x: Quantization, w: Quantization | None, bias: TensorType) -> None:
    check_dtype(bias, (INT32,) if bias.quantization else (FLOAT32,), "the bias")
    if bias.quantization and w and PER_BATCH not in (x, w):
        scale = x.scale * w.scale
        is_off = abs(bias.quantization.scale - scale) > _BIAS_SCALE_TOLERANCE
        if is_off or bias.quantization.zero_point:
            raise InvalidError(f"the bias must have the scale {scale:g} and the zero point 0")


def _check_dnnlowp(op: Op, x: TensorType, w: TensorType, bias: TensorType | None) -> None:
    given, output = quantization_of(op, x), output_of(op)
    _check_weights(op, w)
    if float_type(op) == "FC":
        stated = Quantization(op.get_float("X_scale", -1), op.get_int("X_zero_point", 0))
        if stated.scale > 0 and stated != given:
            raise UnsupportedError(
                "versions of Caffe2 disagree on whether 'X_scale' and 'X_zero_point' override "
                "those of its input; quantize the input with them, or leave them out"
            )
    is_packed = packed_bias(w.quantization) is not None
    has_integer_bias = is_packed or (bias is not None and bias.quantization)
    if output.is_dequantized:
        if float_type(op) != "FC":
            raise InvalidError("it does not take 'dequantize_output'")
        if has_integer_bias:
            raise UnsupportedError("dequantize_output=1 needs a float bias")
    elif output.is_per_batch:
        # Caffe2 finds the range by running the float operator, which cannot read these.
        if has_integer_bias or isinstance(w.quantization, Packing):
            raise InvalidError("with packed weights or a quantized bias, it needs a 'Y_scale'")
        if takes_range_from_sums(op) and _part_count(op, w.shape) > 1:
            raise UnsupportedError("with quantize_groupwise=1, DNNLOWP_16 needs a 'Y_scale'")
    if bias is not None and not is_packed:
        # An empty batch has no range, so its scale says nothing about the bias.
        _check_bias(PER_BATCH if x.size == 0 else given, w.quantization, bias)


def takes_range_from_sums(op: Op) -> bool:
    """Whether a scale for each batch covers the integer sums, and not the float layer's result."""
    return storage_of(op) != UINT8 and float_type(op) == "Conv" and is_nhwc(op)


def _keeps_rows(op: Op, inputs: RowInputs) -> bool:
    rule = rows.before_axis if float_type(op) == "FC" else rows.per_image
    return rule(op, inputs)


@int8_shape_rule(
    *CONVOLUTIONS,
    *FULLY_CONNECTED,
    demands=twin_demands,
    data={0},
    weights={1, 2},
    ignores=("no_bias", "quantize_groupwise"),
    keeps_rows=_keeps_rows,
)
def layer(op: Op, x: TensorType, w: TensorType, bias: TensorType | None = None) -> TensorType:
    if is_dnnlowp(op):
        _check_dnnlowp(op, x, w, bias)
    else:
        _check_mobile(op, quantization_of(op, x), w, bias)
    parameters = [tensor.like(dtype=FLOAT32) for tensor in (w, bias) if tensor]
    if bias is None and float_type(op) == "FC":
        raise InvalidError("it needs a bias")
    (y,) = twin_results(op.decoded(float_twin), real_type(op, x), *parameters)
    return output_of(op).type(y.shape)


def filter_count(op: Op, shape: Shape) -> int:
    """Return the number of output channels that weights of this shape give."""
    if float_type(op) == "FC":
        count = dims.product(shape[: matmul.flatten_axis(op, "axis_w", len(shape))])
    else:
        count = shape[-1 if float_type(op) == "ConvTranspose" else 0]
    if not isinstance(count, int):
        raise UnsupportedError("the number of its filters must be known")
    return count
