"""What kernels derive from a model's constants, such as packed weights, kept for later runs."""

from __future__ import annotations

import weakref
from collections.abc import Callable, Hashable
from typing import Any, TypeVar

from c2conv.netdef.blobs import Array

T = TypeVar("T")

_derived: dict[int, dict[Hashable, Any]] = {}  # by the id of each living constant


def declare_constant(array: Array) -> None:
    """Promise that the array's values never change. Being read-only does not say so."""
    if id(array) not in _derived:
        _derived[id(array)] = {}
        weakref.finalize(array, _derived.pop, id(array), None)


def is_constant(array: object) -> bool:
    return id(array) in _derived


def derived(make: Callable[..., T], array: Array, *settings: Hashable) -> T:
    """Return `make(array, *settings)`, computed only once if the array is a declared constant.

    The result must be no view of the array, which it would keep alive for good.
    """
    known, key = _derived.get(id(array), {}), (make, *settings)
    if key not in known:
        known[key] = make(array, *settings)
    return known[key]
