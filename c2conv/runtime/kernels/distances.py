"""Kernels for distances between rows."""

from __future__ import annotations

import math

import numpy as np

from c2conv.netdef.blobs import Array
from c2conv.netdef.net import Op
from c2conv.ops import distances
from c2conv.runtime.context import Context
from c2conv.runtime.registry import kernel


def _rows(op: Op, a: Array, b: Array) -> tuple[Array, Array]:
    distances.distance(op, a, b)
    shape = math.prod(a.shape[:1]), math.prod(a.shape[1:])
    return a.reshape(shape), b.reshape(shape)


def _dots(a: Array, b: Array) -> Array:
    return np.einsum("ij,ij->i", a, b)


@kernel("L1Distance")
def l1_distance(ctx: Context, op: Op, a: Array, b: Array) -> Array:
    difference = np.subtract(*_rows(op, a, b))
    return np.abs(difference, out=difference).sum(1)


@kernel("SquaredL2Distance")
def squared_l2_distance(ctx: Context, op: Op, a: Array, b: Array) -> Array:
    difference = np.subtract(*_rows(op, a, b))
    return _dots(difference, difference) / 2


@kernel("CosineSimilarity")
def cosine_similarity(ctx: Context, op: Op, a: Array, b: Array) -> Array:
    a, b = _rows(op, a, b)
    first, second = (np.maximum(_dots(x, x), distances.LEAST_SQUARED_NORM) for x in (a, b))
    return _dots(a, b) / np.sqrt(first * second)
