"""Export rules for Copy, Alias and the other operators that return their input unchanged."""

from __future__ import annotations

from c2conv.converters.to_onnx.builder import Builder
from c2conv.converters.to_onnx.registry import export_rule
from c2conv.converters.to_onnx.values import Value
from c2conv.netdef.net import Op
from c2conv.ops.tensor.copy import COPIES


@export_rule("AliasWithName", *COPIES)
def copy(g: Builder, op: Op, x: Value, device_of: Value | None = None) -> Value:
    return x


@export_rule("DataCouple", "AsyncNetBarrier")
def data_couple(g: Builder, op: Op, *inputs: Value) -> tuple[Value, ...]:
    return inputs
