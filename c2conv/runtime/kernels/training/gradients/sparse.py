"""Gradients of merged features, of tensor-train lookups and of the hierarchical softmax."""

from __future__ import annotations

import math

import numpy as np

from c2conv.netdef.blobs import Array
from c2conv.netdef.net import Op
from c2conv.ops.nn.hsoftmax import LEAST_PROBABILITY
from c2conv.ops.sparse.merge_features import MERGES, grouped
from c2conv.ops.training.gradients import forward_of, gradient_types
from c2conv.runtime.context import Context
from c2conv.runtime.kernels.core import ragged
from c2conv.runtime.kernels.core.arrays import as_matrix
from c2conv.runtime.kernels.nn.hsoftmax import visits
from c2conv.runtime.registry import kernel


@kernel(*gradient_types(*MERGES))
def merge(ctx: Context, op: Op, *inputs: Array) -> list[Array]:
    """The inputs are each group's lengths and presence, as far as it has them, and the gradient."""
    how, dy = MERGES[forward_of(op).type], inputs[-1]
    is_scalar, parts = how.value_inputs == 1, []
    groups = grouped(inputs[:-1], 1 if is_scalar else 2)
    for group in groups:
        owners = np.flatnonzero(group[-1]) if how.is_single else ragged.segment_ids(group[0])
        if is_scalar:
            parts.append((owners, np.ones_like(owners)))
        else:
            parts.append((owners, group[0][owners] if how.is_single else group[1]))
    owners, sizes = (np.concatenate(alike) for alike in zip(*parts))
    ragged.check_lengths(sizes, len(dy))
    order, items = np.argsort(owners, kind="stable"), np.empty_like(dy)
    items[ragged.spans(ragged.starts_of(sizes)[order], sizes[order])] = dy
    results = np.split(items, np.cumsum([own.sum() for _, own in parts])[:-1])
    if how.is_single and is_scalar:  # such an input has a value for absent features too
        for index, (presence,) in enumerate(groups):
            values = np.full(len(presence), ragged.zero_of(dy.dtype), dy.dtype)
            values[presence] = results[index]
            results[index] = values
    return results


@kernel("TTSparseLengthsSumGradient")
def tensor_train(ctx: Context, op: Op, *inputs: Array) -> list[Array]:
    *cores, lengths, after_one, after_two, digits, dy = inputs
    count = len(digits)
    upstream = dy[ragged.segment_ids(lengths, count)]
    results = [np.zeros_like(core) for core in cores]
    for i, product in (2, after_two), (1, after_one), (0, np.ones((count, 1, 1), dy.dtype)):
        ragged.check_indices(digits[:, i], len(cores[i]))
        _, rows, rank = product.shape
        factors = cores[i][digits[:, i]]
        columns = math.prod(factors.shape[1:]) // rank
        upstream = upstream.reshape(count, rows, columns)
        np.add.at(results[i], digits[:, i], (product.mT @ upstream).reshape(factors.shape))
        upstream = upstream @ factors.reshape(count, rank, columns).mT
    return results


@kernel("HSoftmaxGradient")
def hierarchical_softmax(ctx: Context, op: Op, *inputs: Array) -> list[Array]:
    x, weights, bias, labels, saved, dy = inputs
    matrix = as_matrix(weights)
    samples = x.reshape(labels.size, matrix.shape[1])
    dx, dweights, dbias, dsaved = map(np.zeros_like, (samples, matrix, bias, saved))
    for visit in visits(op, labels, len(weights)):
        shares, chosen = saved[visit.probabilities], (np.arange(len(visit.samples)), visit.targets)
        dshares = np.zeros_like(shares)
        dshares[chosen] = -dy[visit.samples] / np.maximum(shares[chosen], LEAST_PROBABILITY)
        dlogits = shares * (dshares - (shares * dshares).sum(1, keepdims=True))
        dsaved[visit.logits], dsaved[visit.probabilities] = dlogits, dshares
        np.add.at(dx, visit.samples, dlogits @ matrix[visit.rows])
        dweights[visit.rows] += dlogits.T @ samples[visit.samples]
        dbias[visit.rows] += dlogits.sum(0)
    return [dx.reshape(x.shape), dweights.reshape(weights.shape), dbias, dsaved]
