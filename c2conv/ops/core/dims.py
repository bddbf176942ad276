"""Arithmetic on sizes that may be known, named or unknown."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import TypeAlias, TypeGuard

from c2conv.errors import InvalidError, printable

Dim: TypeAlias = int | str | None
Shape: TypeAlias = tuple[Dim, ...]

_equalities: ContextVar[list[tuple[Dim, Dim]] | None] = ContextVar("equalities", default=None)


def show(shape: Iterable[Dim]) -> str:
    return "[" + ",".join("?" if dim is None else printable(str(dim)) for dim in shape) + "]"


def is_static(shape: Sequence[Dim]) -> TypeGuard[tuple[int, ...]]:
    return all(isinstance(dim, int) for dim in shape)


def product(shape: Iterable[Dim]) -> Dim:
    dims = [dim for dim in shape if dim != 1]
    if 0 in dims:
        return 0
    if is_static(dims):
        return math.prod(dims)
    return dims[0] if len(dims) == 1 else None


def total(sizes: Iterable[Dim]) -> Dim:
    dims = [dim for dim in sizes if dim != 0]
    if is_static(dims):
        return sum(dims)
    return dims[0] if len(dims) == 1 else None


def derived(dim: Dim, function: Callable[[int], int]) -> Dim:
    """Return `function(dim)`, or None (unknown) where `dim` is not a number."""
    return function(dim) if isinstance(dim, int) else None


def quotient(dim: Dim, divisor: int, what: str) -> Dim:
    if divisor <= 0 or (isinstance(dim, int) and dim % divisor):
        raise InvalidError(f"{what} ({dim}) cannot be divided by {divisor}")
    return dim if divisor == 1 else derived(dim, lambda size: size // divisor)


@contextmanager
def noting_equalities() -> Iterator[list[tuple[Dim, Dim]]]:
    """Collect the pairs of named sizes, or of a name and a number, that `same` is asked about."""
    noted: list[tuple[Dim, Dim]] = []
    token = _equalities.set(noted)
    try:
        yield noted
    finally:
        _equalities.reset(token)


def same(a: Dim, b: Dim, what: str) -> Dim:
    """Check that two sizes are equal, and return the better known one. `what` names both."""
    if isinstance(a, int) and isinstance(b, int) and a != b:
        raise InvalidError(f"{what} must be equal, not {a} and {b}")
    if a != b and None not in (a, b) and (noted := _equalities.get()) is not None:
        noted.append((a, b))
    return b if isinstance(b, int) or a is None else a


def same_shape(a: Sequence[Dim], b: Sequence[Dim], what: str = "its inputs' shapes") -> Shape:
    if a == b:
        return tuple(a)
    if len(a) != len(b) or any(is_static((x, y)) and x != y for x, y in zip(a, b)):
        raise InvalidError(f"{what} must be equal, not {show(a)} and {show(b)}")
    return tuple(same(x, y, what) for x, y in zip(a, b))


def broadcast(a: Sequence[Dim], b: Sequence[Dim]) -> Shape:
    """Return the shape that NumPy's broadcast gives."""
    if a == b:
        return tuple(a)
    rank = max(len(a), len(b))
    result = []
    for x, y in zip((1,) * (rank - len(a)) + tuple(a), (1,) * (rank - len(b)) + tuple(b)):
        if x == 1 or y == 1 or x == y:
            result.append(y if x == 1 else x)
        elif isinstance(x, int) and isinstance(y, int):
            raise InvalidError(f"the shapes {show(a)} and {show(b)} do not broadcast")
        else:
            result.append(x if isinstance(x, int) else y if isinstance(y, int) else None)
    return tuple(result)


def axis_index(axis: int, rank: int) -> int:
    """Check an axis that may be negative, and return it counted from the front."""
    if not -rank <= axis < rank:
        raise InvalidError(f"axis {axis} is out of range for an input of rank {rank}")
    return axis % rank


def replaced(shape: Sequence[Dim], axis: int, *dims: Dim) -> Shape:
    """Return the shape with `dims` in the place of one axis."""
    return (*shape[:axis], *dims, *shape[axis + 1 :])
