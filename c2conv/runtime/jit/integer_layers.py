"""Int8 convolutions with exact 32-bit sums. Images come flattened, padded and channels last."""

from __future__ import annotations

from typing import TypeAlias

import numpy as np

from c2conv.netdef.blobs import Array
from c2conv.runtime.jit import jit
from c2conv.runtime.jit.integer_lanes import (
    LANES,
    add_products,
    broadcast_pair,
    interleave,
    load,
    store,
    widen,
)
from c2conv.runtime.jit.parallel import task

_BLOCK = 96  # output pixels processed at a time; a multiple of both tile sizes, 6 and 4

# These are plain tuples, since passing a named tuple to numba takes as long as a small layer.
Sweep: TypeAlias = tuple[Array, int, Array, int, int, Array]
"""Where the windows and the output pixels lie in one image, for each line of the output:

0. the input element at which each line's first window starts,
1. the distance from one window to the next,
2. the number of each line's first output pixel,
3. the distance from one output pixel to the next,
4. how many pixels a line has,
5. the offset of each tap (position of the kernel) within a window.
"""
Filters: TypeAlias = tuple[Array, Array, int, int]
"""Weights packed in panels of `LANES` filters. A group's last panel may overlap the one before.

0. the int16 weights, as [group, panel, pair, filter, 2],
1. the int32 bias, as [group, panel, filter],
2. the number of input channels in a group,
3. the number of output channels in a group, which is at least `LANES`.
"""
Rounding: TypeAlias = tuple[int, int, int, int] | None
"""A 31-bit fraction, a right shift, the zero point and the smallest byte. None keeps the sums."""


@task
def count_pixels(sweep: Sweep, x: Array) -> int:
    return len(x) * len(sweep[0]) * sweep[4]


@task
def locate_block(
    sweep: Sweep, x: Array, y: Array, first: int, sources: Array, targets: Array
) -> int:
    """Find the input and output offsets of the pixels from `first` on, and return their count.

    Unused entries repeat the last pixel, so that the loops can always compute whole tiles.
    """
    line_sources, source_step, line_targets, target_step, length, _ = sweep
    lines = len(line_sources)
    count = min(len(sources), count_pixels(sweep, x) - first)
    line, pixel = divmod(first, length)
    image, line = divmod(line, lines)
    for i in range(count):
        sources[i] = image * x.shape[1] + line_sources[line] + pixel * source_step
        number = image * y.shape[1] + line_targets[line] + pixel * target_step
        targets[i] = number * y.shape[2]
        pixel += 1
        if pixel == length:
            pixel, line = 0, line + 1
            if line == lines:
                line, image = 0, image + 1
    for i in range(count, len(sources)):
        sources[i], targets[i] = sources[count - 1], targets[count - 1]
    return count


@jit
def _unroll_windows(
    x: Array, sources: Array, first: int, taps: Array, depth: int, rows: Array
) -> None:
    """Copy each window into a row of 16-bit factors, as im2col does.

    A vector may write past a tap's end. The next tap overwrites that, or its weight is 0.
    """
    pitch = rows.shape[1]
    for tap in range(len(taps)):
        offset = first + taps[tap]
        if sources[-1] + offset + LANES > len(x):
            for row in range(len(sources)):
                for k in range(depth):
                    rows[row, tap * depth + k] = x[sources[row] + offset + k]
            continue
        for start in range(0, depth, LANES):
            k = max(min(start, depth - LANES), 0)
            for row in range(len(sources)):
                widen(x, sources[row] + offset + k, rows, row * pitch + tap * depth + k)


@jit
def convolve(x: Array, sweep: Sweep, filters: Filters, rounding: Rounding, y: Array) -> None:
    """Convolve `x`, as [image, element], into `y`, as [image, pixel, channel].

    The inner loop keeps a tile of six pixels by one panel of filters in registers.
    """
    weights, bias, depth, width = filters
    groups, panels, pairs = weights.shape[:3]
    total, pitch = count_pixels(sweep, x), 2 * pairs + LANES
    block = min(_BLOCK, total // 6 * 6 + 6)
    sources, targets = np.empty(block, np.intp), np.empty(block, np.intp)
    rows, flat = np.empty((block, pitch), np.int16), x.reshape(-1)
    for first in range(0, total, block):
        count = locate_block(sweep, x, y, first, sources, targets)
        for group in range(groups):
            _unroll_windows(
                flat, sources[: -(-count // 6) * 6], group * depth, sweep[5], depth, rows
            )
            for panel in range(panels):
                index = group * panels + panel
                column = group * width + min(panel * LANES, width - LANES)
                for row in range(0, count, 6):
                    s0 = s1 = s2 = s3 = s4 = s5 = load(bias, index * LANES)
                    for pair in range(pairs):
                        w = load(weights, (index * pairs + pair) * 2 * LANES)
                        at = row * pitch + 2 * pair
                        s0 = add_products(s0, w, broadcast_pair(rows, at))
                        s1 = add_products(s1, w, broadcast_pair(rows, at + pitch))
                        s2 = add_products(s2, w, broadcast_pair(rows, at + 2 * pitch))
                        s3 = add_products(s3, w, broadcast_pair(rows, at + 3 * pitch))
                        s4 = add_products(s4, w, broadcast_pair(rows, at + 4 * pitch))
                        s5 = add_products(s5, w, broadcast_pair(rows, at + 5 * pitch))
                    store(y, targets[row] + column, s0, rounding)
                    store(y, targets[row + 1] + column, s1, rounding)
                    store(y, targets[row + 2] + column, s2, rounding)
                    store(y, targets[row + 3] + column, s3, rounding)
                    store(y, targets[row + 4] + column, s4, rounding)
                    store(y, targets[row + 5] + column, s5, rounding)


@jit
def convolve_depthwise(
    x: Array, sweep: Sweep, filters: Filters, rounding: Rounding, y: Array
) -> None:
    """Convolve each channel with its own filter. `filters` holds them all as one group.

    The inner loop keeps four pixels by one panel in registers, and takes two taps at a time.
    """
    weights, bias, _, width = filters
    taps, (panels, pairs) = sweep[5], weights.shape[1:3]
    sources, targets = np.empty(_BLOCK, np.intp), np.empty(_BLOCK, np.intp)
    firsts, seconds = taps[::2].copy(), np.append(taps, taps[-1])[1::2].copy()
    for first in range(0, count_pixels(sweep, x), _BLOCK):
        for row in range(0, locate_block(sweep, x, y, first, sources, targets), 4):
            x0, x1, x2, x3 = sources[row], sources[row + 1], sources[row + 2], sources[row + 3]
            y0, y1, y2, y3 = targets[row], targets[row + 1], targets[row + 2], targets[row + 3]
            for panel in range(panels):
                column = min(panel * LANES, width - LANES)
                s0 = s1 = s2 = s3 = load(bias, panel * LANES)
                for pair in range(pairs):
                    w = load(weights, (panel * pairs + pair) * 2 * LANES)
                    a, b = firsts[pair] + column, seconds[pair] + column
                    s0 = add_products(s0, w, interleave(x, x0 + a, x0 + b))
                    s1 = add_products(s1, w, interleave(x, x1 + a, x1 + b))
                    s2 = add_products(s2, w, interleave(x, x2 + a, x2 + b))
                    s3 = add_products(s3, w, interleave(x, x3 + a, x3 + b))
                store(y, y0 + column, s0, rounding)
                store(y, y1 + column, s1, rounding)
                store(y, y2 + column, s2, rounding)
                store(y, y3 + column, s3, rounding)
