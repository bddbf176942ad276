"""Kernels that look for equal elements, or for the largest."""

from __future__ import annotations

import numpy as np

from c2conv.errors import InvalidError
from c2conv.netdef.blobs import INT32, Array
from c2conv.netdef.net import Op
from c2conv.ops import searching
from c2conv.runtime.context import Context
from c2conv.runtime.registry import kernel


@kernel("Find")
def find(ctx: Context, op: Op, index: Array, queries: Array) -> Array:
    y = ctx.output(queries.shape, queries.dtype)
    y[...] = op.get_int("missing_value", -1)
    if index.size:
        order = index.argsort(None, "stable")
        ordered = index.ravel()[order]
        last = ordered.searchsorted(queries, "right") - 1
        np.copyto(y, order[last], where=ordered[last] == queries)
    return y


@kernel("Unique")
def unique(ctx: Context, op: Op, x: Array) -> tuple[Array, Array]:
    searching.unique(op, x)
    values, places = np.unique(x, return_inverse=True)
    return values, places.astype(INT32)


@kernel("FindDuplicateElements")
def find_duplicates(ctx: Context, op: Op, x: Array) -> Array:
    searching.find_duplicates(op, x)
    return np.delete(np.arange(len(x)), np.unique(x, return_index=True, equal_nan=False)[1])


@kernel("IsMemberOf")
def is_member(ctx: Context, op: Op, x: Array) -> Array:
    return np.isin(x, searching.members(op, x.dtype))


@kernel("FlexibleTopK")
def flexible_top_k(ctx: Context, op: Op, x: Array, counts: Array) -> tuple[Array, Array]:
    searching.flexible_top_k(op, x, counts)
    width, counts = x.shape[-1], counts.reshape(-1, 1)
    if (unfit := counts[(counts < 1) | (counts > width)]).size:
        raise InvalidError(f"each k must be from 1 to {width}, not {unfit[0]}")
    rows, most = x.reshape(len(counts), width), counts.max(initial=0)
    order = np.argsort(-rows, 1, "stable")[:, :most]
    is_taken = np.arange(most) < counts
    return np.take_along_axis(rows, order, 1)[is_taken], order[is_taken]
