"""Start child processes that import the same code as this process."""

from __future__ import annotations

import multiprocessing
import os
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any


def _import_variables() -> dict[str, str]:
    """A new interpreter would import from the working folder first, which may be a model's."""
    return {"PYTHONSAFEPATH": "1", "PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path))}


def child_environment(**variables: str) -> dict[str, str]:
    """Return the environment for a Python that `subprocess` starts, with `variables` added."""
    return {**os.environ, **_import_variables(), **variables}


@contextmanager
def same_import_path() -> Iterator[None]:
    """Set the import path for `multiprocessing`, which takes no environment as an argument."""
    wanted = _import_variables()
    previous = {name: os.environ[name] for name in wanted if name in os.environ}
    os.environ.update(wanted)
    try:
        yield
    finally:
        for name in wanted:
            del os.environ[name]
        os.environ.update(previous)


def start_process(target: Callable[..., object], arguments: Sequence[object], preload: str) -> Any:
    """Call `target` in a new process, which has none of this process's threads, and return it.

    On Linux it is forked from a fork server that has imported the module `preload`, which saves
    time and memory. Other systems' libraries do not survive a fork, so it is spawned there.
    """

    def start(method: str) -> Any:
        context: Any = multiprocessing.get_context(method)
        process = context.Process(target=target, args=arguments)
        process.start()
        return process

    with same_import_path():
        if sys.platform == "linux":
            multiprocessing.set_forkserver_preload([preload])
            with suppress(OSError):  # the fork server needs a socket in the temporary folder
                return start("forkserver")
        return start("spawn")
