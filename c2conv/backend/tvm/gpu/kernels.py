"""The GPU schedules. Both get their arithmetic, and any fused operators, from the rules."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from math import prod
from typing import TYPE_CHECKING

from c2conv.backend.tvm.gpu.target import THREADS
from c2conv.backend.tvm.graph import Type, Windows
from c2conv.backend.tvm.kernels.base import Expr, ceil_div
from c2conv.backend.tvm.kernels.loops import LoopEmitter, Loops
from c2conv.backend.tvm.operators import Call
from c2conv.backend.tvm.operators.neural import convolved
from c2conv.backend.tvm.operators.registry import Element, Index, ravel

if TYPE_CHECKING:
    from c2conv.backend.tvm.gpu.builder import GpuBuilder

_BUSY_THREADS = 1 << 16  # about what fills a large GPU
_BUSY_BLOCKS = 128
_SIDE = 16  # of a block's square of threads, and the depth of a tile


@dataclass(frozen=True)
class Grid:
    """One launch of a chain: its reduction number `stage`, or after them all, the results.

    Arguments: those of Loops, with a temporary for each reduction where that comes up.
    """

    chain: Loops
    stage: int

    def write(self, b: GpuBuilder) -> int:
        emitter = GridEmitter(b, self)
        results = self.chain.results(emitter)
        stores = [emitter.output(result) for result in results]
        if self.stage == len(emitter.temporaries):
            with b.phase(last=True) as thread:
                for result, store in zip(results, stores):
                    at = b.let(b.task * THREADS + thread)
                    if 0 not in result.shape:
                        with b.when(at < prod(result.shape)):
                            store(_unravel(b, at, result.shape))
                for flag in emitter.flags:
                    flag()
            return max(1, *(ceil_div(prod(result.shape), THREADS) for result in results))
        return emitter.blocks


class GridEmitter(LoopEmitter):
    own_functions = frozenset({"exp", "log", "pow", "tanh"})

    def __init__(self, b: GpuBuilder, grid: Grid) -> None:
        super().__init__(b)
        self._gpu, self._grid = b, grid
        self.temporaries: list[tuple[int, Type]] = []  # each with its place among the arguments
        self.flags: list[Callable[[], None]] = []
        self.blocks = 0

    def reduce(
        self,
        shape: tuple[int, ...],
        extents: Sequence[int],
        term: Callable[[Index, Index], Expr],
        join: Callable[[Expr, Expr], Expr],
        start: Expr,
        innermost: bool,
    ) -> Element:
        b, kind, depth = self._gpu, Type(shape, str(start.ty.dtype)), prod(extents)
        team = 1  # the threads that share one result
        while team < THREADS and 8 * team <= depth and kind.size * team < _BUSY_THREADS:
            team *= 2

        def partial(i: Index, member: Expr) -> Expr:
            total = b.local(1, kind.dtype)
            total[0] = start
            with b.loop(ceil_div(depth, team)) as turn:
                k = b.let(turn * team + member)
                with b.when(depth % team == 0 or k < depth):
                    total[0] = join(b.let(term(i, _unravel(b, k, extents))), total[0])
            return b.let(total[0])

        if team == 1 and shape == self._grid.chain.first.outputs[0].shape:
            return lambda i: partial(i, 0)
        self.temporaries.append((self.count, kind))
        totals = self.memory(kind.dtype)
        if self._grid.stage == len(self.temporaries) - 1:
            self.blocks, parts = ceil_div(kind.size * team, THREADS), b.shared(THREADS, kind.dtype)
            with b.phase() as thread:
                at, member = b.split(b.task * THREADS + thread, team)
                parts[thread] = partial(_unravel(b, b.least(at, kind.size - 1), shape), member)
            for step in range(1, team.bit_length()):
                with b.phase() as thread, b.when(thread % team < team >> step):
                    parts[thread] = join(parts[thread + (team >> step)], parts[thread])
            with b.phase(last=True) as thread:
                at, _ = b.split(b.task * THREADS + thread, team)
                with b.when(b.tir.all(self.tir.EQ(thread % team, thread * 0), at < kind.size)):
                    totals[at] = parts[thread]
        return lambda i: totals[ravel(i, shape)]

    def forbid(self, flag: Expr, message: str) -> None:
        self.flags.append(lambda: LoopEmitter.forbid(self, flag, message))


@dataclass(frozen=True)
class Matrices:
    """A call seen as a batch of matrix products."""

    batch: int
    rows: int
    columns: int
    depth: int

    @classmethod
    def of(cls, call: Call) -> Matrices | None:
        shapes, result = [kind.shape for kind in call.inputs if kind], call.outputs[0]
        if call.op == "Conv":
            groups = dict(call.attributes).get("group", 1)
            outputs = result.shape[1]
            return cls(groups, outputs // groups, result.size // outputs, prod(shapes[1][1:]))
        if call.op == "Gemm":
            rows, columns = result.shape
            return cls(1, rows, columns, prod(shapes[0]) // rows)
        if call.op == "MatMul" and min(map(len, shapes)) > 1:
            return cls(prod(result.shape[:-2]), result.shape[-2], result.shape[-1], shapes[0][-1])
        return None

    def blocks(self, rows: int, columns: int) -> tuple[int, int, int]:
        down, across = ceil_div(self.rows, rows * _SIDE), ceil_div(self.columns, columns * _SIDE)
        return self.batch, down, across

    def register_tile(self) -> tuple[int, int] | None:
        """The largest that leaves enough blocks; None where tiles would be mostly empty."""
        if min(self.rows, self.columns, self.depth) < _SIDE // 2:
            return None
        for rows, columns in (8, 4), (4, 4), (2, 4), (2, 2), (1, 2):
            fits = self.rows >= rows * _SIDE and self.columns >= columns * _SIDE
            if fits and prod(self.blocks(rows, columns)) >= _BUSY_BLOCKS:
                return rows, columns
        return 1, 1


@dataclass(frozen=True)
class Tiled:
    """A convolution or a matrix product. Arguments: those of Loops.

    A block stages a slab of each operand in shared memory, and each thread sums `rows` by
    `columns` results in registers while it fetches its part of the next slabs.
    """

    chain: Loops
    matrices: Matrices
    rows: int
    columns: int

    def write(self, b: GpuBuilder) -> int:
        emitter, size, call = _TileEmitter(b), self.matrices, self.chain.first
        (result,) = self.chain.results(emitter)
        store, counts = emitter.output(result), (self.rows, self.columns)
        blocks = size.blocks(*counts)
        batch, *corner = b.split(b.task, *blocks[1:])
        corner = [b.let(at * (count * _SIDE)) for at, count in zip(corner, counts)]
        pitches = [count * _SIDE + 2 for count in counts]  # which spreads stores over the banks
        slabs = [b.shared(_SIDE * pitch) for pitch in pitches]
        fetched, sums = [b.local(count) for count in counts], b.local(self.rows * self.columns)
        attributes = dict(call.attributes)
        along_depth = not attributes.get("transA"), bool(attributes.get("transB"))

        def slot(side: int, thread: Expr, number: int) -> tuple[Expr, Expr]:
            """Neighbouring threads fetch neighbours in memory."""
            if along_depth[side]:
                return thread // _SIDE + number * _SIDE, thread % _SIDE
            width = counts[side] * _SIDE
            return thread % width, thread // width + number * (THREADS // width)

        def fetch(thread: Expr, slab: Expr) -> None:
            for side, extent in enumerate((size.rows, size.columns)):
                for number in range(counts[side]):
                    line, k = slot(side, thread, number)
                    line, k = b.least(corner[side] + line, extent - 1), b.let(slab * _SIDE + k)
                    fetched[side][number] = b.tir.const(0, "float32")
                    with b.when(k < size.depth):
                        fetched[side][number] = self._operand(b, emitter, side, batch, line, k)

        with b.phase(last=True) as thread:
            for index in range(self.rows * self.columns):
                sums[index] = b.tir.const(0, "float32")
            fetch(thread, 0)
        with b.loop(ceil_div(size.depth, _SIDE)) as slab:
            with b.phase() as thread:
                for side, count in enumerate(counts):
                    for number in range(count):
                        line, k = slot(side, thread, number)
                        slabs[side][k * pitches[side] + line] = fetched[side][number]
            with b.phase() as thread:
                fetch(thread, slab + 1)
                for k in range(_SIDE):
                    left, right = (
                        [b.let(memory[k * pitch + own + n * _SIDE]) for n in range(count)]
                        for memory, pitch, own, count in zip(
                            slabs, pitches, (thread // _SIDE, thread % _SIDE), counts
                        )
                    )
                    for index in range(self.rows * self.columns):
                        i, j = divmod(index, self.columns)
                        sums[index] = left[i] * right[j] + sums[index]
        with b.phase(last=True) as thread:
            for index in range(self.rows * self.columns):
                row = b.let(corner[0] + thread // _SIDE + index // self.columns * _SIDE)
                column = b.let(corner[1] + thread % _SIDE + index % self.columns * _SIDE)
                with b.when(b.tir.all(row < size.rows, column < size.columns)):
                    emitter.total = sums[index]
                    store(self._place(b, batch, row, column))
        return prod(blocks)

    def _place(self, b: GpuBuilder, batch: Expr, row: Expr, column: Expr) -> Index:
        shape = self.chain.first.outputs[0].shape
        if self.chain.first.op != "Conv":
            return [*_unravel(b, batch, shape[:-2]), row, column]
        image, *pixel = _unravel(b, column, (shape[0], *shape[2:]))
        return [image, batch * self.matrices.rows + row, *pixel]

    def _operand(
        self, b: GpuBuilder, emitter: _TileEmitter, side: int, batch: Expr, line: Expr, k: Expr
    ) -> Expr:
        call, (first, second) = self.chain.first, emitter.operands[:2]
        attributes = dict(call.attributes)
        if call.op == "Conv":
            channel, *tap = _unravel(b, k, second.shape[1:])
            if side == 0:
                return second[[batch * self.matrices.rows + line, channel, *tap]]
            windows = Windows.of(attributes, second.shape[2:])
            channel = batch * second.shape[1] + channel
            return convolved(b.tir, first, windows, self._place(b, batch, 0, line), channel, tap)
        is_flipped = bool(attributes.get("transB" if side else "transA")) != bool(side)
        outer = _unravel(b, batch, call.outputs[0].shape[:-2])
        return (second if side else first).broadcast(
            [*outer, *((k, line) if is_flipped else (line, k))]
        )


class _TileEmitter(LoopEmitter):
    """Gives a rule, for its one reduction, whichever sum is being stored."""

    own_functions = GridEmitter.own_functions
    total: Expr

    def reduce(self, *_: object, **__: object) -> Element:
        return lambda i: self.total


def _unravel(b: GpuBuilder, flat: Expr, shape: Sequence[int]) -> Index:
    """In 32 bits, since a GPU divides 64 bits very slowly."""
    if isinstance(flat, int) or len(shape) < 2:
        return b.split(flat, *shape[1:])[: len(shape)]
    parts = b.split(b.let(b.tir.Cast("int32", flat)), *shape[1:])
    return [part if isinstance(part, int) else b.tir.Cast("int64", part) for part in parts]
