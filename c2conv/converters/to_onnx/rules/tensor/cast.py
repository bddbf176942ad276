"""Export rules for Cast, FloatToHalf and HalfToFloat."""

from __future__ import annotations

from c2conv.converters.to_onnx.builder import Builder
from c2conv.converters.to_onnx.registry import export_rule
from c2conv.converters.to_onnx.values import Value
from c2conv.errors import UnsupportedError
from c2conv.netdef.blobs import FLOAT16, FLOAT32, STRING
from c2conv.netdef.net import Op
from c2conv.ops.nn import activations
from c2conv.ops.tensor.fill import data_type_argument


@export_rule("Cast", limits="only integers to strings")
def cast(g: Builder, op: Op, x: Value) -> Value:
    dtype = data_type_argument(op, "to", FLOAT32)
    if dtype == STRING and x.dtype.kind not in "iu":
        raise UnsupportedError("ONNX formats floats and booleans in another way than Caffe2")
    return x.cast(dtype)


@export_rule("FloatToHalf")
def float_to_half(g: Builder, op: Op, x: Value) -> Value:
    if op.get_bool("clip"):
        x = g.emit("Clip", x, -activations.FLOAT16_MAX, activations.FLOAT16_MAX)
    return x.cast(FLOAT16)


@export_rule("HalfToFloat")
def half_to_float(g: Builder, op: Op, x: Value) -> Value:
    return x.cast(FLOAT32)
