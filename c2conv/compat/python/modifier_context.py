"""The optimizers or regularizers that apply to the parameters created in a `with` block."""

from __future__ import annotations

from collections.abc import Mapping
from contextlib import AbstractContextManager
from contextvars import ContextVar
from typing import Any, ClassVar, Self

from c2conv.compat.python import scope

DEFAULT_MODIFIER = "DEFAULT"


class ModifierContext:
    """Maps a parameter's tag, such as "WEIGHT", to a modifier. Each subclass has its own map."""

    _by_tag: ClassVar[ContextVar[Mapping[str, Any]]]

    def __init_subclass__(cls) -> None:
        cls._by_tag = ContextVar(cls.__name__)

    @classmethod
    def current(cls) -> Self:
        return cls()

    @classmethod
    def using(cls, modifier_or_dict: Any) -> AbstractContextManager[None]:
        """Add modifiers by tag, or one modifier for all parameters, until the block ends."""
        is_dict = isinstance(modifier_or_dict, Mapping)
        added = modifier_or_dict if is_dict else {DEFAULT_MODIFIER: modifier_or_dict}
        return scope.holding(cls._by_tag, {**cls._by_tag.get({}), **added})

    def has(self, name: str) -> bool:
        return name in self._by_tag.get({})

    def get(self, name: str) -> Any:
        if not self.has(name):
            raise AssertionError(f"the {type(self).__name__} has nothing for the tag {name!r}")
        return self._by_tag.get()[name]
