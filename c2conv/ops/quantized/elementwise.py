"""Shape rules for Int8 sums, products, activations, Softmax and SpatialBN."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from c2conv.errors import InvalidError, UnsupportedError
from c2conv.netdef.blobs import FLOAT32, UINT8, Array, Quantization
from c2conv.netdef.net import Op
from c2conv.ops.core import dims, rows
from c2conv.ops.core.int8_engines import (
    float_twin,
    float_type,
    int8_shape_rule,
    is_dnnlowp,
    name_of,
    twin_results,
)
from c2conv.ops.core.quantization import (
    TABLE_INPUTS,
    Output,
    check_all_quantized_or_none,
    check_dnnlowp_settings,
    chosen_quantization,
    given_quantization,
    kept_output,
    output_of,
    quantization_of,
    real_type,
)
from c2conv.ops.core.registry import SHAPE_RULES, Inputs
from c2conv.ops.core.types import Demand, Tensor, TensorType, check_rank
from c2conv.ops.math import elementwise

SUMS = ("Add", "AddRelu", "Sum", "SumRelu")
BATCH_NORMS = ("SpatialBN", "SpatialBNRelu")
COMMON_TOP = 2**16 - 1
PROBABILITIES = Quantization(1 / 256, 0)
_TABLE_OUTPUTS = {
    "Tanh": Quantization(float(np.float32(1 / 127)), 128),
    "Sigmoid": Quantization(float(np.float32(0.5 / 127)), 0),
}


def shaped_like_result(op: Op, result: Demand, inputs: Inputs) -> Sequence[Demand]:
    count = 1 if op.has("broadcast") else len(inputs)
    return [Demand(shape=result.shape)] * count


def twin_demands(op: Op, result: Demand, inputs: Inputs) -> Sequence[Demand | None]:
    """Demand what the float operator does. That reaches a net's input through a Quantize."""
    twin = op.decoded(float_twin)
    demands = SHAPE_RULES.require(twin).demands
    return demands(twin, result, inputs) if demands else ()


def broadcasts(op: Op) -> bool:
    return is_dnnlowp(op) and float_type(op) in ("Add", "Mul") and op.get_bool("broadcast")


def adds_in_floats(op: Op, terms: Sequence[Tensor]) -> bool:
    """DNNLOWP adds two tensors of bytes as floats, and all else on a common scale of 16 bits."""
    if len(terms) != 2 or any(term.dtype != UINT8 for term in terms):
        return False
    return not broadcasts(op) or dims.product(terms[0].shape) == dims.product(terms[1].shape)


def common_top(op: Op, term: Tensor) -> int:
    """Return the largest integer of a term on the common scale.

    Caffe2's Sum takes a float term's integers for signed ones, and so clips the upper half.
    """
    return COMMON_TOP // 2 if float_type(op) == "Sum" and term.dtype == FLOAT32 else COMMON_TOP


def common_quantization(op: Op, terms: Sequence[Quantization]) -> Quantization:
    """Choose the 16-bit scale that covers all that the terms' integers can stand for."""
    output = output_of(op)
    ends = [
        float(np.float32(term.scale) * np.float32(end - term.zero_point))
        for term in terms
        for end in (0, output.top)
    ]
    return chosen_quantization(min(ends), max(ends), output.is_symmetric, COMMON_TOP)


@int8_shape_rule("Add", "Sum", "SumRelu", demands=shaped_like_result, keeps_rows=rows.row_with_row)
@int8_shape_rule("AddRelu", "Mul", demands=shaped_like_result)
def add_or_mul(op: Op, first: TensorType, *others: TensorType) -> TensorType:
    if len(others) != 1 and not (is_dnnlowp(op) and float_type(op) == "Sum"):
        raise InvalidError(f"it takes 2 inputs, not {1 + len(others)}")
    terms = [real_type(op, tensor) for tensor in (first, *others)]
    if float_type(op) == "Sum":
        check_all_quantized_or_none(first, *others)
    scale = np.float32(output_of(op).quantization.scale)
    for term in () if is_dnnlowp(op) else (first, *others):
        if not 2**-14 <= np.float32(quantization_of(op, term).scale) / scale < 2**8:
            raise InvalidError("its inputs' scales must be 2**-14 to 2**8 times 'Y_scale'")
    if broadcasts(op):
        return output_of(op).type(elementwise.align(op, first.shape, others[0].shape)[0])
    return output_of(op).type(elementwise.common_shape(*terms))


@int8_shape_rule(
    "Relu", demands=shaped_like_result, ignores=("dequantize_output",), keeps_rows=rows.per_element
)
def relu(op: Op, x: TensorType) -> TensorType:
    return kept_output(op, quantization_of(op, x)).type(x.shape)


def leaky_slope(op: Op) -> float:
    alpha = op.get_float("alpha", 0.01)
    if not 0 < alpha < 1:
        raise InvalidError(f"argument 'alpha' must be between 0 and 1, not {alpha:g}")
    return alpha


@int8_shape_rule("LeakyRelu", demands=shaped_like_result, keeps_rows=rows.per_element)
def leaky_relu(op: Op, x: TensorType) -> TensorType:
    quantization_of(op, x)
    leaky_slope(op)
    return output_of(op).type(x.shape)


def dnnlowp_table(op: Op) -> Array:
    """Tabulate DNNLOWP's Tanh or Sigmoid for each byte, as tanh averaged over a step's two ends."""
    step, steps = TABLE_INPUTS["Tanh"].scale, np.arange(-128, 128)
    mean = (np.tanh((steps - 0.5) * step) + np.tanh((steps + 0.5) * step)) / 2
    levels = np.where(abs(steps) < 127, np.rint(mean * 127), np.sign(steps) * 127)
    return (levels + (128 if name_of(op) == "Tanh" else 127)).astype(np.uint8)


@int8_shape_rule("Sigmoid", "Tanh", demands=shaped_like_result, keeps_rows=rows.per_element)
@int8_shape_rule("Softmax", keeps_rows=rows.before_axis, demands=shaped_like_result)
def sigmoid_like(op: Op, x: TensorType) -> TensorType:
    quantization_of(op, x)
    given = given_quantization(op)
    if is_dnnlowp(op):
        check_dnnlowp_settings(op)
        return Output(_TABLE_OUTPUTS[name_of(op)]).type(x.shape)
    if name_of(op) == "Softmax":
        check_rank(x, 1, None)
    if given != PROBABILITIES:
        raise InvalidError("'Y_scale' must be 1/256, and 'Y_zero_point' 0")
    return Output(given).type(x.shape)


@int8_shape_rule(*BATCH_NORMS, demands=twin_demands, weights=range(1, 5), ignores=("momentum",))
def batch_norm(
    op: Op, x: TensorType, scale: TensorType, bias: TensorType, mean: TensorType, var: TensorType
) -> TensorType:
    if not op.get_bool("is_test"):
        raise UnsupportedError("only is_test=1 is supported")
    y = twin_results(op.decoded(float_twin), real_type(op, x), scale, bias, mean, var)[0]
    return output_of(op).type(y.shape)
