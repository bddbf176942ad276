"""Kernels that overwrite parts of a tensor. Of two updates to one place, the later wins."""

from __future__ import annotations

from typing import cast

import numpy as np

from c2conv.netdef.blobs import Array
from c2conv.netdef.net import Op
from c2conv.ops import scatter
from c2conv.runtime.context import Context
from c2conv.runtime.kernels.ragged import check_indices
from c2conv.runtime.registry import kernel


def _around(x: Array, axis: int) -> Array:
    return x.reshape(cast(tuple[int, ...], scatter.around(x.shape, axis)))


@kernel("Scatter", mutates=True)
def scatter_(ctx: Context, op: Op, x: Array, indices: Array, updates: Array) -> Array:
    scatter.scatter(op, x, indices, updates)
    axis = scatter.axis_of(op, x)
    check_indices(indices, x.shape[axis])
    y, indices = _around(ctx.writable(x), axis), _around(indices, axis)
    outer, count, inner = indices.shape
    updates = _around(updates, axis)[:outer, :count, :inner]
    np.put_along_axis(y[:outer, :, :inner], indices, updates, 1)
    return y.reshape(x.shape)


@kernel("ScatterAssign", mutates=True)
def scatter_assign(ctx: Context, op: Op, x: Array, indices: Array, rows: Array) -> Array:
    scatter.scatter_assign(op, x, indices, rows)
    check_indices(indices, len(x))
    y = ctx.writable(x)
    y[indices.ravel()] = rows.reshape(indices.size, *x.shape[1:])
    return y


@kernel("CopyRowsToTensor", mutates=True)
def copy_rows(ctx: Context, op: Op, x: Array, indices: Array, row: Array) -> Array:
    scatter.copy_rows(op, x, indices, row)
    check_indices(indices, len(x))
    y = ctx.writable(x)
    y[indices] = row
    return y
