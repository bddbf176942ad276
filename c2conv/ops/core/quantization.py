"""Scales and zero points: those that an operator is given, and those that DNNLOWP chooses."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace

import numpy as np

from c2conv.errors import InvalidError, UnsupportedError
from c2conv.netdef.blobs import FLOAT32, PER_BATCH, UINT8, Array, DType, Packing, Quantization
from c2conv.netdef.net import Op
from c2conv.ops.core.dims import Shape
from c2conv.ops.core.int8_engines import float_type, has_fused_relu, is_dnnlowp, name_of, storage_of
from c2conv.ops.core.types import TensorType, check_dtype

SMALLEST_CHOSEN_SCALE = float(np.float32(6.1e-5))
SCALE_OF_ZEROS = float(np.float32(0.1))
_LARGEST_FLOAT = float(np.finfo(np.float32).max)
# DNNLOWP's operators that quantize a float input themselves, by its range.
_TAKE_FLOATS = ("FC", "Add", "Sum", "Mul", "Concat", "AveragePool", "MaxPool", "SpatialBN")
_DNNLOWP_DEFAULTS = {
    "eltwise_quantization_precision": 16,
    "requantization_multiplier_precision": 32,
    "force_scale_power_of_two": 0,
}
# The inputs that DNNLOWP's tables for these functions are laid out for.
TABLE_INPUTS = {
    "Tanh": Quantization(float(np.float32(3 / 127)), 128),
    "Sigmoid": Quantization(float(np.float32(6 / 127)), 128),
}


@dataclass(frozen=True)
class Output:
    """How an operator rounds its result."""

    quantization: Quantization
    least: int = 0
    """The smallest integer that it gives: the zero point, after a fused Relu."""
    is_dequantized: bool = False
    """Whether it then turns the integers back into floats."""
    dtype: DType = UINT8
    top: int = 255
    """The largest integer that it gives."""
    is_symmetric: bool = False
    """Whether a scale that is chosen for each batch puts 0 at the middle integer."""
    feeds_relu: bool = False
    """Whether such a scale leaves out the negative values."""

    @property
    def is_per_batch(self) -> bool:
        return self.quantization == PER_BATCH

    def type(self, shape: Shape) -> TensorType:
        if self.is_dequantized:
            return TensorType(FLOAT32, shape)
        return TensorType(self.dtype, shape, self.quantization)

    def choice(self, low: float, high: float) -> Quantization:
        """Choose the scale and zero point for a batch whose values have this range."""
        low = 0.0 if self.feeds_relu else low
        return chosen_quantization(low, high, self.is_symmetric, self.top)


def given_quantization(op: Op) -> Quantization:
    scale, zero_point = op.get_float("Y_scale", 1.0), op.get_int("Y_zero_point", 0)
    if not 0 < scale < math.inf:
        raise InvalidError(f"argument 'Y_scale' must be positive, not {scale}")
    if not 0 <= zero_point <= (top := np.iinfo(storage_of(op)).max):
        raise InvalidError(f"argument 'Y_zero_point' must be 0 to {top}, not {zero_point}")
    return Quantization(scale, zero_point)


def largest_integer(op: Op, kind: str) -> int:
    """Return the largest quantized "activation" or "weight". Even DNNLOWP_16 defaults to 8 bits."""
    bits, most = op.get_int(f"{kind}_precision", 8), 8 * storage_of(op).itemsize
    if not 2 <= bits <= most:
        raise InvalidError(f"argument '{kind}_precision' must be 2 to {most}, not {bits}")
    if kind == "activation" and bits < most == 8:  # only some of Caffe2's loops keep to it
        raise UnsupportedError("only activation_precision=8 is supported in the 8-bit engines")
    return 2**bits - 1


def check_dnnlowp_settings(op: Op) -> None:
    for name, default in _DNNLOWP_DEFAULTS.items():
        if op.get_int(name, default) != default:
            raise UnsupportedError(f"only {name}={default} is supported")
    largest_integer(op, "activation")


def _rounded_input(op: Op) -> Output:
    check_dnnlowp_settings(op)
    return Output(
        PER_BATCH,
        dtype=storage_of(op),
        top=largest_integer(op, "activation"),
        is_symmetric=op.get_bool("preserve_activation_sparsity"),
    )


def input_rounding(op: Op) -> Output:
    """Return the rounding with which a DNNLOWP operator quantizes a float input."""
    return op.decoded(_rounded_input)


def _rounded_output(op: Op) -> Output:
    if not is_dnnlowp(op):
        quantization = given_quantization(op)
        return Output(quantization, quantization.zero_point if has_fused_relu(op) else 0)
    is_quantize, follower = name_of(op) == "Quantize", op.get_str("followed_by", "")
    relus = (follower == "Relu") + has_fused_relu(op)
    output = replace(
        input_rounding(op),
        is_dequantized=op.get_bool("dequantize_output") and not is_quantize,
        feeds_relu=bool(relus) and not is_quantize,
    )
    quantization = TABLE_INPUTS.get(follower, given_quantization(op))
    if not (op.has("Y_scale") or follower in TABLE_INPUTS):
        return output
    # DNNLOWP spends all its steps on what a Relu keeps, whatever the arguments say.
    for _ in range(relus):
        high = np.float32(quantization.scale) * np.float32(output.top - quantization.zero_point)
        quantization = output.choice(0.0, float(high))
    return replace(output, quantization=quantization)


def output_of(op: Op) -> Output:
    """Return the rounding of an operator that computes new values, as Int8Conv does."""
    return op.decoded(_rounded_output)


def kept_output(op: Op, quantization: Quantization) -> Output:
    """Return the rounding of an operator that only moves or selects its input's integers."""
    if op.decoded(given_quantization) != quantization and not is_dnnlowp(op):
        raise InvalidError(
            "'Y_scale' and 'Y_zero_point' must be those of its input, "
            f"{quantization.scale:g} and {quantization.zero_point}"
        )
    least, dtype = quantization.zero_point if has_fused_relu(op) else 0, storage_of(op)
    return Output(quantization, least, dtype=dtype, top=256**dtype.itemsize - 1)


