"""Int8 convolutions and matrix products, with exact 32-bit sums.

Images are NHWC, with no padding between pixels. Where the channels do not fill the last vector or
panel, that one overlaps the one before. The bias has absorbed the input's zero point, so the
kernels multiply raw bytes. A tap outside the image reads `blank`, a pixel of that zero point.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple

from c2conv.compiler.kernels.base import Expr, Pair, ceil_div
from c2conv.compiler.kernels.integers import (
    Requantization,
    add_pairs,
    add_product,
    add_quads,
    load,
    spread,
    store,
    totals,
    widened,
)
from c2conv.compiler.sizes import Extent

if TYPE_CHECKING:
    from c2conv.compiler.kernels.builder import Builder, Memory

MAX_BLOCK_PIXELS = 256


class Sweep(NamedTuple):
    """The windows over each image of a batch. `size` is the image's, and `steps` their number."""

    size: Pair
    steps: Pair
    taps: Pair
    strides: tuple[int, int]
    dilations: tuple[int, int]
    heads: Pair  # the pads before the first row and column

    def place(self, axis: int, step: Expr, tap: Expr) -> Expr:
        return step * self.strides[axis] + tap * self.dilations[axis] - self.heads[axis]

    def offset(self, b: Builder, image: Expr, y: Expr, x: Expr, pitch: Expr, outside: Expr) -> Expr:
        """Return the offset of a pixel, or `outside` if it is in the padding."""
        image, y, x, height, width, pitch = (
            b.tir.const(n, "int64") if isinstance(n, int) else n
            for n in (image, y, x, *self.size, pitch)
        )
        is_inside = b.tir.all(y >= 0, y < height, x >= 0, x < width)
        return b.tir.Select(is_inside, ((image * height + y) * width + x) * pitch, outside)


def _distance(b: Builder, start: Memory, end: Memory) -> Expr:
    first, last = (b.tir.reinterpret("int64", b.tir.address_of(each[0])) for each in (start, end))
    return b.let(last - first)


class Unrolling(NamedTuple):
    """How a product copies each window into a row (im2col), and where it puts the result."""

    sweep: Sweep
    depth: Extent  # the channels of a group
    chunk: int  # the channels that are copied at once. The next tap overwrites any excess.
    is_one_chunk: bool
    capacity: int  # the most elements in a block's rows
    first: Extent  # the first result's pixel, and the distances between images, rows and columns
    distances: tuple[Extent, Extent, Extent]


