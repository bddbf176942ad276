"""The budget of memory and work for what is computed while a model loads.

Work is counted and not timed, so a model that loads on one machine loads on all. One unit is about
what it takes to read or write a byte. The budget grows with the data that the model's files hold.
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass

import numpy as np

from c2conv import limits

STEP_WORK = 200_000
"""The work of handling one node that a loop or a function repeats, whatever its size."""

_PRODUCTS_PER_UNIT = 8  # multiply-adds run in vectors, on data that is in the cache
_BYTES_PER_STORED_BYTE = 32  # dequantizing and transposing makes a few float copies of a weight
_WORK_PER_STORED_BYTE = 256
_FOLDED_BYTES = 1 << 26
_TRIVIAL_WORK = 1 << 12


@dataclass
class _Totals:
    """The bytes that a model's files supply, and what all steps of its load have spent."""

    stored: int = 0
    bytes: int = 0
    work: int = 0


_current_load: ContextVar[_Totals | None] = ContextVar("current_load", default=None)


@contextmanager
def one_budget() -> Iterator[None]:
    """Make all steps inside the block draw on one budget. An inner block joins the outer one."""
    token = _current_load.set(_current_load.get() or _Totals())
    try:
        yield
    finally:
        _current_load.reset(token)


class Budget:
    """One step's access to the budget of the current load. Outside a load it has its own."""

    def __init__(self, stored: int = 0) -> None:
        """`stored` is the size of the weights that the step starts from."""
        self._totals = _current_load.get() or _Totals()
        self._weights = 0
        self._folded = 0
        # Weights that an earlier step computed come from no file, so they raise no limit.
        self._computed = min(stored, self._totals.bytes)
        self.add_stored(stored)

    def add_stored(self, size: int) -> None:
        """Count bytes that the files supply. All steps see the same files, so they count once."""
        self._weights += size
        self._totals.stored = max(self._totals.stored, self._weights - self._computed)

    def _after(self, size: int, work: int) -> tuple[int, int]:
        """Return what would count against the two limits, once that much more is spent."""
        totals = self._totals
        return (
            totals.bytes + size - _BYTES_PER_STORED_BYTE * totals.stored,
            totals.work + work - _WORK_PER_STORED_BYTE * totals.stored,
        )

    def check(self, what: str, size: int = 0, work: int = 0) -> None:
        """Raise LimitError unless that much is left. `what` names the computation."""
        size, work = self._after(size, work)
        limits.FILL_BYTES.check(size, f"{what} needs")
        limits.LOAD_WORK.check(work, f"{what} needs")

    def spend(self, what: str, size: int = 0, work: int = 0) -> None:
        self.check(what, size, work)
        self._totals.bytes += size
        self._totals.work += work

    def spend_on_folding(self, size: int, work: int) -> bool:
        """Pay for folding an operator, or return False if it must be left to the run.

        Folding is optional, and a load walks over a model several times, so each walk gets only a
        part of the memory, and half of the work is left to the steps that cannot be skipped.
        Arithmetic on shapes is always folded.
        """
        if size + work <= _TRIVIAL_WORK:
            return True
        most_bytes = limits.FILL_BYTES.value
        share = min(
            _FOLDED_BYTES + _BYTES_PER_STORED_BYTE * self._weights, most_bytes + self._weights
        )
        all_bytes, all_work = self._after(size, work)
        fits = all_bytes <= most_bytes and all_work <= limits.LOAD_WORK.value // 2
        if not fits or self._folded + size > share:
            return False
        self._folded += size
        self.spend("folding", size, work)
        return True

    def refund(self, size: int) -> None:
        """Take back the bytes of a result that turned out to be a view."""
        self._folded = max(self._folded - size, 0)
        self._totals.bytes = max(self._totals.bytes - size, 0)


def bytes_in(arrays: Iterable[object]) -> int:
    """Return the size of the arrays among the items, with the text of their strings."""
    return sum(
        array.nbytes + (sum(map(len, array.flat)) if array.dtype.hasobject else 0)
        for array in arrays
        if isinstance(array, np.ndarray)
    )


def is_view(result: object, inputs: Iterable[object]) -> bool:
    """Whether a result lies in the memory of an input, and so takes none of its own."""
    arrays = (array for array in inputs if isinstance(array, np.ndarray))
    return isinstance(result, np.ndarray) and any(np.may_share_memory(result, a) for a in arrays)


def product_work(op_type: str, inputs: Sequence[Sequence[int]], results: int) -> int:
    """Estimate the work of an operator of Caffe2 or ONNX that reads its inputs many times over.

    `inputs` holds their shapes, and `results` is the number of elements that it makes.
    """
    if len(inputs) < 2:
        return 0
    first, second = math.prod(inputs[0]), math.prod(inputs[1])
    if "Conv" in op_type:
        uses = first if "Transpose" in op_type else results
        return uses * math.prod(inputs[1][1:]) // _PRODUCTS_PER_UNIT
    if any(word in op_type for word in ("MatMul", "Gemm", "FC", "Einsum")):
        return math.isqrt(first * second * results) // _PRODUCTS_PER_UNIT  # (mk * kn * mn) ** 0.5
    return 0
