"""Kernels that transform dense features, and hash ids."""

from __future__ import annotations

import numpy as np

from c2conv.errors import InvalidError
from c2conv.netdef.blobs import FLOAT32, FLOAT64, INT8, INT64, Array
from c2conv.netdef.net import Op
from c2conv.ops import features
from c2conv.runtime.context import Context
from c2conv.runtime.kernels import ragged
from c2conv.runtime.registry import kernel


@kernel("Logit")
def logit(ctx: Context, op: Op, x: Array) -> Array:
    margin = np.float32(features.logit_margin(op))
    p = np.clip(x, margin, 1 - margin)
    return np.log(p / (1 - p), out=ctx.output(x.shape, x.dtype))


@kernel("ReplaceNaN")
def replace_nan(ctx: Context, op: Op, x: Array) -> Array:
    return np.where(np.isnan(x), op.get_float("value", 0), x)


@kernel("BatchBoxCox")
def box_cox(ctx: Context, op: Op, x: Array, power: Array, shift: Array) -> Array:
    features.box_cox(op, x, power, shift)
    power = power.reshape(x.shape[1:])
    base = np.maximum(x + shift.reshape(x.shape[1:]), features.BOX_COX_FLOOR)
    # Correctly rounded, as a small power magnifies the last bit.
    raised = np.power(base, power, dtype=FLOAT64).astype(x.dtype)
    return np.where(power == 0, np.log(base), (raised - 1) / power)


def _piecewise(x: Array, bounds: Array, slopes: Array, intercepts: Array) -> Array:
    """Constant outside the bounds. A bound belongs to the piece below it."""
    if (bounds[1:] < bounds[:-1]).any():
        raise InvalidError("the bounds of each function must be sorted")
    piece = np.where(x >= bounds[-1], len(slopes) - 1, np.searchsorted(bounds[1:-1], x))
    piece[x <= bounds[0]] = 0
    return slopes[piece] * np.clip(x, bounds[0], bounds[-1]) + intercepts[piece]


@kernel("PiecewiseLinearTransform")
def piecewise(
    ctx: Context,
    op: Op,
    x: Array,
    bounds: Array | None = None,
    slopes: Array | None = None,
    intercepts: Array | None = None,
) -> Array:
    count = int(features.pieces(op, x, bounds, slopes, intercepts)[0] or 0)
    given = [table for table in (bounds, slopes, intercepts) if table is not None]
    tables = [table.reshape(count, -1) for table in given or op.decoded(features.stated_pieces)]
    y = ctx.output(x.shape, FLOAT32)
    columns, results = ragged.as_matrix(x).T, ragged.as_matrix(y).T
    for column, result, *function in zip(columns[-count:], results[-count:], *tables):
        result[...] = _piecewise(column, *function)
    if count < len(columns):  # the two probabilities of a binary classifier
        results[0] = 1 - results[1]
    return y


@kernel("IndexHash")
def index_hash(ctx: Context, op: Op, ids: Array) -> Array:
    y = ctx.output(ids.shape, ids.dtype)
    y[...] = features.hash_start(op, ids.dtype)
    for shift in range(0, 8 * ids.itemsize, 8):
        y *= features.HASH_FACTOR
        y += (ids >> shift).astype(INT8)
    return np.mod(y, op.get_int("modulo"), out=y)


@kernel("NGramFromCategorical")
def ngram(ctx: Context, op: Op, x: Array) -> Array:
    y = ragged.full(ctx, features.ngram(op, x), 0)
    for column, values, weight in op.decoded(features.categories):
        exact = ragged.as_matrix(x)[:, column].astype(FLOAT64)
        rounded = np.trunc(exact + np.copysign(0.5, exact)).astype(INT64)  # ties away from 0
        y += weight * np.maximum(ragged.find(values, rounded), 0)
    return y
