"""Kernels for Range and the Fill operators, which make a tensor from their arguments."""

from __future__ import annotations

import math
from typing import cast

import numpy as np

from c2conv.errors import InvalidError
from c2conv.netdef.blobs import FLOAT32, INT64, Array, stored
from c2conv.netdef.net import Op
from c2conv.ops.core.types import TensorType
from c2conv.ops.tensor.fill import (
    GIVEN_DTYPES,
    RANDOM_DTYPES,
    constant_value,
    diagonal_step,
    fill_shape,
    given_values,
    range_bounds,
    range_length,
    unique_fill,
)
from c2conv.runtime.context import Context
from c2conv.runtime.registry import kernel


def shape_to_fill(op: Op, source: Array | None) -> tuple[int, ...]:
    tensor = None if source is None else TensorType.of(stored(source), constant=True)
    return cast(tuple[int, ...], fill_shape(op, tensor))


@kernel(*GIVEN_DTYPES)
def given_fill(ctx: Context, op: Op, source: Array | None = None) -> Array:
    values, shape = op.decoded(given_values).view(), shape_to_fill(op, source)
    if values.size != math.prod(shape):
        raise InvalidError(f"it holds {values.size} values for the shape {list(shape)}")
    values.flags.writeable = False  # they belong to the operator
    return values.reshape(shape)


@kernel("ConstantFill", "Float16ConstantFill")
def constant_fill(
    ctx: Context, op: Op, source: Array | None = None, value: Array | None = None
) -> Array:
    fill = op.decoded(constant_value) if value is None else value.reshape(())
    shape = shape_to_fill(op, source)
    allocate = ctx.output if source is not None and shape == source.shape else ctx.filled
    y = allocate(shape, fill.dtype)
    y[...] = fill
    return y


@kernel("RangeFill")
def range_fill(ctx: Context, op: Op, source: Array | None = None) -> Array:
    y = ctx.filled(shape_to_fill(op, source), FLOAT32)
    y[...] = np.arange(y.size).reshape(y.shape)
    return y


@kernel("DiagonalFill")
def diagonal_fill(ctx: Context, op: Op, source: Array | None = None) -> Array:
    fill = constant_value(op)
    y = ctx.filled(shape_to_fill(op, source), fill.dtype)
    y[...] = 0
    y.flat[:: diagonal_step(y.shape)] = fill
    return y


@kernel(*RANDOM_DTYPES, random=True, limits="not Caffe2's random stream")
def random_fill(ctx: Context, op: Op, source: Array | None = None, *bounds: Array) -> Array:
    shape, generator = shape_to_fill(op, source), ctx.generator(op)
    low, high = (
        (b.item() for b in bounds) if bounds else (op.get_float("min", 0), op.get_float("max", 1))
    )
    if low > high:
        shape, high = (0, *shape[1:]), low
    y = ctx.filled(shape, RANDOM_DTYPES[op.type])
    if op.type == "UniformIntFill":
        y[...] = generator.integers(int(low), int(high), shape, endpoint=True)
    elif op.type.endswith("UniformFill"):
        y[...] = generator.uniform(low, high, shape)
    elif op.type == "GaussianFill":
        y[...] = generator.normal(op.get_float("mean", 0), op.get_float("std", 1), shape)
    elif y.size and op.type == "XavierFill":
        bound = math.sqrt(3 * shape[0] / y.size)
        y[...] = generator.uniform(-bound, bound, shape)
    elif y.size:
        y[...] = generator.normal(0, math.sqrt(2 * shape[1] / y.size), shape)
    return y


@kernel("UniqueUniformFill", random=True, limits="not Caffe2's random stream")
def draw_unique(
    ctx: Context, op: Op, source: Array | None = None, avoided: Array | None = None
) -> Array:
    """Draw distinct integers from `min` to `max`, of which none is among the `avoided` ones."""
    given = [TensorType.of(x, constant=True) for x in (source, avoided) if x is not None]
    result = cast(TensorType, unique_fill(op, *given))
    y, low, high = ctx.filled(result.shape, result.dtype), op.get_int("min"), op.get_int("max")
    taken = np.unique(np.empty(0, INT64) if avoided is None else avoided).astype(INT64)
    taken = taken[(low <= taken) & (taken <= high)] - low
    # The generator counts in int64, which only a range over half of all int64 values exceeds.
    if (free := min(high - low + 1, 2**63 - 1) - len(taken)) < y.size:
        raise InvalidError(f"it cannot draw {y.size} distinct values where only {free} are free")
    ranks = ctx.generator(op).choice(free, y.shape, replace=False)
    # Each rank among the free values moves up past the avoided values below it.
    y[...] = low + ranks + np.searchsorted(taken - np.arange(len(taken)), ranks, "right")
    return y


@kernel("Range")
def range_(ctx: Context, op: Op, first: Array, *others: Array) -> Array:
    start, stop, step = range_bounds([first, *others])
    y = ctx.filled((range_length(start, stop, step),), first.dtype)
    np.multiply(np.arange(len(y), dtype=y.dtype), step, out=y)
    y += start
    return y
