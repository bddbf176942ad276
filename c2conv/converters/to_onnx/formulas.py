"""Arithmetic on ONNX values in Python's notation, for rules that are long formulas."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, TypeAlias

from c2conv.converters.to_onnx.builder import Builder
from c2conv.converters.to_onnx.values import Operand, Value
from c2conv.netdef.blobs import DType

Argument: TypeAlias = "Term | Operand"
_END = (1 << 63) - 1


@dataclass(frozen=True, eq=False)
class Term:
    """A value whose operators emit nodes. It is the left operand of each."""

    g: Builder
    value: Value

    def apply(self, op_type: str, *others: Argument, **attributes: Any) -> Term:
        operands = (other.value if isinstance(other, Term) else other for other in others)
        return Term(self.g, self.g.emit(op_type, self.value, *operands, **attributes))

    def __add__(self, other: Argument) -> Term:
        return self if _is(other, 0) else self.apply("Add", other)

    def __sub__(self, other: Argument) -> Term:
        return self if _is(other, 0) else self.apply("Sub", other)

    def __mul__(self, other: Argument) -> Term:
        return self if _is(other, 1) else self.apply("Mul", other)

    def __truediv__(self, other: Argument) -> Term:
        """Of integers, rounded towards zero."""
        return self if _is(other, 1) else self.apply("Div", other)

    def __neg__(self) -> Term:
        return self.apply("Neg")

    def __lt__(self, other: Argument) -> Term:
        return self.apply("Less", other)

    def __le__(self, other: Argument) -> Term:
        return self.apply("LessOrEqual", other)

    def __gt__(self, other: Argument) -> Term:
        return self.apply("Greater", other)

    def __ge__(self, other: Argument) -> Term:
        return self.apply("GreaterOrEqual", other)

    def __and__(self, other: Argument) -> Term:
        return self.apply("And", other)

    def __invert__(self) -> Term:
        return self.apply("Not")

    def equals(self, other: Argument) -> Term:
        return self.apply("Equal", other)

    def choose(self, if_true: Argument, if_false: Argument) -> Term:
        return self.apply("Where", if_true, if_false)

    def clamp(self, least: Argument, most: Argument) -> Term:
        """`least` wins where the bounds cross."""
        return self.apply("Min", most).apply("Max", least)

    def cast(self, dtype: DType) -> Term:
        return Term(self.g, self.g.cast(self.value, dtype))

    def take(self, indices: Argument, axis: int = 0) -> Term:
        return self.apply("Gather", indices, axis=axis)

    def part(self, start: int, stop: int = _END, axis: int = -1) -> Term:
        return self.apply("Slice", [start], [stop], [axis])

    def unsqueeze(self, *axes: int) -> Term:
        return self.apply("Unsqueeze", list(axes))

    def squeeze(self, *axes: int) -> Term:
        return self.apply("Squeeze", list(axes))

    def reduce(self, op_type: str, *axes: int, keepdims: bool = False) -> Term:
        return Term(self.g, self.g.reduce(op_type, self.value, axes, keepdims))

    def join(self, *others: Argument, axis: int = -1) -> Term:
        return self.apply("Concat", *others, axis=axis) if others else self

    def size(self, axis: int) -> Term:
        """As a vector of one element."""
        return self.apply("Shape").take([axis])

    def count_up(self) -> Term:
        """0, 1, ... up to this size, which is a vector of one element."""
        return Term(self.g, self.g.arange(self.value))

    def top(self, count: Argument, largest: bool = True) -> tuple[Term, Term]:
        """The sorted values and indices along the last axis. Ties go to the lower index."""
        count = count.value if isinstance(count, Term) else count
        values, indices = self.g.emit_many("TopK", 2, self.value, count, largest=int(largest))
        return Term(self.g, values), Term(self.g, indices)

    def best(self, limit: int) -> tuple[Term, Term]:
        """Like `top`, for an axis that may be shorter than `limit`; 0 takes all."""
        return self.top(self.size(-1).apply("Min", limit) if limit else self.size(-1))

    def ascending(self) -> Term:
        """A vector, sorted."""
        return self.top(self.size(0), largest=False)[0]

    def true_places(self) -> Term:
        """The indices at which a vector is true."""
        return self.apply("NonZero").squeeze(0)


def _is(operand: Argument, number: int) -> bool:
    return isinstance(operand, int | float) and operand == number
