"""Shape rules for the NCCL operators, which take one tensor from each GPU of a process."""

from __future__ import annotations

from collections.abc import Sequence

from c2conv.errors import InvalidError
from c2conv.netdef.net import Op
from c2conv.ops.core import dims
from c2conv.ops.core.registry import shape_rule
from c2conv.ops.core.types import Tensor, TensorType, check_rank, check_same_dtype


def check_replicas(tensors: Sequence[Tensor]) -> None:
    """Check that the devices' tensors have one type and one shape."""
    if not tensors:
        raise InvalidError("it needs an input for each device")
    check_same_dtype(*tensors)
    for other in tensors[1:]:
        dims.same(len(tensors[0].shape), len(other.shape), "the ranks of its inputs")
        for first, second in zip(tensors[0].shape, other.shape):
            dims.same(first, second, "the sizes of its inputs")


def root_of(op: Op) -> int:
    if not 0 <= (root := op.get_int("root", 0)) < len(op.inputs):
        raise InvalidError(f"argument 'root' must be 0 to {len(op.inputs) - 1}, not {root}")
    return root


def check_scattered(tensors: Sequence[Tensor]) -> None:
    check_rank(tensors[0], 1, None)
    dims.same(tensors[0].shape[0], len(tensors), "the numbers of rows and of devices")


@shape_rule("NCCLAllreduce", "NCCLAllGather", "NCCLReduceScatter")
def exchange(op: Op, *inputs: TensorType) -> list[TensorType]:
    check_replicas(inputs)
    shape = inputs[0].shape
    if op.type == "NCCLAllGather":
        shape = (len(inputs), *shape)
    elif op.type == "NCCLReduceScatter":
        check_scattered(inputs)
        shape = shape[1:]
    return [inputs[0].like(shape)] * len(inputs)


@shape_rule("NCCLBroadcast", "NCCLReduce")
def rooted(op: Op, *inputs: TensorType) -> list[TensorType]:
    return [inputs[root_of(op)].like()] * (len(inputs) if op.type == "NCCLBroadcast" else 1)
