"""Base classes for objects that a `with` block makes current. Each thread has its own."""

from __future__ import annotations

from contextlib import ContextDecorator
from contextvars import ContextVar
from typing import Any, Self

from c2conv.compat import missing_from

__getattr__ = missing_from(__name__)

_entered: ContextVar[tuple[Managed, ...]] = ContextVar("entered", default=())


class Managed(ContextDecorator):
    """Inside `with thing:`, the `current()` of its class and of its base classes returns it."""

    @classmethod
    def current(cls, value: Any = None, required: bool = True) -> Any:
        """Return `value` if one is given, or else the innermost instance that was entered."""
        if value is not None:
            if not isinstance(value, cls):
                raise AssertionError(f"expected a {cls.__name__}, not {type(value).__name__}")
            return value
        found = next((each for each in reversed(_entered.get()) if isinstance(each, cls)), None)
        return cls._default() if found is None and required else found

    @classmethod
    def _default(cls) -> Self:
        raise AssertionError(f"this must stand inside a `with {cls.__name__}():` block")

    def __enter__(self) -> Self:
        _entered.set((*_entered.get(), self))
        return self

    def __exit__(self, *error: Any) -> None:
        # It need not be the last, since a default may have been entered inside its block.
        entered = list(_entered.get())
        del entered[max(index for index, each in enumerate(entered) if each is self)]
        _entered.set(tuple(entered))


class DefaultManaged(Managed):
    """Outside any block, `current()` makes an instance, which then stays current."""

    @classmethod
    def _default(cls) -> Self:
        return cls().__enter__()
