"""Caffe2's Python API on c2conv's runtime, for old scripts.

`python/` and `proto/` hold the modules that scripts import, under Caffe2's names. Behind them,
`building/` makes nets, `gradients/` adds backward passes, and `execution/` runs nets and plans.

The package is a front end: it may import `api` and every layer below it, but not `serving`.
"""

from __future__ import annotations

import importlib
import sys
from collections.abc import Callable, Sequence
from importlib.abc import Loader, MetaPathFinder
from importlib.machinery import ModuleSpec, PathFinder
from types import ModuleType

from c2conv.errors import Error

__all__ = ["install"]

_OFFERED = {"python", "proto"}


def install() -> None:
    """Make `caffe2.python` and `caffe2.proto` resolve to c2conv, in this process."""
    if any(isinstance(finder, _Alias) for finder in sys.meta_path):
        return
    if "caffe2" in sys.modules:
        raise Error("real Caffe2 is imported already. Call c2conv.compat.install() before that")
    sys.meta_path.insert(0, _Alias())


class _Alias(MetaPathFinder, Loader):
    """Imports `caffe2.X` as the module object `c2conv.compat.X`, so both share one workspace."""

    def find_spec(
        self, name: str, path: Sequence[str] | None = None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        root, *parts = name.split(".")
        if name.startswith(f"{__name__}.") and not _exists(name):
            raise _no_module(_theirs(name))  # `from caffe2.python import X` asks under our name
        if root != "caffe2":
            return None
        if parts and not (parts[0] in _OFFERED and _exists(_ours(name))):
            raise _no_module(name)
        return ModuleSpec(name, self, is_package=True)

    def exec_module(self, module: ModuleType) -> None:
        if module.__name__ != "caffe2":
            sys.modules[module.__name__] = importlib.import_module(_ours(module.__name__))


def _exists(module: str) -> bool:
    package = importlib.import_module(module.rpartition(".")[0])
    return PathFinder.find_spec(module, getattr(package, "__path__", [])) is not None


def _ours(name: str) -> str:
    return __name__ + name.removeprefix("caffe2")


def _theirs(name: str) -> str:
    return "caffe2" + name.removeprefix(__name__)


def _refusal(name: str) -> str:
    return f"c2conv.compat does not offer {name}. docs/compat.md lists what it has"


def _no_module(name: str) -> ModuleNotFoundError:
    return ModuleNotFoundError(_refusal(name), name=name)


def submodules_of(package: str) -> Callable[[str], ModuleType]:
    """Make a package's `__getattr__`, which imports a submodule or says that we lack it."""

    def get(name: str) -> ModuleType:
        if not _exists(f"{package}.{name}"):
            raise AttributeError(_refusal(_theirs(f"{package}.{name}")))
        return importlib.import_module(f"{package}.{name}")

    return get


def missing_from(module: str) -> Callable[[str], object]:
    """Make a module's `__getattr__`, which says that we lack a name that Caffe2 had."""

    def get(name: str) -> object:
        raise AttributeError(_refusal(_theirs(f"{module}.{name}")))

    return get


def require(condition: object, message: str) -> None:
    """Raise the AssertionError that scripts expect from Caffe2, also under `python -O`."""
    if not condition:
        raise AssertionError(message)
