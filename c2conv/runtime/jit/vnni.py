"""Int8 convolutions with AVX-512 VNNI, which adds four products of bytes to each 32-bit lane.

The instruction takes signed weights. So the weights are stored less 128, and each sum is corrected
by the sum of its window's bytes. `integer_layers.py` has the loops for all other processors.
"""

from __future__ import annotations

from typing import Any, TypeAlias

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils, registry

from c2conv.netdef.blobs import Array
from c2conv.runtime.jit import jit
from c2conv.runtime.jit.integer_layers import Sweep, count_pixels, locate_block
from c2conv.runtime.jit.llvm import I32, call, intrinsic, shuffle
from c2conv.runtime.jit.parallel import Team, for_each, task

PANEL = 64  # filters, in four vectors
_ROWS = 6  # pixels of a tile, whose 24 vectors of sums stay in registers
_BLOCK = 16 * _ROWS
_VECTOR = ir.VectorType(I32, 16)
_BYTES = ir.VectorType(ir.IntType(8), 64)

Filters: TypeAlias = tuple[Array, Array, int]
"""Weights packed in panels of `PANEL` filters, padded with zeros.

0. the int8 weights, as [group, panel, quad, filter, 4],
1. 128 minus each filter's zero point, as int32 [group, filter],
2. the number of input channels in a group.
"""


def is_available() -> bool:
    """Whether numba compiles for a processor that has the instruction."""
    return "+avx512vnni" in registry.cpu_target.target_context.codegen().magic_tuple()[2].split(",")


def _dot_products(builder: Any, sums: Any, unsigned: Any, signed: Any) -> Any:
    return call(builder, "llvm.x86.avx512.vpdpbusd.512", _VECTOR, sums, unsigned, signed)


@intrinsic
def _multiply_tile(typing: Any, rows: Any, first: Any, count: Any, panel: Any, tile: Any) -> Any:
    """Multiply a constant `count` of rows, from `first` on, by a panel of filters, into `tile`."""
    if not isinstance(count, types.IntegerLiteral):
        return None

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        x, w, y = (
            context.make_array(signature.args[i])(context, builder, arguments[i]) for i in (0, 3, 4)
        )
        index, vectors = arguments[1].type, PANEL // _VECTOR.count

        def item(array: Any, kind: Any, position: Any) -> Any:
            return builder.gep(builder.bitcast(array.data, kind.as_pointer()), [position])

        quads = builder.extract_value(w.shape, 0)
        pitch = builder.lshr(builder.extract_value(x.shape, 1), index(2))
        starts = [
            builder.mul(builder.add(arguments[1], index(row)), pitch)
            for row in range(count.literal_value)
        ]
        sums = [
            cgutils.alloca_once_value(builder, _VECTOR(None)) for _ in range(len(starts) * vectors)
        ]
        with cgutils.for_range(builder, quads) as loop:
            at = builder.mul(loop.index, index(vectors))
            weights = [
                builder.load(item(w, _VECTOR, builder.add(at, index(i))), align=1)
                for i in range(vectors)
            ]
            for row, start in enumerate(starts):
                quad = builder.load(item(x, I32, builder.add(start, loop.index)), align=1)
                quad = builder.insert_element(_VECTOR(None), quad, I32(0))
                quad = shuffle(builder, quad, [0] * _VECTOR.count)
                for total, vector in zip(sums[row * vectors :], weights):
                    builder.store(_dot_products(builder, builder.load(total), quad, vector), total)
        for i, total in enumerate(sums):
            builder.store(builder.load(total), item(y, _VECTOR, index(i)), align=1)
        return context.get_dummy_value()

    return types.void(rows, types.intp, count, panel, tile), generate


