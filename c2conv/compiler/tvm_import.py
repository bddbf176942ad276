"""Imports TVM without the changes that it makes to the process, which belongs to our caller.

Left alone, TVM imports PyTorch and may build an extension for it, which can take minutes. It also
takes over SIGSEGV, and installs an exception hook that ends all of multiprocessing's children.
"""

from __future__ import annotations

import ctypes
import os
import signal
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from types import ModuleType
from typing import Any

from c2conv.errors import EngineError

_SIGACTION_BYTES = 512  # more than any C library's `struct sigaction`


@cache
def import_tvm() -> Any:
    """Call this before importing a module that imports TVM."""
    hook = sys.excepthook
    try:
        with _without_torch(), _keeping_handler(signal.SIGSEGV):
            import tvm
    except (ImportError, OSError, RuntimeError) as error:
        raise EngineError(
            f"TVM cannot be imported ({error}). Run pip install --force-reinstall apache-tvm"
        ) from None
    finally:
        sys.excepthook = hook
    return tvm


class _TorchBlocker:
    """An import finder that hides PyTorch from the thread that made it, and from no other."""

    def __init__(self) -> None:
        self._thread = threading.get_ident()

    def find_spec(self, name: str, *_: object) -> None:
        if name == "torch" and threading.get_ident() == self._thread:
            raise ModuleNotFoundError(name=name)


@contextmanager
def _without_torch() -> Iterator[None]:
    os.environ.setdefault("TVM_FFI_DISABLE_TORCH_C_DLPACK", "1")  # if PyTorch is imported already
    blocker: Any = _TorchBlocker()
    sys.meta_path.insert(0, blocker)
    # Test suites put a mock in PyTorch's place, whose classes TVM would pass to `isinstance`.
    is_mock = not isinstance(sys.modules.get("torch"), ModuleType | None)
    hidden = {"torch": sys.modules.pop("torch")} if is_mock else {}
    try:
        yield
    finally:
        sys.meta_path.remove(blocker)
        sys.modules.update(hidden)


@contextmanager
def _keeping_handler(number: int) -> Iterator[None]:
    """Python's `signal` module cannot restore a handler that native code installed."""
    if os.name != "posix":
        yield
        return
    sigaction, saved = ctypes.CDLL(None).sigaction, ctypes.create_string_buffer(_SIGACTION_BYTES)
    sigaction(number, None, saved)
    try:
        yield
    finally:
        sigaction(number, saved, None)
