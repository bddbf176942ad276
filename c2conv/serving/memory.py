"""Limit the memory of a model's process, and give back what a large run has left behind.

A graph can grow its values in more ways than checks in the engines could foresee, such as by
broadcasting or in a loop, so the operating system holds the limit. Only Linux counts all of a
process's allocations, and elsewhere nothing here has an effect.
"""

from __future__ import annotations

import copy
import ctypes
import gc
import mmap
import sys
import threading
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from c2conv.backend.prepared import PreparedModel
from c2conv.errors import Error
from c2conv.netdef.blobs import Array, Blob
from c2conv.runtime.cancellation import Cancellation, cancelled_by
from c2conv.serving.loading import LocalRunner
from c2conv.serving.logs import log
from c2conv.serving.refusals import is_out_of_memory
from c2conv.serving.settings import MEBIBYTE

_KEPT_BYTES = 256 * MEBIBYTE  # less growth is not worth compiling the model again
_IDLE_SECONDS = 5


class _Usage(NamedTuple):
    """This process's own memory, without the files that it maps, in bytes."""

    allocated: int = 0
    resident: int = 0


def _usage() -> _Usage:
    try:
        _, resident, shared, _, _, data, _ = map(int, Path("/proc/self/statm").read_bytes().split())
    except OSError:
        return _Usage()
    return _Usage(data * mmap.PAGESIZE, (resident - shared) * mmap.PAGESIZE)


def resident_bytes() -> int:
    return _usage().resident


def limit_growth(count: int) -> None:
    """Make allocations fail once this process has grown by its present size plus `count` bytes.

    Its present size is the room for compiling the model again, for inputs of another kind.
    """
    if sys.platform != "linux" or not (allocated := _usage().allocated):
        return
    import resource

    present, hard = resource.getrlimit(resource.RLIMIT_DATA)
    wanted = min(2 * allocated + count, sys.maxsize)
    if present == resource.RLIM_INFINITY or wanted < present:
        resource.setrlimit(resource.RLIMIT_DATA, (wanted, hard))


def go_first_if_memory_runs_out() -> None:
    """Have the kernel kill this process before the server, which can then replace it."""
    with suppress(OSError):
        Path("/proc/self/oom_score_adj").write_text("1000")


class ShrinkingRunner:
    """Runs a model, and frees the engines' buffers when large runs have swollen them.

    Engines keep their largest buffers for the next run, and free them only with the compiled
    model. So we drop that, and compile it again from the weights in memory.
    """

    def __init__(self, runner: LocalRunner, name: str) -> None:
        self._runner, self._name = runner, name
        self.description, self.policy = runner.description, runner.policy
        self._usual = resident_bytes()
        self._lock = threading.Lock()
        self._running: set[int] = set()
        self._last_end = time.monotonic()

    def __call__(self, feeds: Mapping[str, Array]) -> Sequence[Blob]:
        self._running.add(threading.get_ident())
        try:
            # If it was earlier runs that took the room, this one deserves a second try.
            for _ in range(2 if self._is_swollen else 1):
                try:
                    return self._runner(feeds)
                except Exception as error:
                    if not is_out_of_memory(error):
                        raise
                self._shrink()  # only now has the error's traceback let go of the run's arrays
            raise MemoryError
        finally:
            self._last_end = time.monotonic()
            self._running.remove(threading.get_ident())

    def shrink_if_idle(self) -> None:
        if not self._running and time.monotonic() - self._last_end > _IDLE_SECONDS:
            self._shrink()

    @property
    def _is_swollen(self) -> bool:
        return resident_bytes() - self._usual > _KEPT_BYTES

    def _shrink(self) -> None:
        with self._lock:
            if not self._is_swollen:
                return
            before = resident_bytes()
            _return_free_memory()
            if self._is_swollen:
                self._compile_again()
                _return_free_memory()
                if len(self._running) < 2 and self._is_swollen:  # the rest is the model's own
                    self._usual = resident_bytes()
            freed = (before - resident_bytes()) // MEBIBYTE
            log("memory_freed", model=self._name, mebibytes=freed)

    def _compile_again(self) -> None:
        # If this fails, the next request compiles the model, or gets the error.
        with suppress(Error, MemoryError), cancelled_by(Cancellation()):
            plans = copy.copy(self._runner.prepared.plans)  # a copy holds nothing that is compiled
            self._runner = replace(self._runner, prepared=PreparedModel(plans))
            gc.collect()
            if self.description.is_warm:
                self._runner(self.description.example)


def _return_free_memory() -> None:
    """glibc keeps the free blocks inside its heaps until it is asked for them."""
    gc.collect()
    with suppress(AttributeError):  # other C libraries lack the function
        ctypes.CDLL(None).malloc_trim(0)
