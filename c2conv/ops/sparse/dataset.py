"""Shape rules for TrimDataset and Append, which work on the fields of a table of records.

A field `a:lengths` says how many rows of the fields `a:...` belong to each of its own rows.
"""

from __future__ import annotations

from collections.abc import Sequence

from c2conv.errors import InvalidError
from c2conv.netdef.blobs import INDICES
from c2conv.netdef.net import Op
from c2conv.ops.core import arguments, dims
from c2conv.ops.core.registry import Inputs, shape_rule
from c2conv.ops.core.types import (
    Demand,
    Tensor,
    TensorType,
    check_rank,
    check_same_dtype,
    check_tensor,
)


def length_fields(op: Op) -> list[int | None]:
    return parents_of(op.get_names("fields"))


def parents_of(names: Sequence[str]) -> list[int | None]:
    """Return, for each field, the field that counts its rows. A top-level field has None.

    As in Caffe2, a field that is named just `lengths` counts nothing.
    """
    paths = [tuple(name.split(":")) for name in names]
    lists = {path[:-1]: index for index, path in enumerate(paths) if path[-1] == "lengths"}
    parents = []
    for index, path in enumerate(paths):
        enclosing = (lists.get(path[:depth], index) for depth in range(len(path), 0, -1))
        parent = next((other for other in enclosing if other != index), None)
        if parent is not None and parent > index:
            raise InvalidError(f"the field {':'.join(path)!r} must come after its lengths")
        parents.append(parent)
    return parents


def multiple(op: Op) -> int:
    return arguments.positive(op, "multiple_of", 1)


@shape_rule("TrimDataset")
def trim(op: Op, first: Tensor, *others: Tensor) -> list[TensorType]:
    fields, parents = (first, *others), op.decoded(length_fields)
    dims.same(len(fields), len(parents), "the numbers of inputs and fields")
    for field, parent in zip(fields, parents):
        check_rank(field, 1, None, "a field")
        if parent is not None:
            check_tensor(fields[parent], INDICES, 1, "a field of lengths")
    return [TensorType(field.dtype, (None, *field.shape[1:])) for field in fields]


def _append_demands(op: Op, result: Demand, inputs: Inputs) -> Sequence[Demand]:
    known = next((Demand(t.dtype, t.shape) for t in inputs if t and t.shape[0] != 0), result)
    return [Demand(known.dtype, known.shape and (None, *known.shape[1:]))] * 2


@shape_rule("Append", demands=_append_demands)
def append(op: Op, field: Tensor, rows: Tensor) -> TensorType:
    """A field without rows takes the element type and the shape of what is appended."""
    check_rank(field, 1, None, "the field")
    check_rank(rows, 1, None, "the rows to append")
    if field.shape[0] == 0:
        return TensorType(rows.dtype, rows.shape)
    check_same_dtype(field, rows)
    row = dims.same_shape(field.shape[1:], rows.shape[1:], "the shapes of its inputs' rows")
    return TensorType(field.dtype, (dims.total((field.shape[0], rows.shape[0])), *row))
