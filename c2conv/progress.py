"""Long work reports here. Nothing shows unless a front end, such as the CLI, listens."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from contextvars import ContextVar
from typing import TypeAlias

Advance: TypeAlias = Callable[[float], None]
Display: TypeAlias = Callable[[str, float | None], AbstractContextManager[Advance]]

_display: ContextVar[Display | None] = ContextVar("display", default=None)


def task(description: str, total: float | None = None) -> AbstractContextManager[Advance]:
    """A piece of work, whose context gives the function to call with each amount done."""
    display = _display.get()
    return display(description, total) if display else nullcontext(lambda amount: None)


@contextmanager
def shown_on(display: Display) -> Iterator[None]:
    token = _display.set(display)
    try:
        yield
    finally:
        _display.reset(token)
