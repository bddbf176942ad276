"""Shape rules for the operators that draw indices by weight, or drop ids at random."""

from __future__ import annotations

from c2conv.errors import InvalidError
from c2conv.netdef.blobs import FLOAT32, INT32, INT64
from c2conv.netdef.net import Op
from c2conv.ops.core import dims
from c2conv.ops.core.registry import fixed_demands, shape_rule
from c2conv.ops.core.types import Demand, Tensor, TensorType, check_dtype, check_tensor

ID_DROPOUTS = ("SparseDropoutWithReplacement", "SparseItemwiseDropoutWithReplacement")
_MATRIX = Demand(FLOAT32, ("N", None))


@shape_rule("WeightedSample", demands=fixed_demands(_MATRIX, _MATRIX))
def weighted_sample(op: Op, weights: Tensor, values: Tensor | None = None) -> list[TensorType]:
    dims.same(len(op.inputs), len(op.outputs), "the numbers of inputs and outputs")
    check_tensor(weights, (FLOAT32,), 2, "the weights")
    if values is not None:
        check_dtype(values, (FLOAT32,), "the values")
        dims.same_shape(weights.shape, values.shape)
    shape = (0,) if 0 in weights.shape else (weights.shape[0], 1)
    return [TensorType(INT32, shape), TensorType(FLOAT32, shape)]


@shape_rule("WeightedMultiSampling", demands=fixed_demands(Demand(FLOAT32, (None,))))
def multi_sampling(op: Op, cumulative: Tensor, like: Tensor | None = None) -> TensorType:
    check_tensor(cumulative, (FLOAT32,), 1, "the cumulative weights")
    if like is not None and op.has("num_samples"):
        raise InvalidError("it takes either a second input or the argument 'num_samples'")
    if (count := op.get_int("num_samples", 0)) < 0:
        raise InvalidError(f"argument 'num_samples' must not be negative, but is {count}")
    shape = (count,) if like is None else like.shape
    return TensorType(INT32, (0,) if cumulative.shape[0] == 0 else shape)


@shape_rule(*ID_DROPOUTS, demands=fixed_demands(Demand(INT64, (None,)), Demand(INT32, ("N",))))
def drop_ids(op: Op, ids: Tensor, lengths: Tensor) -> list[TensorType]:
    check_tensor(ids, (INT64,), 1, "the ids")
    check_tensor(lengths, (INT32, INT64), 1, "the lengths")
    if not 0 <= (ratio := op.get_float("ratio", 0)) <= 1:
        raise InvalidError(f"argument 'ratio' must be 0 to 1, not {ratio:g}")
    count = ids.shape[0] if "Itemwise" in op.type else None
    return [TensorType(INT64, (count,)), TensorType(INT32, lengths.shape)]
