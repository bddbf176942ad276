"""What an operator on constants would cost, so that the budget for loading can refuse it first."""

from __future__ import annotations

import math
import re
from collections.abc import Sequence

from c2conv.budget import bytes_in, product_work
from c2conv.netdef.blobs import Array
from c2conv.netdef.net import Op
from c2conv.ops.core.registry import Inputs

# These may combine each element of their inputs with each other one. No real model runs them on
# large constants, so a rough bound serves.
_ALL_PAIRS = re.compile(r"NMS|Proposals|Vote|Heatmap|BeamSearch|Viterbi|HSoftmax|LSTM$|^TT$|^LC")
_LOOKUP = re.compile(r"Sparse(Lengths|Sorted|Unsorted)")
_SAMPLES_PER_BIN = 1 << 14  # the boxes' values decide, so this stands for a very large box


def cost_of(op: Op, inputs: Inputs, outputs: Inputs) -> tuple[int, int]:
    """Estimate the bytes that an operator makes and the work that it takes, before it runs."""
    arrays = [t.const for t in inputs if t and t.const is not None]
    size = sum(t.nbytes or 0 for t in outputs if t)
    count = sum((t.nbytes or 0) // t.dtype.itemsize for t in outputs if t)
    return size, bytes_in(arrays) + size + (_rereading(op, arrays, count) if arrays else 0)


def _rereading(op: Op, arrays: Sequence[Array], results: int) -> int:
    """Estimate the work of an operator that reads its inputs many times over."""
    first = arrays[0]
    if "RoI" in op.type:
        return results * max(first.size, _SAMPLES_PER_BIN, op.get_int("sampling_ratio", 0) ** 2)
    if "Pool" in op.type:
        sides = [op.get_int(f"kernel{axis}", 1) for axis in ("", "", "_h", "_w")]
        return results * min(abs(math.prod([*sides, *op.get_ints("kernels")])), first.size)
    if op.type == "LRN":
        return results * max(op.get_int("size", 1), 1)
    if _LOOKUP.match(op.type) and first.ndim:
        return first[:1].nbytes * max((array.size for array in arrays[1:]), default=0)
    if _ALL_PAIRS.search(op.type):
        return sum(array.size for array in arrays) ** 2
    return product_work(op.type, [array.shape for array in arrays], results)
