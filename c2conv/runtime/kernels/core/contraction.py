"""Products of strided views, to which convolutions and their gradients come down."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import as_strided

from c2conv.netdef.blobs import FLOAT32, Array
from c2conv.runtime.context import Context
from c2conv.runtime.threads.budget import team

_LEAST_COMPILED_WORK = 1 << 24  # under this many products, loading numba costs more than it saves
_WORK_PER_THREAD = 1 << 22
# BLAS is faster on a product with few rows or short sums, unless its sums are very long.
_NARROW, _LONG = 48, 1024
_MOST_COPIED = 1 << 18  # elements of `b` that NumPy unrolls at once


def contract(ctx: Context, a: Array, b: Array, c: Array) -> None:
    """Write `c[g, i, *j]`, the sum over `*k` of `a[g, i, *k] * b[g, *k, *j]`.

    All three may be views with any strides, and those of `a` and `b` may overlap themselves.
    """
    depth = math.prod(a.shape[2:])
    is_plain = all(each.dtype == FLOAT32 and each.flags.aligned for each in (a, b, c))
    is_wide = depth > _LONG or min(depth, c.shape[1]) >= _NARROW
    if not (c.size and depth):
        c.fill(0)
    elif is_plain and is_wide and c.size * depth >= _LEAST_COMPILED_WORK:
        _contract_compiled(ctx, a, b, c)
    else:
        _contract_with_blas(ctx, a.reshape(*a.shape[:2], depth), b, c)


def _contract_with_blas(ctx: Context, matrices: Array, b: Array, c: Array) -> None:
    """Split a large product along its outermost axis, which keeps the parts of `c` contiguous."""
    axis = next((axis for axis in range(2 - c.ndim, 0) if c.shape[axis] > 1), None)
    if b.size > _MOST_COPIED and len(b) > 1:
        step = max(len(b) * _MOST_COPIED // b.size, 1)
        for start in range(0, len(b), step):
            _contract_with_blas(ctx, *(each[start : start + step] for each in (matrices, b, c)))
    elif b.size > _MOST_COPIED and axis is not None:
        step = max(c.shape[axis] * _MOST_COPIED // b.size, 1)
        for start in range(0, c.shape[axis], step):
            part: Any = (..., slice(start, start + step), *[slice(None)] * (-1 - axis))
            _contract_with_blas(ctx, matrices, b[part], c[part])
    else:
        unrolled = _reshaped(ctx, b, (len(b), matrices.shape[2], -1))
        if c[0, 0].flags.c_contiguous:
            np.matmul(matrices, unrolled, out=c.reshape(*c.shape[:2], -1))
        else:
            c[...] = (matrices @ unrolled).reshape(c.shape)


def _reshaped(ctx: Context, view: Array, shape: tuple[int, ...]) -> Array:
    """Reshape a view. If that takes a copy, the context supplies its memory."""
    try:
        return view.reshape(shape, copy=False)
    except ValueError:
        np.copyto(copy := ctx.scratch(view.shape, view.dtype), view)
        return copy.reshape(shape)


def _contract_compiled(ctx: Context, a: Array, b: Array, c: Array) -> None:
    from c2conv.runtime.jit.contraction import SCRATCH, multiply

    left, result = _as_matrix(ctx, a, 2), _as_matrix(ctx, c, 2)
    right = _as_matrix(ctx, b, a.ndim - 1)
    # The loop's vectors run along the result's columns, so those should be adjacent in memory.
    if c.shape[1] > 1 and c.strides[1] == c.itemsize:
        left, right, result = ((m[0], m[1], m[3], m[2]) for m in (right, left, result))
    threads = team(c.size * math.prod(a.shape[2:]) // _WORK_PER_THREAD)
    multiply(left, right, result, ctx.scratch((threads[0], SCRATCH), FLOAT32), threads)


def _as_matrix(
    ctx: Context, view: Array, first_column_axis: int
) -> tuple[Array, Array, Array, Array]:
    """Return all the memory that a view spans, and the offsets of its groups, rows and columns."""
    from c2conv.runtime.jit.contraction import write_offsets

    sizes, steps = np.array(view.shape, np.intp), np.array(view.strides, np.intp) // view.itemsize
    ascending = view[tuple(slice(None, None, -1 if step < 0 else 1) for step in view.strides)]
    span = 1 + int((sizes - 1) @ np.abs(steps))
    memory = as_strided(ascending, (1, span), (span * view.itemsize, view.itemsize))
    parts = slice(1), slice(1, first_column_axis), slice(first_column_axis, None)
    groups, rows, columns = tables = [
        ctx.scratch([math.prod(view.shape[part])], np.dtype(np.uintp)) for part in parts
    ]
    for part, table in zip(parts, tables):
        write_offsets(sizes[part], steps[part], table)
    return memory, groups, rows, columns
