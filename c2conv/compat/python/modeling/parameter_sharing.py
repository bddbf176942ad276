"""Let the layers of one name scope use the parameters of another."""

from __future__ import annotations

from collections.abc import Mapping
from contextlib import AbstractContextManager
from contextvars import ContextVar

from c2conv.compat.python import scope

_redirections: ContextVar[Mapping[str, str]] = ContextVar("redirections")


def ParameterSharing(shared_scopes: Mapping[str, str]) -> AbstractContextManager[None]:
    """Inside it, the scope of each key takes its parameters from the scope of its value.

    Both are relative to the current name scope, and "" is that scope itself.
    """

    def absolute(name: str) -> str:
        return scope.CurrentNameScope() + (name and name.removesuffix("/") + "/")

    added = {absolute(user): absolute(owner) for user, owner in shared_scopes.items()}
    for user, owner in added.items():
        if owner.startswith(user):
            raise AssertionError(f"the scope {user!r} cannot share with {owner!r}, a part of it")
    return scope.holding(_redirections, {**_redirections.get({}), **added})


def _owner_of(prefix: str) -> str:
    """Follow the redirection of the innermost scope in `prefix` that has one, and so on."""
    redirections = _redirections.get({})
    user = max(filter(prefix.startswith, redirections), key=len, default=None)
    return prefix if user is None else _owner_of(redirections[user]) + prefix.removeprefix(user)


class ParameterSharingContext:
    def get_parameter_name(self, name: str) -> str:
        return _owner_of(scope.CurrentNameScope()) + name


parameter_sharing_context = ParameterSharingContext()
