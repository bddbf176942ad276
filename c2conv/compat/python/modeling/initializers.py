"""How a parameter gets its first value."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from c2conv.compat import missing_from
from c2conv.compat.python import core

__getattr__ = missing_from(__name__)


class Initializer:
    """A fill operator, with its arguments."""

    def __init__(self, operator_name: str | None = None, **kwargs: Any) -> None:
        self.operator_name = operator_name
        self.operator_kwargs = kwargs

    def create_param(
        self, param_name: Any, init_net: core.Net, shape: Sequence[int]
    ) -> core.BlobReference:
        fill = getattr(init_net, self.operator_name or "")
        return fill([], param_name, shape=shape, **self.operator_kwargs)


class ExternalInitializer(Initializer):
    """For a parameter that is in the workspace already."""

    def create_param(
        self, param_name: Any, init_net: core.Net, shape: Sequence[int]
    ) -> core.BlobReference:
        is_scoped = isinstance(param_name, core.BlobReference)
        return core.BlobReference(
            param_name if is_scoped else core.ScopedName(param_name), init_net
        )
