"""Export rules for Range and the Fill operators, which make a tensor from their arguments."""

from __future__ import annotations

import math

import numpy as np

from c2conv.converters.to_onnx.builder import Builder
from c2conv.converters.to_onnx.registry import export_rule
from c2conv.converters.to_onnx.values import Value
from c2conv.errors import UnsupportedError
from c2conv.netdef.blobs import FLOAT32, FLOAT64, INT32, INT64
from c2conv.netdef.net import Op
from c2conv.ops.core import dims
from c2conv.ops.tensor.fill import GIVEN_DTYPES, RANDOM_DTYPES, constant_value, given_values


def shape_to_fill(g: Builder, op: Op, source: Value | None) -> Value:
    result = g.results[0]
    if source is None or (result is not None and dims.is_static(result.shape)):
        return g.constant(np.array(g.result_shape(), np.int64))
    leading = source.cast(INT64) if op.get_bool("input_as_shape") else g.shape(source)
    return g.vector([leading, *op.get_ints("extra_shape")])


@export_rule(*GIVEN_DTYPES)
def given_fill(g: Builder, op: Op, source: Value | None = None) -> Value:
    values = g.constant(op.decoded(given_values))
    return g.emit("Reshape", values, shape_to_fill(g, op, source))


@export_rule("ConstantFill", "Float16ConstantFill")
def constant_fill(
    g: Builder, op: Op, source: Value | None = None, value: Value | None = None
) -> Value:
    shape = shape_to_fill(g, op, source)
    if value is not None:
        return g.emit("Expand", g.reshape(value, []), shape)
    fill = constant_value(op)
    return g.full(shape, fill.item(), fill.dtype)


def _positions(g: Builder, shape: Value) -> Value:
    """Return a tensor of that shape, with each element's place among the flattened ones."""
    count = shape.reduce("ReduceProd", 0, keepdims=True)
    return g.reshape(g.arange(count), [shape])


@export_rule("RangeFill")
def range_fill(g: Builder, op: Op, source: Value | None = None) -> Value:
    return _positions(g, shape_to_fill(g, op, source)).cast(FLOAT32)


@export_rule("DiagonalFill")
def diagonal_fill(g: Builder, op: Op, source: Value | None = None) -> Value:
    if (result := g.results[0]) is None:
        raise UnsupportedError("the rank of its output depends on the data")
    shape, fill = shape_to_fill(g, op, source), constant_value(op)
    step = g.constant(1, INT64)
    for _ in range(result.ndim - 1):  # over two axes, all sizes are equal
        step = step * shape.take(-1) + 1
    is_diagonal = (_positions(g, shape) % step).equals(0)
    return is_diagonal.where(g.constant(fill), g.constant(0, fill.dtype))


def random_like(g: Builder, op: Op, like: Value, kind: str, **attributes: float) -> Value:
    """Draw "Uniform" or "Normal" numbers, with the operator's seed if it has one."""
    if g.opset >= 22:
        raise UnsupportedError("onnxruntime draws random numbers only up to opset 21; choose that")
    device = op.proto.device_option
    seed = float(device.random_seed % 2**24) if device.HasField("random_seed") else None
    return g.emit(f"Random{kind}Like", like, seed=seed, **attributes)


@export_rule(*RANDOM_DTYPES, limits="constant bounds, and fixed sizes for XavierFill and MSRAFill")
def random_fill(g: Builder, op: Op, source: Value | None = None, *bounds: Value) -> Value:
    is_integer = op.type == "UniformIntFill"
    like = g.full(shape_to_fill(g, op, source), 0, FLOAT64 if is_integer else FLOAT32)
    if op.type == "GaussianFill":
        mean, deviation = op.get_float("mean", 0), op.get_float("std", 1)
        return random_like(g, op, like, "Normal", mean=mean, scale=deviation)
    if op.type in ("XavierFill", "MSRAFill"):
        if g.results[0] is None or not dims.is_static(shape := g.result_shape()):
            raise UnsupportedError("its spread depends on sizes that are not known")
        size = max(math.prod(shape), 1)
        if op.type == "MSRAFill":
            return random_like(g, op, like, "Normal") * math.sqrt(2 * shape[1] / size)
        return (random_like(g, op, like, "Uniform") * 2 - 1) * math.sqrt(3 * shape[0] / size)
    given = [bound.require_const("the bounds").item() for bound in bounds]
    low, high = given or (op.get_float("min", 0), op.get_float("max", 1))
    if low > high:
        raise UnsupportedError("its lower bound is above its upper bound")
    if not is_integer:
        return random_like(g, op, like, "Uniform", low=low, high=high).cast(RANDOM_DTYPES[op.type])
    steps = g.emit("Floor", random_like(g, op, like, "Uniform") * (high - low + 1))
    return (steps + low).minimum(high).cast(INT32)


@export_rule("Range")
def range_(g: Builder, op: Op, first: Value, *others: Value) -> Value:
    given = [g.reshape(bound, []) for bound in (first, *others)]
    zero, one = g.constant(0, first.dtype), g.constant(1, first.dtype)
    start, stop, step = [zero, *given, one] if len(given) == 1 else [*given, one][:3]
    # Not ONNX's Range: it rounds the length in another way, and its repeated additions drift.
    distance = stop - start
    length = distance / step
    if first.dtype.kind == "f":
        length = g.emit("Ceil", length)
    else:
        falls_short = length * step < distance
        length += falls_short.cast(first.dtype)
    counts = g.emit("Range", np.int64(0), length.cast(INT64), 1)
    return counts.cast(first.dtype) * step + start
