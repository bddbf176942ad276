"""Remove unfinished files when a signal ends the process, which runs no `finally` block."""

from __future__ import annotations

import os
import shutil
import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

_SIGNALS = [getattr(signal, name) for name in ("SIGTERM", "SIGHUP") if hasattr(signal, name)]
_temporary: dict[Path, int] = {}  # with the process that owns each, since a fork inherits them


@contextmanager
def temporary(path: Path) -> Iterator[Path]:
    """Remove a file or a folder at the end of the block, or if SIGTERM or SIGHUP comes first.

    A program's own signal handlers stay in charge, and only the main thread can set ours.
    """
    is_main = threading.current_thread() is threading.main_thread()
    unhandled = [n for n in _SIGNALS if is_main and signal.getsignal(n) is signal.SIG_DFL]
    _temporary[path] = os.getpid()
    for number in unhandled:
        signal.signal(number, _terminate)
    try:
        yield path
    finally:
        _remove(path)
        del _temporary[path]
        # In a generator the block may end on another thread, or after the program set a handler.
        for number in unhandled if threading.current_thread() is threading.main_thread() else ():
            if signal.getsignal(number) is _terminate:
                signal.signal(number, signal.SIG_DFL)


def _remove(path: Path) -> None:
    shutil.rmtree(path, ignore_errors=True)
    with suppress(OSError):
        path.unlink()


def _terminate(number: int, frame: object) -> None:
    for path, owner in _temporary.copy().items():
        if owner == os.getpid():
            _remove(path)
    signal.signal(number, signal.SIG_DFL)
    signal.raise_signal(number)
