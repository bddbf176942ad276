"""The search of the engine GREEDY, which narrows a row's range to lower its quantization error."""

from __future__ import annotations

import numpy as np

from c2conv.netdef.blobs import Array
from c2conv.runtime.jit import jit
from c2conv.runtime.jit.parallel import Team, for_each, task

_BINS = 200
_BINS_KEPT = 168  # the search gives up at most 16% of the range
_LARGEST_HALF = np.float32(65504)
_SMALLEST_NORMAL_HALF = np.float32(2**-14)


@task
def _as_half(value: np.float32) -> np.float32:
    """Round to float16, which numba lacks, by adding a number whose last bit is a half's."""
    size = np.float32(max(abs(value), _SMALLEST_NORMAL_HALF))
    power = np.uint32(size.view(np.uint32) & 0x7F800000).view(np.float32)
    shift = power * np.float32(1.5 * 2**13)
    rounded = (value + shift) - shift
    return rounded if abs(rounded) <= _LARGEST_HALF else value * np.float32(np.inf)


@task
def _error(row: Array, low: np.float32, high: np.float32, top: np.float32, squares: Array) -> float:
    """Return the distance from a row to its quantized form, for one range."""
    low = _as_half(low)
    scale = np.float32(1) if high == low else _as_half((high - low) / top)
    inverse, zero = np.float32(1) / scale, np.float32(0)
    for i in range(len(row)):
        code = np.rint((row[i] - low) * inverse)
        code = top if top < code else code
        error = row[i] - ((code if code > zero else zero) * scale + low)
        squares[i] = error * error
    total = zero
    for square in squares:  # in order, as the rounding of this sum decides between close ranges
        total += square
    return np.sqrt(total)


@task
def _search(index: int, thread: int, x: Array, top: np.float32, ends: Array, room: Array) -> None:
    """Move the better of the two ends inward, a bin at a time, and keep the best local minimum."""
    row, low, high, squares = x[index], ends[0, index], ends[1, index], room[thread, 0]
    step = (high - low) / np.float32(_BINS)
    best = error = _error(row, low, high, top, squares)
    for _ in range(_BINS):  # a step that is lost in rounding would never end the search
        if not low + np.float32(_BINS_KEPT) * step < high:
            break
        from_below = _error(row, low + step, high, top, squares)
        from_above = _error(row, low, high - step, top, squares)
        if error < from_below and error < from_above and error < best:
            best, ends[0, index], ends[1, index] = error, low, high
        if from_below < from_above:
            low, error = low + step, from_below
        else:
            high, error = high - step, from_above


@jit
def narrow_ranges(x: Array, bits: int, ends: Array, team: Team) -> None:
    """Narrow `ends`, which holds the minima of the rows of `x` and then their maxima."""
    # Spare rows keep two threads' squares off one cache line.
    room = np.empty((team[0], 2 + 16 // x.shape[1], x.shape[1]), np.float32)
    for_each(_search, len(x), team, (x, np.float32(2**bits - 1), ends, room))
