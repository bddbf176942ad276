"""ONNX has no assertion. These make a runtime fail where Caffe2 does, and not give numbers."""

from __future__ import annotations

from c2conv.converters.to_onnx.builder import Builder
from c2conv.converters.to_onnx.values import Value
from c2conv.netdef.blobs import INT64

_BEYOND_ANY_SIZE = 1 << 62


def checked(g: Builder, x: Value, faults: Value) -> Value:
    """`x`, by way of an index that is out of range if any of the booleans `faults` is set."""
    count = g.emit("ReduceSum", g.cast(faults, INT64), keepdims=0)
    return g.emit("Gather", g.unsqueeze(x, [0]), count, axis=0)


def strict_indices(g: Builder, indices: Value) -> Value:
    """As int64, with the negative ones out of range: ONNX would count them from the end."""
    wide = g.cast(indices, INT64)
    if indices.const is not None and (indices.const >= 0).all():
        return wide
    return g.emit("Where", g.emit("Less", wide, 0), _BEYOND_ANY_SIZE, wide)
