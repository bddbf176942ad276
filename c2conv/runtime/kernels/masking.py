"""Kernels that keep some rows or put them back."""

from __future__ import annotations

import numpy as np

from c2conv.errors import InvalidError
from c2conv.netdef.blobs import BOOL, Array
from c2conv.netdef.net import Op
from c2conv.ops import masking
from c2conv.runtime.context import Context
from c2conv.runtime.kernels.ragged import check_indices
from c2conv.runtime.registry import kernel


@kernel("BooleanMask")
def boolean_mask(ctx: Context, op: Op, x: Array, mask: Array) -> tuple[Array, Array]:
    masking.boolean_mask(op, x, mask)
    kept = np.flatnonzero(mask)
    return x.take(kept, 0), kept


@kernel("BooleanUnmask")
def boolean_unmask(ctx: Context, op: Op, *inputs: Array) -> Array:
    result = masking.boolean_unmask(op, *inputs)
    y, is_open = ctx.output(result.shape, result.dtype), np.ones(len(inputs[0]), BOOL)
    for index, (mask, values) in enumerate(zip(inputs[::2], inputs[1::2])):
        places = np.flatnonzero(mask & is_open)  # the first mask that claims a place gets it
        if len(places) != len(values):
            raise InvalidError(f"mask {index} has {len(places)} places for {len(values)} values")
        y[places], is_open[places] = values, False
    if is_open.any():
        raise InvalidError(f"every mask is false at position {is_open.argmax()}")
    return y


@kernel("RemoveDataBlocks", aliases=True)
def remove_data_blocks(ctx: Context, op: Op, x: Array, indices: Array) -> Array:
    masking.remove_data_blocks(op, x, indices)
    check_indices(indices, len(x))
    return np.delete(x, indices, 0) if indices.size else x


@kernel("StumpFuncIndex")
def stump_indices(ctx: Context, op: Op, x: Array) -> tuple[Array, Array]:
    is_low = x <= op.get_float("threshold", 0.0)
    return np.flatnonzero(is_low), np.flatnonzero(~is_low)


@kernel("HasElements", "IsEmpty")
def emptiness(ctx: Context, op: Op, *inputs: Array) -> Array:
    return np.array(any(x.size for x in inputs) == (op.type == "HasElements"))
