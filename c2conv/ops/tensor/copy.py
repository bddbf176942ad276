"""Shape rules for Copy, Alias and the other operators that return their input unchanged."""

from __future__ import annotations

from c2conv.errors import InvalidError
from c2conv.netdef.net import Op
from c2conv.ops.core import rows
from c2conv.ops.core.registry import like_result, shape_rule
from c2conv.ops.core.types import TensorType

COPIES = (
    "Alias",
    "Copy",
    "CopyCPUToGPU",
    "CopyCPUToIDEEP",
    "CopyFromCPUInput",
    "CopyGPUToCPU",
    "CopyIDEEPToCPU",
    "CopyOnDeviceLike",
    "EnsureCPUOutput",
    "EnsureDense",
    "StopGradient",
)


@shape_rule("AliasWithName", demands=like_result, ignores=["name", "is_backward"])
def alias_with_name(op: Op, x: TensorType) -> TensorType:
    return x.like()


@shape_rule(*COPIES, demands=like_result, keeps_rows=rows.per_element)
def copy(op: Op, x: TensorType, device_of: TensorType | None = None) -> TensorType:
    return x.like()


@shape_rule("DataCouple", "AsyncNetBarrier", demands=like_result, ignores=["cross_device"])
def data_couple(op: Op, *inputs: TensorType) -> list[TensorType]:
    check_coupled(op)
    return [x.like() for x in inputs]


def check_coupled(op: Op) -> None:
    """DataCouple and AsyncNetBarrier only order operators, by seeming to write their inputs."""
    if op.outputs != op.inputs[: len(op.outputs)]:
        raise InvalidError("each of its outputs must be the input at the same position")
