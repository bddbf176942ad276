"""Shape rules for HSoftmax and HSoftmaxSearch, over a tree in which each node is a softmax."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass

from google.protobuf.message import DecodeError

from c2conv.errors import InvalidError
from c2conv.netdef import wire
from c2conv.netdef.blobs import FLOAT32, INT32, STRING
from c2conv.netdef.net import Op
from c2conv.netdef.schema import HierarchyProto
from c2conv.ops.core import arguments, dims
from c2conv.ops.core.registry import Inputs, shape_rule
from c2conv.ops.core.types import (
    Demand,
    Tensor,
    TensorType,
    check_dtype,
    check_rank,
    check_same_dtype,
)

LEAST_PROBABILITY = 1e-20
LARGEST_COST = -math.log(LEAST_PROBABILITY)
"""The most that one step down the tree costs. A cost is the negative logarithm of a probability."""

_ROOT = 1  # the field of TreeProto
_CHILDREN, _WORD_IDS, _OFFSET, _NAME = 1, 2, 3, 4  # the fields of NodeProto


@dataclass(frozen=True)
class Branch:
    """An inner node of the tree. Its softmax is over its children, and then its words."""

    names: list[bytes]
    children: range
    """The children's positions in the list that `tree` returns."""
    rows: slice
    """The rows of the weights and the bias, one for each child or word."""


def _fields(message: memoryview) -> dict[int, list[memoryview]]:
    found: dict[int, list[memoryview]] = {}
    for field in wire.fields(message):
        found.setdefault(field.number, []).append(message[field.body : field.end])
    return found


def _integers(fields: Sequence[memoryview]) -> list[int]:
    """Decode a repeated int32 field, packed or not."""
    values = []
    for field in fields:
        position = 0
        while position < len(field):
            value, position = wire.read_varint(field, position)
            values.append((value + 2**31) % 2**32 - 2**31)
    return values


def tree(op: Op) -> list[Branch]:
    """Decode the tree into a list, breadth first, so that a node comes after its parent."""
    branches = []
    try:
        nodes = [_fields(_fields(memoryview(op.get_bytes("tree")))[_ROOT][-1])]
        for node in nodes:
            first = len(nodes)
            nodes += map(_fields, node.get(_CHILDREN, ()))
            names = [bytes(child[_NAME][-1]) for child in nodes[first:]]
            names += [b"%d" % word for word in _integers(node.get(_WORD_IDS, ()))]
            offset = _integers(node[_OFFSET])[-1]
            branches.append(
                Branch(names, range(first, len(nodes)), slice(offset, offset + len(names)))
            )
    except (DecodeError, LookupError):
        raise InvalidError(
            "argument 'tree' must be a TreeProto in which every node has a name and an offset"
        ) from None
    if any(not branch.names or branch.rows.start < 0 for branch in branches):
        raise InvalidError("a node of the tree is empty, or has a negative offset")
    return branches


def beam(op: Op) -> float:
    """Return the cost from which the search no longer follows a step."""
    return op.get_float("beam", 0.01)


def result_count(op: Op) -> int:
    return arguments.positive(op, "topN", 5)


def _rows_needed(op: Op) -> int:
    return max(branch.rows.stop for branch in op.decoded(tree))


def _demands(op: Op, result: Demand, inputs: Inputs) -> Sequence[Demand]:
    width = inputs[1].shape[-1] if len(inputs) > 1 and inputs[1] and inputs[1].shape else None
    return [Demand(FLOAT32, shape) for shape in (("N", width), (None, None), (None,))]


@shape_rule("HSoftmaxSearch", demands=_demands, data=[0], weights=[1, 2])
def search(op: Op, x: Tensor, weights: Tensor, bias: Tensor) -> tuple[TensorType, TensorType]:
    check_dtype(x, (FLOAT32,))
    check_same_dtype(x, weights, bias)
    check_rank(weights, 2, 2, "the weights")
    (rows,) = dims.same_shape(
        weights.shape[:1], bias.shape, "the weights' rows and the bias's shape"
    )
    if isinstance(rows, int) and rows < op.decoded(_rows_needed):
        raise InvalidError(f"the tree needs {_rows_needed(op)} rows of weights, not {rows}")
    batch, *sample = x.shape if len(x.shape) > 1 else (1, *x.shape)
    dims.same(dims.product(sample), weights.shape[1], "a sample's size and the weights' width")
    shape = (batch, result_count(op))
    return TensorType(STRING, shape), TensorType(FLOAT32, shape)


def paths(op: Op) -> dict[int, list[tuple[int, int, int]]]:
    """Map each word to the nodes on its path: their first row, their size, and the choice."""
    try:
        hierarchy = HierarchyProto.FromString(op.get_bytes("hierarchy"))
    except DecodeError:
        raise InvalidError("argument 'hierarchy' must be a HierarchyProto") from None
    found = {
        path.word_id: [(node.index, node.length, node.target) for node in path.path_nodes]
        for path in reversed(hierarchy.paths)  # of two paths to one word, the first counts
    }
    if not all(row >= 0 and 0 <= at < size for path in found.values() for row, size, at in path):
        raise InvalidError("a path of the hierarchy has a negative index, or leaves its node")
    return found


@shape_rule("HSoftmax", data=[0, 3], weights=[1, 2])
def loss(op: Op, x: Tensor, weights: Tensor, bias: Tensor, labels: Tensor) -> list[TensorType]:
    check_dtype(x, (FLOAT32,))
    check_same_dtype(x, weights, bias)
    check_dtype(labels, (INT32,), "the labels")
    check_rank(weights, 2, None, "the weights")
    dims.same_shape(weights.shape[:1], bias.shape, "the weights' rows and the bias's shape")
    batch, *sample = x.shape if len(x.shape) > 1 else (1, *x.shape)
    width = dims.product(weights.shape[1:])
    dims.same(dims.product(sample), width, "a sample's size and the weights' width")
    batch = dims.same(batch, dims.product(labels.shape), "the numbers of examples and labels")
    return [TensorType(FLOAT32, (batch,)), TensorType(FLOAT32, (None,))]