@intrinsic
def _copy_bytes(typing: Any, source: Any, start: Any, target: Any, at: Any, count: Any) -> Any:
    """Copy up to 64 bytes between flat positions, touching no byte beyond them."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        pointers = [
            builder.gep(
                context.make_array(signature.args[i])(context, builder, arguments[i]).data,
                [arguments[i + 1]],
            )
            for i in (0, 2)
        ]
        word, lanes = arguments[4].type, _BYTES.count
        bits = builder.lshr(word(-1), builder.sub(word(lanes), arguments[4]))
        mask = builder.bitcast(bits, ir.VectorType(ir.IntType(1), lanes))
        here, there = (builder.bitcast(pointer, _BYTES.as_pointer()) for pointer in pointers)
        data = call(builder, "llvm.masked.load.v64i8.p0", _BYTES, here, I32(1), mask, _BYTES(None))
        call(builder, "llvm.masked.store.v64i8.p0", ir.VoidType(), data, there, I32(1), mask)
        return context.get_dummy_value()

    return types.void(source, types.intp, target, types.intp, types.intp), generate


@task
def _unroll_windows(
    x: Array, sources: Array, first: int, taps: Array, depth: int, rows: Array, totals: Array
) -> None:
    """Copy each window into a row, as im2col does, and add up each row."""
    pitch = rows.shape[1]
    for row in range(len(sources)):
        for tap in range(len(taps)):
            start, at = sources[row] + first + taps[tap], row * pitch + tap * depth
            for k in range(0, depth, 64):
                _copy_bytes(x, start + k, rows, at + k, min(depth - k, 64))
    for row in range(len(sources)):
        total = np.int32(0)
        for k in range(pitch):
            total = np.int32(total + np.int32(rows[row, k]))
        totals[row] = total


@task
def _convolve_part(
    index: int,
    thread: int,
    x: Array,
    sweep: Sweep,
    filters: Filters,
    y: Array,
    sums: Array,
    shares: int,
    room: tuple[Array, Array, Array, Array],
) -> None:
    """Compute one block of pixels, for one of `shares` parts of each group's filters."""
    weights, corrections, depth = filters
    groups, panels = weights.shape[:2]
    rows, totals, tile = room[1][thread], room[2][thread], room[3][thread]
    sources, targets = room[0][thread, 0], room[0][thread, 1]
    block, share = divmod(index, shares)
    count = locate_block(sweep, x, y, block * len(rows), sources, targets)
    for group in range(groups):
        _unroll_windows(x, sources[:count], group * depth, sweep[5], depth, rows, totals)
        for panel in range(share * panels // shares, (share + 1) * panels // shares):
            packed, factors = weights[group, panel], corrections[group, panel * PANEL :][:PANEL]
            row, column = 0, group * corrections.shape[1] + panel * PANEL
            while row < count:
                height = _ROWS if count - row >= _ROWS else 2 if count - row >= 2 else 1
                if height == _ROWS:
                    _multiply_tile(rows, row, _ROWS, packed, tile)
                elif height == 2:
                    _multiply_tile(rows, row, 2, packed, tile)
                else:
                    _multiply_tile(rows, row, 1, packed, tile)
                for i in range(height):
                    at, total = np.uintp(targets[row + i] + column), totals[row + i]
                    for j in range(len(factors)):
                        sums[at + np.uintp(j)] = tile[i, j] + total * factors[j]
                row += height


@jit
def convolve(x: Array, sweep: Sweep, filters: Filters, y: Array, team: Team) -> None:
    """Convolve `x`, as [image, element], into the int32 sums `y`, as [image, pixel, channel]."""
    panels, quads = filters[0].shape[1:3]
    pixels, threads = count_pixels(sweep, x), team[0]
    block = min(_BLOCK, pixels)
    blocks = -(-pixels // block)
    shares = 1 if blocks >= 4 * threads else min(threads, panels)
    room = (
        np.empty((threads, 2, block), np.intp),
        np.zeros((threads, block, -(-quads // 16) * 64), np.uint8),
        np.empty((threads, _BLOCK), np.int32),
        np.empty((threads, _ROWS, PANEL), np.int32),
    )
    arguments = x, sweep, filters, y, y.reshape(-1), shares, room
    for_each(_convolve_part, blocks * shares, team, arguments)