@dataclass(frozen=True)
class Int8Product:
    """Multiplies blocks of pixels by panels of filters, in tiles of `rows` by `columns` vectors.

    With `quads`, a lane multiplies four bytes at once. A weight minus its zero point does not fit a
    byte, so the zero point times the sum of the pixel's inputs is subtracted apart. Otherwise, the
    inputs are widened and a lane multiplies two 16-bit factors, which never saturates.

    The arguments are the source, the blank pixel, the weights, for each group the zero point of
    its weights at each depth, the bias and the factor of each filter, the rounding's parameters,
    and the result. With `per_filter`, the groups' zero points are 1, and each filter's own follows
    its factor.
    """

    pixels: Extent
    blocks: Extent
    splits: Extent  # the number of tasks among which a block's panels are shared
    groups: Extent
    pitch: Extent  # the source's channels
    depth: Extent  # of a row, in lanes
    filters: Extent  # in a group
    rows: int
    columns: int
    width: int  # the filters in a panel; fewer than its lanes only if it is the only one
    quads: bool
    per_filter: bool  # whether the filters of a group have different zero points
    rounding: Requantization
    unrolling: Unrolling | None  # None if the source's pixels are the rows already

    @property
    def tasks(self) -> Extent:
        return self.blocks * self.groups * self.splits

    def write(self, b: Builder) -> None:
        source, blank = b.argument("uint8"), b.argument("uint8")
        weights, zero_points, channels, parameters = (b.argument("int32") for _ in range(4))
        result = b.argument("uint8")
        block, group, split = b.unravel(b.task, self.groups, self.splits)
        start, stop = b.partition(block, self.blocks, ceil_div(self.pixels, self.rows))
        first = b.let(start * self.rows)
        count = b.let(b.min(stop * self.rows, self.pixels) - first)

        per_lane, targets = 4 if self.quads else 2, None
        origin, pitch = b.let(first * self.pitch), self.pitch
        if self.unrolling:
            origin, pitch = 0, b.let(self.depth * per_lane)
            source, targets = self._unroll(b, source, blank, group, first, count, pitch)

        def rows_of(tile: Expr) -> list[Expr]:
            """The last tile repeats the last pixel."""
            return [b.let(b.min(tile * self.rows + i, count - 1)) for i in range(self.rows)]

        corrections = b.scratch(MAX_BLOCK_PIXELS + b.lanes, "int32")
        if self.quads:
            vectors = ceil_div(self.depth, b.lanes)
            with b.loop(stop - start) as tile:
                starts = [b.let(origin + row * pitch) for row in rows_of(tile)]
                sums = _sums(b, [spread(b, 0)] * self.rows)
                with b.loop(vectors) as k:
                    w = b.let(zero_points.load((group * vectors + k) * b.lanes))
                    for i, at in enumerate(starts):
                        x = load(b, source, at + k * (4 * b.lanes), 4 * b.lanes)
                        sums[i] = add_quads(b, sums[i], x, w)
                for i, total in enumerate(totals(b, [sums[i] for i in range(self.rows)])):
                    corrections.store(tile * self.rows + i * b.lanes, total)

        panels, lanes = ceil_div(self.filters, self.width), self.columns * b.lanes

        def of_filters(number: Expr, line: int) -> list[Expr]:
            """Load a panel's biases (line 0), factors (1) or zero points (2)."""
            at = ((3 if self.per_filter else 2) * number + line) * lanes
            return [b.let(channels.load(at + j)) for j in range(0, lanes, b.lanes)]

        with b.loop(*b.partition(split, self.splits, panels)) as panel:
            number = b.let(group * panels + panel)
            column = b.let(
                group * self.filters + b.min(panel * self.width, self.filters - self.width)
            )
            with b.loop(stop - start) as tile:
                rows = rows_of(tile)
                bias = of_filters(number, 0)
                less = [spread(b, corrections[tile * self.rows + i]) for i in range(self.rows)]
                if self.per_filter:
                    pairs = list(zip(bias, of_filters(number, 2)))
                    sums = _sums(b, [each - n * shift for n in less for each, shift in pairs])
                else:
                    sums = _sums(b, [v - n if self.quads else v for n in less for v in bias])
                starts = [b.let(origin + row * pitch) for row in rows]
                self._multiply(b, source, starts, weights, number * self.depth * lanes, sums)
                rounded = self.rounding.bind(b, parameters)
                factors = of_filters(number, 1)
                for i, row in enumerate(rows):
                    pixel = first + row if targets is None else targets[row]
                    at = b.let(pixel * (self.groups * self.filters) + column)
                    for j, factor in enumerate(factors):
                        values = rounded(sums[i * self.columns + j], factor)
                        kept = min(b.lanes, self.width - j * b.lanes)
                        store(b, result, at + j * b.lanes, values, kept)

    def _multiply(
        self,
        b: Builder,
        source: Memory,
        starts: Sequence[Expr],
        weights: Memory,
        panel: Expr,
        sums: Memory,
    ) -> None:
        per_lane, add = (4, add_quads) if self.quads else (2, add_pairs)
        with b.loop(self.depth) as k:
            first = b.let(panel + k * (self.columns * b.lanes))
            vectors = [b.let(weights.load(first + j * b.lanes)) for j in range(self.columns)]
            for i, start in enumerate(starts):
                factors = load(b, source, start + k * per_lane, per_lane)
                x = b.let(spread(b, b.tir.reinterpret("int32", factors)))
                for j, w in enumerate(vectors, i * self.columns):
                    sums[j] = add(b, sums[j], x, w)

    def _unroll(
        self,
        b: Builder,
        source: Memory,
        blank: Memory,
        group: Expr,
        first: Expr,
        count: Expr,
        pitch: Expr,
    ) -> tuple[Memory, Memory]:
        """Return the rows of a block of pixels, and the number of each one's result."""
        assert self.unrolling
        sweep, depth, chunk, is_one_chunk, capacity, first_result, distances = self.unrolling
        dtype, outside = "uint8" if self.quads else "int16", _distance(b, source, blank)
        rows, targets = b.scratch(capacity, dtype), b.scratch(MAX_BLOCK_PIXELS, "int64")
        place = b.local(3, "int64")  # the image, the row and the column
        for axis, index in enumerate(b.unravel(first, *sweep.steps)):
            place[axis] = index
        with b.loop(count) as row:
            image, y, x = (b.let(place[axis]) for axis in range(3))
            targets[row] = first_result + sum(a * n for a, n in zip((image, y, x), distances))
            with b.nest(sweep.taps) as (down, across):
                pixel = sweep.place(0, y, down), sweep.place(1, x, across)
                start = b.let(sweep.offset(b, image, *pixel, self.pitch, outside) + group * depth)
                end = b.let(row * pitch + (down * sweep.taps[1] + across) * depth)
                with b.loop(1 if is_one_chunk else ceil_div(depth, chunk)) as k:
                    values = load(b, source, start + k * chunk, chunk).astype(f"{dtype}x{chunk}")
                    store(b, rows, end + k * chunk, values, chunk)
            place[2] = x + 1
            for axis in (2, 1):
                with b.when(place[axis] >= sweep.steps[axis - 1]):
                    place[axis] = 0
                    place[axis - 1] += 1
        return rows, targets


