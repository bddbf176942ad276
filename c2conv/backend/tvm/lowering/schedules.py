"""Ranks the ways to run a convolution by a rough count of cycles."""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

from c2conv.backend.tvm.cpu import Cpu
from c2conv.backend.tvm.kernels.base import Pair, ceil_div
from c2conv.backend.tvm.kernels.winograd import MOST_POINTS

_L3_BYTES = 6 << 20  # what one layer can count on
_MEMORY_BYTES_PER_CYCLE = 4
_TRANSFORM_CYCLES = 9  # for one vector at one point
_FEWEST_SHARED_PRODUCTS = 50_000  # of vectors; fewer take as long as it takes to hand them over
_FEWEST_WINOGRAD_CHANNELS = 12


@dataclass(frozen=True)
class Layer:
    images: int
    size: Pair  # of the result
    channels: int
    outputs: int
    taps: Pair
    strides: Pair
    dilations: Pair

    @property
    def pixels(self) -> int:
        return self.images * self.size[0] * self.size[1]

    @property
    def depth(self) -> int:
        return self.channels * self.taps[0] * self.taps[1]

    @property
    def folded(self) -> Layer:
        """With each cell of a stride's pixels as one pixel."""
        (down, across), (tall, wide) = self.strides, self.taps
        taps = ceil_div(tall, down), ceil_div(wide, across)
        return replace(self, channels=self.channels * down * across, taps=taps, strides=(1, 1))


class Schedule(NamedTuple):
    tile: Pair | None  # Winograd's, or None for direct convolution
    rows: int
    columns: int
    blocks: int
    groups: int


def ranked(layer: Layer, cpu: Cpu, threads: int) -> list[Schedule]:
    """The likely best first. The next few differ from it in kind, as timing them tells the most."""
    if layer.pixels * layer.depth * cpu.vectors(layer.outputs) < _FEWEST_SHARED_PRODUCTS:
        threads = 1
    found = sorted(
        [*_direct(layer, cpu, threads), *_winograd(layer, cpu, threads)], key=lambda f: f[0]
    )
    close = [(cycles, schedule) for cycles, schedule in found if cycles <= 1.35 * found[0][0]]
    chosen: list[Schedule] = []
    while close and len(chosen) < 8:
        entry = min(close, key=lambda entry: entry[0] * _sameness(entry[1], chosen))
        close.remove(entry)
        chosen.append(entry[1])
    return chosen


def _sameness(schedule: Schedule, chosen: list[Schedule]) -> float:
    same = [other for other in chosen if other.tile == schedule.tile]
    alike = sum(
        (other.columns == schedule.columns) + (other.rows == schedule.rows) for other in same
    )
    return 1 + 0.05 * len(same) + 0.03 * alike


