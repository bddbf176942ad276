"""What all kernels have in common."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, Protocol, TypeAlias

if TYPE_CHECKING:
    from c2conv.backend.tvm.kernels.builder import Builder

Expr: TypeAlias = Any
"""A TIR expression, or a Python number where the value is known while compiling."""

Pair: TypeAlias = tuple[int, int]

LINE = 16
"""Floats in a cache line."""

TASK_FLOATS = 8192
"""What one task of a memory-bound kernel should move, so that claiming it costs nothing."""


class Kernel(Protocol):
    def write(self, b: Any) -> int:
        """With its target's builder, write one task's code. Return how many tasks there are.

        They run in any order.
        """


def ceil_div(a: int, b: int) -> int:
    return -(-a // b)


def unaliased(pitch: int) -> int:
    """Lengthen a pitch whose multiples would all fall in a few cache sets."""
    return pitch + LINE if pitch % 256 == 0 else pitch


def share(b: Builder, part: Expr, parts: int, total: int) -> tuple[Expr, Expr]:
    """The start and the end of one of `parts` nearly equal shares of a range."""
    if parts == 1:
        return 0, total
    if total % parts == 0:
        start = b.let(part * (total // parts))
        return start, start + total // parts
    return b.split(part * total, parts)[0], b.split((part + 1) * total, parts)[0]


def task_count(items: int, floats_each: int) -> int:
    return max(1, min(items, items * floats_each // TASK_FLOATS))
