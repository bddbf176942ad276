"""The Int8 operators that only move elements, such as Int8Reshape and Int8Concat."""

from __future__ import annotations

from c2conv.converters.to_onnx.builder import Builder
from c2conv.converters.to_onnx.registry import export_rule
from c2conv.converters.to_onnx.rules.quantized.quantize import (
    export_twin,
    real,
    rounded,
    with_scale_of,
)
from c2conv.converters.to_onnx.values import Value
from c2conv.netdef.net import Op
from c2conv.ops.core.int8_engines import int8, is_dnnlowp
from c2conv.ops.core.quantization import output_of
from c2conv.ops.quantized import tensor


@int8(export_rule, *tensor.MOVES)
def move(g: Builder, op: Op, x: Value, *settings: Value) -> tuple[Value, ...]:
    y, *others = export_twin(g, op.decoded(tensor.moving_twin), x, *settings)
    return with_scale_of(x, y), *others


@int8(export_rule, "Concat")
def concat(g: Builder, op: Op, first: Value, *others: Value) -> tuple[Value, ...]:
    twin, parts = op.decoded(tensor.moving_twin), (first, *others)
    if not is_dnnlowp(op):
        return export_twin(g, twin, *parts)[:1]
    y, *sizes = export_twin(g, twin, *(real(g, part) for part in parts))
    return rounded(g, y, output_of(op)), *sizes