def quantization_of(
    op: Op, tensor: TensorType | None, what: str = "its input", dtype: DType | None = None
) -> Quantization:
    """Return an input's scale and zero point. DNNLOWP chooses a float input's for each batch."""
    if tensor is not None and tensor.quantization is not None:
        if isinstance(tensor.quantization, Packing):
            raise InvalidError(f"{what} cannot be packed: only a DNNLOWP layer's weights can")
        if tensor.quantization == PER_BATCH and not (is_dnnlowp(op) or name_of(op) == "Dequantize"):
            raise UnsupportedError(f"the scale of {what} is chosen for each batch")
        check_dtype(tensor, (dtype or storage_of(op),), what)
        return tensor.quantization
    takes_floats = is_dnnlowp(op) and float_type(op) in _TAKE_FLOATS
    if takes_floats and tensor is not None and tensor.dtype == FLOAT32:
        return PER_BATCH
    raise InvalidError(f"{what} must be a quantized tensor, as Int8Quantize gives")


def check_all_quantized_or_none(*tensors: TensorType) -> None:
    if len({tensor.quantization is None for tensor in tensors}) > 1:
        raise InvalidError("its inputs must be all quantized, or all floats")


def real_type(op: Op, tensor: TensorType) -> TensorType:
    """Return the float type that a quantized input stands for."""
    quantization_of(op, tensor)
    return tensor.like(dtype=FLOAT32)


def chosen_quantization(
    low: float, high: float, is_symmetric: bool = False, top: int = 255
) -> Quantization:
    """Choose the quantization in which 0 to `top` cover a range and 0, as DNNLOWP does."""
    if not math.isfinite(high - low):
        raise InvalidError("DNNLOWP cannot choose a scale for values that are not all finite")
    is_centred, middle = is_symmetric and low < 0 < high, top // 2 + 1
    if is_centred:
        below, above = np.float32(-middle), np.float32(middle - 1)
        step = max(np.float32(low) / below, np.float32(high) / above)
        low, high = float(below * step), float(above * step)
    low, high = min(low, 0.0), max(high, 0.0)
    scale = float(np.float32((high - low) / top))
    if scale * _LARGEST_FLOAT < 1:
        scale = SCALE_OF_ZEROS
    zero_point = middle if is_centred else min(round(-low / scale), top)
    return Quantization(max(scale, SMALLEST_CHOSEN_SCALE), zero_point)


def dnnlowp_steps(values: Array, scale: Array | float, zero_point: Array | int) -> Array:
    """Quantize without clipping. Like DNNLOWP, this rounds after one fused multiply-add."""
    reciprocal = np.float32(1) / np.asarray(scale, np.float32)
    return np.rint((values.astype(np.float64) * reciprocal + zero_point).astype(np.float32))
