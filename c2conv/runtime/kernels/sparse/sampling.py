"""Kernels for the operators that draw indices by weight, or drop ids at random."""

from __future__ import annotations

import numpy as np

from c2conv.errors import InvalidError
from c2conv.netdef.blobs import FLOAT32, FLOAT64, INT32, Array
from c2conv.netdef.net import Op
from c2conv.ops.sparse import sampling
from c2conv.runtime.context import Context
from c2conv.runtime.kernels.core import ragged
from c2conv.runtime.registry import kernel


def draw_columns(generator: np.random.Generator, weights: Array, count: int) -> Array:
    """Draw `count` columns for each row, with replacement, in proportion to the row's weights."""
    sums = np.cumsum(weights, 1, FLOAT64)
    # A mark is above 0 and at most the total, so it never lands on a column without weight.
    marks = (1 - generator.random((len(weights), count))) * sums[:, -1:]
    return (sums[:, None, :-1] < marks[:, :, None]).sum(2)


@kernel("WeightedSample", random=True, limits="not Caffe2's random stream")
def weighted_sample(
    ctx: Context, op: Op, weights: Array, values: Array | None = None
) -> list[Array]:
    sampling.weighted_sample(op, weights, values)
    if not weights.size:
        return [np.empty(0, INT32), np.empty(0, FLOAT32)]
    columns = draw_columns(ctx.generator(op), weights, 1)
    picked = [] if values is None else [np.take_along_axis(values, columns, 1)]
    return [columns.astype(INT32), *picked]


@kernel("WeightedMultiSampling", random=True, limits="not Caffe2's random stream")
def multi_sampling(ctx: Context, op: Op, cumulative: Array, like: Array | None = None) -> Array:
    y = ctx.filled(sampling.multi_sampling(op, cumulative, like).shape, INT32)
    if y.size:
        if not 0 <= cumulative[-1] < np.inf:
            raise InvalidError(f"its cumulative weights end in {cumulative[-1]}")
        marks = (1 - ctx.generator(op).random(y.shape)) * float(cumulative[-1])
        y[...] = np.searchsorted(cumulative[:-1], marks)
    return y


@kernel(*sampling.ID_DROPOUTS, random=True, limits="not Caffe2's random stream")
def drop_ids(ctx: Context, op: Op, ids: Array, lengths: Array) -> list[Array]:
    """Replace single ids, or else all the ids of an example, by one stand-in."""
    sampling.drop_ids(op, ids, lengths)
    ragged.check_lengths(lengths, len(ids))
    is_itemwise, stand_in = "Itemwise" in op.type, op.get_int("replacement_value", 0)
    draws = ctx.generator(op).random(len(ids if is_itemwise else lengths))
    is_kept = draws >= op.get_float("ratio", 0)
    if is_itemwise:
        return [np.where(is_kept, ids, stand_in), lengths.astype(INT32)]
    counts = np.where(is_kept, lengths, 1).astype(INT32)
    y = np.full(counts.sum(), stand_in, ids.dtype)
    y[is_kept.repeat(counts)] = ids[is_kept.repeat(lengths)]
    return [y, counts]