def _register_tiles(
    count: int, vectors: int, cpu: Cpu, scattered: bool
) -> Iterator[tuple[float, int, int]]:
    """Cycles for one step of the sum over all `count` rows, with each tile that fits."""

    def cycles(rows: int, columns: int) -> float:
        return max(rows * columns, 1.25 * rows + 2 * columns, 8) + 0.25 * rows + 0.2 * columns

    for columns in range(1, min(vectors, 6) + 1):
        most = min((cpu.registers - 1 - columns) // columns, 8 if scattered else 14, count)
        for rows in range(min(most, 3), most + 1):
            whole, rest = divmod(vectors, columns)
            row = whole * cycles(rows, columns) + (cycles(rows, rest) + 0.2 if rest else 0)
            yield ceil_div(count, rows) * row, rows, columns


def _shares(blocks: int, tiles: int, panels: int, threads: int, heavy_weights: bool) -> Pair:
    """Cut the work finely enough for the threads, along whichever side has less to read twice."""
    if threads == 1:
        return blocks, 1
    wanted = 4 * threads
    if heavy_weights and blocks < wanted and panels >= threads:
        groups = min(panels, 4 * wanted)
        if blocks * groups % threads and blocks * groups < 2 * wanted:
            blocks = min(tiles, blocks * threads)
        return blocks, groups
    return min(tiles, ceil_div(max(blocks, wanted), threads) * threads), 1


def _direct(layer: Layer, cpu: Cpu, threads: int) -> Iterator[tuple[float, Schedule]]:
    vectors, depth = cpu.vectors(layer.outputs), layer.depth
    weight_bytes = 4 * depth * layer.outputs
    source_bytes = (
        4
        * layer.pixels
        * layer.channels
        * min(layer.taps[0], layer.strides[0])
        * min(layer.taps[1], layer.strides[1])
    )
    scattered = layer.taps != (1, 1) or layer.strides != (1, 1)
    for step, rows, columns in _register_tiles(layer.pixels, vectors, cpu, scattered):
        tiles, panels = ceil_div(layer.pixels, rows), ceil_div(vectors, columns)
        # A block's pixels stay in the cache while all panels pass over them.
        block_bytes = cpu.cache_bytes // (16 if weight_bytes < cpu.cache_bytes // 4 else 2)
        touched = source_bytes + (
            4 * layer.pixels * layer.outputs if weight_bytes < cpu.cache_bytes // 4 else 0
        )
        blocks = min(tiles, ceil_div(touched, block_bytes))
        cycles = step * (depth + 6) + 12 * tiles * panels
        if 4 * depth * columns * cpu.lanes > cpu.cache_bytes // 3:
            cycles *= 1.05
        cycles = _with_memory(cycles, weight_bytes)
        shares = _shares(blocks, tiles, panels, threads, weight_bytes > source_bytes)
        yield cycles, Schedule(None, rows, columns, *shares)


def _with_memory(cycles: float, weight_bytes: int) -> float:
    """Fetching the weights overlaps with the arithmetic, but not fully."""
    return float((cycles**3 + (weight_bytes / _MEMORY_BYTES_PER_CYCLE) ** 3) ** (1 / 3))


def _winograd(layer: Layer, cpu: Cpu, threads: int) -> Iterator[tuple[float, Schedule]]:
    is_strided, layer = layer.strides != (1, 1), layer.folded
    folding = is_strided * layer.pixels * (24 + layer.channels // 2)
    if (
        layer.dilations != (1, 1)
        or min(layer.taps) < 2
        or layer.channels < _FEWEST_WINOGRAD_CHANNELS
    ):
        return
    vectors = cpu.vectors(layer.outputs)
    for tile in itertools.product(*(range(2, MOST_POINTS - taps + 2) for taps in layer.taps)):
        points = (tile[0] + layer.taps[0] - 1) * (tile[1] + layer.taps[1] - 1)
        count = layer.images * ceil_div(layer.size[0], tile[0]) * ceil_div(layer.size[1], tile[1])
        weight_bytes = 4 * points * layer.channels * layer.outputs
        transforms = count * points * _TRANSFORM_CYCLES * (cpu.vectors(layer.channels) + vectors)
        for step, rows, columns in _register_tiles(count, vectors, cpu, False):
            batches, panels = ceil_div(count, rows), ceil_div(vectors, columns)
            tile_bytes = 4 * points * (layer.channels + columns * cpu.lanes)
            # Each block reads all the weights, so it must be large where they come from afar.
            fewest = (
                64 if weight_bytes > _L3_BYTES else 18 if weight_bytes > cpu.cache_bytes // 2 else 1
            )
            each = max(fewest, cpu.cache_bytes // 3 // tile_bytes, rows)
            blocks = min(batches, max(1, round(count / each)))
            passes = blocks if weight_bytes > _L3_BYTES else 1
            cycles = _with_memory(points * step * (layer.channels + 3), passes * weight_bytes)
            shares = _shares(blocks, batches, panels, threads, weight_bytes > cpu.cache_bytes // 2)
            yield (
                cycles + transforms + folding,
                Schedule((tile[0], tile[1]), rows, columns, *shares),
            )
