"""Small operations on arrays that kernels of many families need."""

from __future__ import annotations

import math

import numpy as np

from c2conv.netdef.blobs import FLOAT32, Array
from c2conv.runtime.context import Context

LEAST_LOOP_SIZE = 1 << 14  # under this, loading numba costs more than it saves


def as_matrix(x: Array, axis: int = 1) -> Array:
    """Flatten the axes before `axis` into rows, and the others into columns."""
    return x.reshape(math.prod(x.shape[:axis]), math.prod(x.shape[axis:]))


def output_like(ctx: Context, x: Array) -> Array:
    return ctx.output(x.shape, x.dtype)


def materialized(ctx: Context, view: Array, index: int = 0) -> Array:
    """Copy a view into the contiguous output `index`."""
    y = ctx.output(view.shape, view.dtype, index)
    np.copyto(y, view)
    return y


def loop_input(array: Array) -> Array:
    """Return a contiguous read-only array, so that numba compiles a loop for one kind only."""
    array = np.ascontiguousarray(array).view()
    array.flags.writeable = False
    return array


def suit_a_loop(*arrays: Array) -> bool:
    """Whether these are contiguous float32 arrays, and large enough to repay loading numba."""
    return all(
        a.dtype == FLOAT32 and a.flags.c_contiguous and a.size >= LEAST_LOOP_SIZE for a in arrays
    )