def _sums(b: Builder, starts: Sequence[Expr]) -> Memory:
    sums = b.local(len(starts), f"int32x{b.lanes}")
    for index, start in enumerate(starts):
        sums[index] = start
    return sums


@dataclass(frozen=True)
class Int8Depthwise:
    """Convolves each channel with its own filter, for `run` neighbouring pixels at a time.

    The arguments are the source, the blank pixel, the weights, the rounding's parameters and the
    result. For each vector of channels, the weights hold the bias, the factor and all taps.
    """

    count: Extent
    sweep: Sweep
    channels: Extent
    width: int  # the channels in a vector; fewer than its lanes only if it is the only one
    run: int
    rounding: Requantization
    tasks: Extent

    def write(self, b: Builder) -> None:
        source, blank = b.argument("uint8"), b.argument("uint8")
        weights, parameters, result = b.argument("int32"), b.argument("int32"), b.argument("uint8")
        sweep, outside = self.sweep, _distance(b, source, blank)
        (height, width), (down, across) = sweep.steps, sweep.taps
        # For each column that a run reads: the pixels that use it, each with the tap.
        readers: dict[int, list[tuple[int, int]]] = {}
        for pixel in range(self.run):
            for tap in range(across):
                column = pixel * sweep.strides[1] + tap * sweep.dilations[1]
                readers.setdefault(column, []).append((pixel, tap))
        offsets = b.scratch(down * len(readers), "int64")
        rounded: Callable[[Expr, Expr], Expr] = self.rounding.bind(b, parameters)

        with b.loop(*b.share(self.count * height)) as line:
            image, y = b.unravel(line, height)
            with b.loop(ceil_div(width, self.run)) as step:
                x = b.let(step * self.run)
                with b.loop(down) as row:
                    for i, column in enumerate(readers):
                        place = sweep.place(0, y, row), sweep.place(1, x, 0) + column
                        offset = sweep.offset(b, image, *place, self.channels, outside)
                        offsets[row * len(readers) + i] = offset
                targets = [
                    b.let((line * width + b.min(x + i, width - 1)) * self.channels)
                    for i in range(self.run)
                ]
                with b.loop(ceil_div(self.channels, self.width)) as vector:
                    channel = b.let(b.min(vector * self.width, self.channels - self.width))
                    first = b.let(vector * ((2 + down * across) * b.lanes))
                    sums = _sums(b, [b.let(weights.load(first))] * self.run)
                    with b.loop(down) as row:
                        taps = [
                            b.let(weights.load(first + (2 + row * across + tap) * b.lanes))
                            for tap in range(across)
                        ]
                        for i, uses in enumerate(readers.values()):
                            at = offsets[row * len(readers) + i] + channel
                            values = b.let(widened(b, source, at))
                            for pixel, tap in uses:
                                sums[pixel] = add_product(b, sums[pixel], values, taps[tap])
                    factor = b.let(weights.load(first + b.lanes))
                    # Pixels past the end of the line land on its last one, so that one comes last.
                    for i in reversed(range(self.run)):
                        store(b, result, targets[i] + channel, rounded(sums[i], factor), self.width)
