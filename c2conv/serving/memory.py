"""Limit the memory of a model's process, and give back what a large run has left behind.

A graph can grow its values in more ways than checks in the engines could foresee, such as by
broadcasting or in a loop, so the operating system holds the limit. Only Linux counts all of a
process's allocations, and elsewhere nothing here has an effect.
"""

from __future__ import annotations

import copy
import ctypes
import gc
import math
import mmap
import sys
import threading
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import NamedTuple

from c2conv.backend.prepared import PreparedModel
from c2conv.errors import Error
from c2conv.netdef.blobs import Array, Blob
from c2conv.runtime.cancellation import Cancellation, RunCancelled, cancelled_by
from c2conv.serving.loading import LocalRunner
from c2conv.serving.logs import log
from c2conv.serving.refusals import is_out_of_memory
from c2conv.serving.settings import MEBIBYTE, Settings

# Freeing the engines' buffers costs a compilation, and a run that succeeded may well come again.
_KEPT_BYTES = 512 * MEBIBYTE
_KEPT_AFTER_CANCEL_BYTES = 32 * MEBIBYTE
_ROOM_TO_RECOVER_BYTES = 256 * MEBIBYTE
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


@cache
def _users_limits() -> tuple[int, int]:
    import resource

    soft, hard = resource.getrlimit(resource.RLIMIT_DATA)
    return sys.maxsize if soft == resource.RLIM_INFINITY else soft, hard


def _limit_allocations(count: int) -> None:
    """Make allocations fail past `count` bytes, or past a lower limit that the user has set."""
    import resource

    soft, hard = _users_limits()
    resource.setrlimit(resource.RLIMIT_DATA, (min(count, soft), hard))


def go_first_if_memory_runs_out() -> None:
    """Have the kernel kill this process before the server, which can then replace it."""
    with suppress(OSError):
        Path("/proc/self/oom_score_adj").write_text("1000")


class LimitedRunner:
    """Runs a model under a limit, and frees the engines' buffers when runs have swollen them.

    Engines keep their largest buffers for the next run, and free them only with the compiled
    model. So we drop that, and compile it again from the weights in memory.
    """

    def __init__(self, runner: LocalRunner, name: str, settings: Settings) -> None:
        self._runner, self._name = runner, name
        self.description, self.policy = runner.description, runner.policy
        self._usual = _usage()
        self._lock = threading.Lock()
        self._running: set[int] = set()
        self._idle_since = math.inf
        self._kept = _KEPT_BYTES
        self._limit = 0
        # A GPU's driver maps amounts of host memory that we cannot foresee.
        if self._usual.allocated and settings.options.get("device", "cpu") == "cpu":
            # Its present size once more is the room to compile the model for other inputs.
            for_runs = int(settings.max_run_mb * MEBIBYTE) * self.policy.workers
            self._limit = 2 * self._usual.allocated + for_runs
        self._set_limit()

    def __call__(self, feeds: Mapping[str, Array]) -> Sequence[Blob]:
        self._running.add(threading.get_ident())
        try:
            # If it was earlier runs that took the room, this one deserves a second try.
            for _ in range(2 if self._has_grown(_KEPT_AFTER_CANCEL_BYTES) else 1):
                try:
                    return self._runner(feeds)
                except RunCancelled:
                    self._kept = _KEPT_AFTER_CANCEL_BYTES
                    raise
                except Exception as error:
                    if not is_out_of_memory(error):
                        raise
                # Only now has the error's traceback let go of the run's arrays. The buffers must go
                # even if they are small, as onnxruntime would next ask for as much as it just did.
                self._shrink(-math.inf)
            raise MemoryError
        finally:
            self._idle_since = time.monotonic()
            self._running.remove(threading.get_ident())

    def shrink_if_idle(self) -> None:
        if not self._running and time.monotonic() - self._idle_since > _IDLE_SECONDS:
            self._idle_since = math.inf
            self._shrink(self._kept)

    def _has_grown(self, count: float) -> bool:
        """The limit counts buffers that a failed run allocated and never touched, so we do too."""
        return any(now - usual > count for now, usual in zip(_usage(), self._usual))

    def _shrink(self, kept: float) -> None:
        """Free the engines' buffers if the process has grown by more than `kept` bytes."""
        with self._lock:
            self._set_limit(_ROOM_TO_RECOVER_BYTES)  # even freeing memory needs some
            try:
                before, self._kept = resident_bytes(), _KEPT_BYTES
                return_free_memory()
                if self._has_grown(kept):
                    self._compile_again()
                    return_free_memory()
                    if self._running <= {threading.get_ident()}:  # the rest is the model's own
                        self._usual = _usage()
                    freed = (before - resident_bytes()) // MEBIBYTE
                    log("memory_freed", model=self._name, mebibytes=freed)
            finally:
                self._set_limit()

    def _set_limit(self, more: int = 0) -> None:
        if self._limit:
            _limit_allocations(self._limit + more)

    def _compile_again(self) -> None:
        # If this fails, the next request compiles the model, or gets the error.
        with suppress(Error, MemoryError), cancelled_by(Cancellation()):
            plans = copy.copy(self._runner.prepared.plans)  # a copy holds nothing that is compiled
            self._runner = replace(self._runner, prepared=PreparedModel(plans))
            gc.collect()
            if self.description.is_warm:
                self._runner(self.description.example)


def return_free_memory() -> None:
    """glibc keeps the free blocks inside its heaps until it is asked for them."""
    if sys.platform == "linux":
        with suppress(AttributeError):  # other C libraries lack the function
            ctypes.CDLL(None).malloc_trim(0)
