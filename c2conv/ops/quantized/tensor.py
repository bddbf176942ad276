"""Shape rules for the Int8 operators that only move elements, such as Int8Reshape."""

from __future__ import annotations

from collections.abc import Sequence

from c2conv.errors import InvalidError, UnsupportedError
from c2conv.netdef.blobs import FLOAT32
from c2conv.netdef.build import make_op
from c2conv.netdef.net import Op
from c2conv.ops.core import rows
from c2conv.ops.core.int8_engines import (
    float_twin,
    int8_shape_rule,
    is_dnnlowp,
    name_of,
    twin_results,
)
from c2conv.ops.core.layout import is_nhwc
from c2conv.ops.core.quantization import (
    Output,
    check_all_quantized_or_none,
    kept_output,
    output_of,
    quantization_of,
    real_type,
)
from c2conv.ops.core.registry import SHAPE_RULES, Inputs
from c2conv.ops.core.rows import RowInputs
from c2conv.ops.core.types import Demand, TensorType

MOVES = ("Flatten", "Reshape", "Transpose", "Slice", "ChannelShuffle", "ResizeNearest")
_MOST_AXES = 64


def require_nhwc(op: Op) -> None:
    if not is_dnnlowp(op) and not is_nhwc(op):
        raise InvalidError("it needs order=NHWC")


def _slice_of_one_axis(op: Op) -> Op:
    if not 0 <= (axis := op.get_int("dim")) < _MOST_AXES:
        raise InvalidError(f"argument 'dim' must be an axis of its input, not {axis}")
    starts, ends = [0] * axis + [op.get_int("start_idx")], [-1] * axis + [op.get_int("end_idx")]
    return Op(make_op("Slice", op.inputs, op.outputs, starts=starts, ends=ends), op.index)


def moving_twin(op: Op) -> Op:
    name = name_of(op)
    if name == "ChannelShuffle":
        require_nhwc(op)
    if name == "ResizeNearest":
        if op.has("output_size"):
            raise UnsupportedError("versions of Caffe2 disagree on the argument 'output_size'")
        return op.recast(name, order=b"NHWC")
    if name == "Slice" and all(op.has(each) for each in ("dim", "start_idx", "end_idx")):
        return _slice_of_one_axis(op)
    if name == "Concat" and not is_dnnlowp(op):
        by_order = (3 if is_nhwc(op) else 1) if op.has("order") else 0
        return op.recast(name, axis=op.get_int("axis", by_order), add_axis=0)
    return float_twin(op)


def _demands(op: Op, result: Demand, inputs: Inputs) -> Sequence[Demand | None]:
    twin = op.decoded(moving_twin)
    demands = SHAPE_RULES.require(twin).demands
    return demands(twin, Demand(FLOAT32, result.shape), inputs) if demands else ()


def _keeps_rows(op: Op, inputs: RowInputs) -> bool:
    return name_of(op) in ("ChannelShuffle", "ResizeNearest") and rows.per_image(op, inputs)


@int8_shape_rule(*MOVES, demands=_demands, ignores=("kernel",), keeps_rows=_keeps_rows)
def move(op: Op, x: TensorType, *settings: TensorType) -> list[TensorType | None]:
    output = kept_output(op, quantization_of(op, x))
    y, *others = twin_results(op.decoded(moving_twin), real_type(op, x), *settings)
    return [y and output.type(y.shape), *others]


def concat_output(op: Op, first: TensorType | None) -> Output:
    """The default engine copies bytes, even those of an input with another scale."""
    return output_of(op) if is_dnnlowp(op) else kept_output(op, quantization_of(op, first))


@int8_shape_rule("Concat", demands=_demands)
def concat(op: Op, first: TensorType, *others: TensorType) -> list[TensorType | None]:
    parts = [real_type(op, tensor) for tensor in (first, *others)]
    check_all_quantized_or_none(first, *others)
    y, sizes = twin_results(op.decoded(moving_twin), *parts)
    return [concat_output(op, first).type(y.shape), sizes if is_dnnlowp(op) else None]
