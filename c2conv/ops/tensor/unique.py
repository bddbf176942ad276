"""Shape rules for Unique, Find, FindDuplicateElements and IsMemberOf."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from c2conv.netdef.blobs import BOOL, INDICES, INT32, INT64, STRING, Array, DType
from c2conv.netdef.net import Op
from c2conv.ops.core.registry import Inputs, fixed_demands, shape_rule
from c2conv.ops.core.types import (
    Demand,
    Tensor,
    TensorType,
    check_dtype,
    check_rank,
    check_same_dtype,
    check_tensor,
)
from c2conv.ops.sparse.lengths import IDS
from c2conv.ops.tensor.fill import data_type_argument


def _id_demands(op: Op, result: Demand, inputs: Inputs) -> Sequence[Demand]:
    dtype = next((x.dtype for x in inputs if x), result.dtype or INT64)
    return [Demand(dtype, (None,))] * len(inputs)


@shape_rule("Find", demands=_id_demands)
def find(op: Op, index: Tensor, queries: Tensor) -> TensorType:
    check_dtype(index, INDICES)
    check_same_dtype(index, queries)
    return TensorType(queries.dtype, queries.shape)


@shape_rule("Unique", demands=_id_demands)
def unique(op: Op, x: Tensor) -> tuple[TensorType, TensorType]:
    check_tensor(x, INDICES, 1)
    count = x.shape[0] if x.shape in [(0,), (1,)] else None  # one value cannot repeat
    return TensorType(x.dtype, (count,)), TensorType(INT32, x.shape)


@shape_rule("FindDuplicateElements", demands=fixed_demands(IDS))
def find_duplicates(op: Op, x: Tensor) -> TensorType:
    check_rank(x, 1, 1)
    return TensorType(INT64, (None,))


def members(op: Op, dtype: DType) -> Array:
    """Return IsMemberOf's set. It is empty if the argument `dtype` names another type."""
    stated = data_type_argument(op, "dtype") if op.get_int("dtype", 0) else dtype
    values = (
        np.array(op.get_strings("value"), STRING) if dtype == STRING else op.get_int_array("value")
    )
    return values.astype(dtype)[: None if stated == dtype else 0]


def _member_demands(op: Op, result: Demand, inputs: Inputs) -> Sequence[Demand]:
    natural = STRING if op.get_strings("value") else INT64
    return [
        Demand(data_type_argument(op, "dtype") if op.get_int("dtype", 0) else natural, result.shape)
    ]


@shape_rule("IsMemberOf", demands=_member_demands)
def is_member(op: Op, x: Tensor) -> TensorType:
    check_dtype(x, (*INDICES, BOOL, STRING))
    return TensorType(BOOL, x.shape)
