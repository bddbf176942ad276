"""The fixed permutations of Caffe2's SortAndShuffle.

Caffe2 shuffles with a generator that it never seeds, so every run reads the records in the same
order. To give that order, this draws numbers as `std::shuffle` does in GCC's library.
"""

from __future__ import annotations

import numpy as np

from c2conv.netdef.blobs import Array

_MULTIPLIER, _MODULUS = 16807, 2**31 - 1  # Park and Miller's minimal standard generator
_RANGE = _MODULUS - 2


def caffe2_permutation(count: int) -> Array:
    state = 1

    def below(bound: int) -> int:
        nonlocal state
        while True:
            state = state * _MULTIPLIER % _MODULUS
            if (number := (state - 1) // (_RANGE // bound)) < bound:
                return number

    # Item i changes places with a random one of the items 0 to i. In a list that is short enough,
    # one number decides that for two items.
    if count * count > _RANGE:
        partners = [below(i + 1) for i in range(1, count)]
    else:
        partners = [below(2)] if count % 2 == 0 else []
        for i in range(len(partners) + 1, count, 2):
            partners += divmod(below((i + 1) * (i + 2)), i + 2)
    items = list(range(count))
    for i, partner in zip(range(1, count), partners):
        items[i], items[partner] = items[partner], items[i]
    return np.array(items, np.intp)
