"""A product of matrices whose rows and columns lie anywhere in memory.

Each matrix is a flat array and two tables of offsets: its element (i, j) is at `rows[i] +
columns[j]`. The windows of an image form such a matrix, so a convolution and its gradients need no
unrolled copy of it. Each result is summed in the same order on any number of threads.
"""

from __future__ import annotations

from functools import partial

import numpy as np
from numba import float32, intp, types, uintp

from c2conv.netdef.blobs import Array
from c2conv.runtime.jit import jit
from c2conv.runtime.jit.lanes import (
    LANES,
    REGISTERS,
    add,
    broadcast,
    multiply_add,
    prefetch,
    read,
    read_first,
    read_only,
    write,
    write_first,
)
from c2conv.runtime.jit.parallel import TEAM, Team, for_each, task

Matrix = tuple[Array, Array, Array, Array]
"""The elements as one row, and the offsets of the groups, of the rows and of the columns."""

# A tile of the result has 6 rows, and as many columns as the registers can then hold.
HEIGHT, PANEL = 6, REGISTERS // 8 * LANES
DEPTH = 512  # this many rows of a panel stay in the L2 cache
SCRATCH = (HEIGHT + DEPTH) * (PANEL + LANES) + LANES  # a tile, a panel, and room to align them
_OFFSETS = (uintp[::1],) * 3
_OPERAND = types.Tuple((read_only(np.float32, 2), *_OFFSETS))
_RESULT = types.Tuple((float32[:, ::1], *_OFFSETS))


@partial(jit, signature=(intp[::1], intp[::1], uintp[::1]))
def write_offsets(sizes: Array, steps: Array, result: Array) -> None:
    """List where the elements of some axes lie, in row-major order, counted from the lowest."""
    table, count = result.view(np.intp), 1
    table[0] = -(np.minimum(steps, 0) * (sizes - 1)).sum()
    for axis in range(len(sizes) - 1, -1, -1):
        for index in range(1, sizes[axis]):
            for i in range(count):
                table[index * count + i] = table[i] + index * steps[axis]
        count *= sizes[axis]


@task
def _find_runs(columns: Array, bounds: Array) -> int:
    """Write the bounds of the runs of adjacent columns, each of at most one vector.

    Return the number of bounds, or 0 if the runs are too short to repay vector instructions.
    """
    bounds[0], count = 0, 1
    for j in range(1, len(columns)):
        if columns[j] != columns[j - 1] + np.uintp(1) or j - bounds[count - 1] == LANES:
            bounds[count] = j
            count += 1
    bounds[count] = len(columns)
    return count + 1 if 3 * count <= len(columns) else 0


@task
def _pack(b: Array, base: int, rows: Array, columns: Array, runs: Array, panel: Array) -> None:
    """Copy part of a matrix into a panel, whose rows have room for a vector that overhangs."""
    for run in range(len(runs) - 1):
        j, length = runs[run], runs[run + 1] - runs[run]
        at = base + columns[j]
        for k in range(len(rows)):
            write(panel, k, j, read_first(b, 0, at + rows[k], length))
    if not len(runs):
        for k in range(len(rows)):
            at, line = base + rows[k], panel[k]
            for j in range(len(columns)):
                line[j] = b[0, at + columns[j]]


@task
def _multiply_tile(
    a: Array, base: int, rows: Array, depths: Array, panel: Array, tile: Array
) -> None:
    last = len(rows) - 1  # a lower tile repeats its last row
    r0, r1, r2 = base + rows[0], base + rows[min(1, last)], base + rows[min(2, last)]
    r3, r4, r5 = base + rows[min(3, last)], base + rows[min(4, last)], base + rows[last]
    s0 = s1 = s2 = s3 = s4 = s5 = broadcast(0, PANEL)
    ahead = r5 + (r5 - r0) + (r1 - r0)  # the last row of the next tile
    for k in range(len(depths)):
        values, at = read(panel, k, 0, PANEL), depths[k]
        prefetch(a, 0, ahead + at)
        s0 = multiply_add(values, broadcast(a[0, r0 + at], PANEL), s0)
        s1 = multiply_add(values, broadcast(a[0, r1 + at], PANEL), s1)
        s2 = multiply_add(values, broadcast(a[0, r2 + at], PANEL), s2)
        s3 = multiply_add(values, broadcast(a[0, r3 + at], PANEL), s3)
        s4 = multiply_add(values, broadcast(a[0, r4 + at], PANEL), s4)
        s5 = multiply_add(values, broadcast(a[0, r5 + at], PANEL), s5)
    write(tile, 0, 0, s0)
    write(tile, 1, 0, s1)
    write(tile, 2, 0, s2)
    write(tile, 3, 0, s3)
    write(tile, 4, 0, s4)
    write(tile, 5, 0, s5)


