"""Cores for the operator TT, a fully connected layer that is stored as a tensor train.

Core i has the shape [tt_ranks[i], inp_sizes[i], out_sizes[i], tt_ranks[i + 1]]. The functions
return all cores in one flat float32 vector.
"""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from c2conv.netdef.blobs import Array

Sizes = Sequence[int]


def _core_shapes(inp_sizes: Sizes, out_sizes: Sizes, tt_ranks: Sizes) -> list[tuple[int, ...]]:
    if not len(inp_sizes) == len(out_sizes) == len(tt_ranks) - 1:
        raise AssertionError("TT needs as many inp_sizes as out_sizes, and one more of tt_ranks")
    return list(zip(tt_ranks, inp_sizes, out_sizes, tt_ranks[1:]))


def _joined(cores: Sequence[Array]) -> Array:
    return np.concatenate([core.ravel() for core in cores]).astype(np.float32)


def init_tt_cores(inp_sizes: Sizes, out_sizes: Sizes, tt_ranks: Sizes, seed: int = 1234) -> Array:
    """Draw cores to train from, all but the last orthogonal. This calls `np.random.seed`."""
    np.random.seed(seed)
    shapes = _core_shapes(inp_sizes, out_sizes, tt_ranks)
    cores: list[Array] = []
    carry = np.eye(tt_ranks[0])
    for rank, *others in shapes:
        core = (carry @ np.random.normal(size=(rank, math.prod(others)))).reshape(-1, others[-1])
        if len(cores) < len(shapes) - 1:
            core, carry = np.linalg.qr(core)
        cores.append(core)
    fan_in = (math.prod(inp_sizes) * math.prod(tt_ranks)) ** (1 / len(shapes))
    return _joined(cores) * np.float32(0.1 / fan_in)


def matrix_to_tt(W: Array, inp_sizes: Sizes, out_sizes: Sizes, tt_ranks: Sizes) -> Array:
    """Approximate an FC's weights by truncated SVDs, and lay the cores out as TT reads them."""
    *shapes, last = _core_shapes(inp_sizes, out_sizes, tt_ranks)
    if W.shape != (math.prod(inp_sizes), math.prod(out_sizes)):
        raise AssertionError(f"the sizes do not multiply to the shape of W, {W.shape}")
    paired = np.arange(2 * len(inp_sizes)).reshape(2, -1).T.ravel()
    cores, rest = [], W.T.reshape(*inp_sizes, *out_sizes).transpose(paired)
    for *others, rank in shapes:
        left, values, right = np.linalg.svd(rest.reshape(math.prod(others), -1), False)
        cores.append(left[:, :rank].reshape(*others, rank))
        rest = values[:rank, None] * right[:rank]
    cores.append(rest.reshape(last))
    return _joined([core.transpose(1, 3, 0, 2) for core in reversed(cores)])