@task
def _store(
    tile: Array, c: Array, base: int, rows: Array, columns: Array, runs: Array, adds: bool
) -> None:
    for run in range(len(runs) - 1):
        j, length = runs[run], runs[run + 1] - runs[run]
        at = base + columns[j]
        for i in range(len(rows)):
            sums = read(tile, i, j, LANES)
            if adds:
                sums = add(sums, read_first(c, 0, at + rows[i], length))
            if length == LANES:  # a masked store is slow on some CPUs
                write(c, 0, at + rows[i], sums)
            else:
                write_first(c, 0, at + rows[i], sums, length)
    if not len(runs):
        for i in range(len(rows)):
            at, line = base + rows[i], tile[i]
            for j in range(len(columns)):
                c[0, at + columns[j]] = c[0, at + columns[j]] + line[j] if adds else line[j]


@task
def _multiply_block(
    index: int,
    thread: int,
    a: Matrix,
    b: Matrix,
    c: Matrix,
    height: int,
    scratch: Array,
    bounds: Array,
) -> None:
    """Compute `height` rows of one panel of one group."""
    left, left_groups, left_rows, left_depths = a
    right, right_groups, right_depths, right_columns = b
    result, result_groups, result_rows, result_columns = c
    index, block = divmod(index, -(-len(left_rows) // height))
    group, column = divmod(index, -(-len(right_columns) // PANEL))
    sources = right_columns[column * PANEL : (column + 1) * PANEL]
    targets = result_columns[column * PANEL : (column + 1) * PANEL]
    source_runs = bounds[thread, 0][: _find_runs(sources, bounds[thread, 0])]
    target_runs = bounds[thread, 1][: _find_runs(targets, bounds[thread, 1])]
    tile, panel = scratch[thread, :HEIGHT], scratch[thread, HEIGHT:]
    if len(sources) < PANEL:  # stale denormal numbers would slow the arithmetic
        panel[: len(left_depths)] = 0
    for k in range(0, len(left_depths), DEPTH):
        _pack(right, right_groups[group], right_depths[k : k + DEPTH], sources, source_runs, panel)
        depths = left_depths[k : k + DEPTH]
        for i in range(block * height, min((block + 1) * height, len(left_rows)), HEIGHT):
            _multiply_tile(left, left_groups[group], left_rows[i : i + HEIGHT], depths, panel, tile)
            rows = result_rows[i : i + HEIGHT]
            _store(tile, result, result_groups[group], rows, targets, target_runs, k > 0)


@partial(jit, signature=(_OPERAND, _OPERAND, _RESULT, float32[:, ::1], TEAM))
def multiply(a: Matrix, b: Matrix, c: Matrix, memory: Array, team: Team) -> None:
    """Compute `c = a @ b` in each group. No table may be empty.

    `memory` has a row of `SCRATCH` floats for each thread.
    """
    threads, tiles = team[0], -(-len(a[2]) // HEIGHT)
    panels = len(a[1]) * -(-len(b[3]) // PANEL)
    # Each block of rows packs the panel again, so rows are split only to keep the threads busy.
    height = HEIGHT * -(-tiles // -(-(4 * threads - 3) // panels))
    aligned = memory.ravel()[-(np.intp(memory.ctypes.data) // 4) % LANES :]
    aligned = aligned[: threads * (SCRATCH - LANES)]
    scratch = aligned.reshape(threads, -1, PANEL + LANES)
    bounds = np.empty((threads, 2, PANEL + 1), np.intp)
    count = panels * -(-len(a[2]) // height)
    for_each(_multiply_block, count, team, (a, b, c, height, scratch, bounds))
