"""Run each job in a process of its own, so that one that crashes or hangs stops no other."""

from __future__ import annotations

import os
import signal
import time
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from multiprocessing.connection import Connection, Pipe, wait
from typing import Any, TypeVar

from c2conv.errors import Error
from c2conv.processes import start_process

Job = TypeVar("Job")
Result = TypeVar("Result")

_PRELOAD = "c2conv.migration.preload"
_LONGEST_WAIT = 60  # seconds; the system refuses a timeout that is very long


@dataclass(frozen=True)
class Failure:
    """Why a job gave no result, and what to do about it."""

    message: str


def run_isolated(
    function: Callable[[Job], Result], jobs: Sequence[Job], processes: int, timeout: float
) -> Iterator[tuple[Job, Result | Failure]]:
    """Yield each job with its result, as they finish. Closing the iterator ends the processes."""
    waiting = deque(jobs)
    running: dict[Any, tuple[Job, Any, float]] = {}
    try:
        while waiting or running:
            while waiting and len(running) < processes:
                job, (reader, writer) = waiting.popleft(), Pipe(duplex=False)
                process = start_process(_answer, (function, job, writer), _PRELOAD)
                writer.close()
                running[reader] = job, process, time.monotonic() + timeout
            soonest = min(deadline for _, _, deadline in running.values())
            ready = wait(list(running), min(max(soonest - time.monotonic(), 0), _LONGEST_WAIT))
            now = time.monotonic()
            for reader, (job, process, deadline) in list(running.items()):
                if reader in ready:
                    result = _receive(reader, process)
                elif now >= deadline:
                    result = Failure(f"it did not finish in {timeout:g} s. Raise --timeout")
                else:
                    continue
                del running[reader]
                _end(reader, process)
                yield job, result
    finally:
        for reader, (_, process, _) in running.items():
            _end(reader, process)


def failure_of(error: Exception) -> Failure:
    if isinstance(error, Error):
        return Failure(str(error))
    if isinstance(error, MemoryError):
        return Failure("out of memory. Lower --jobs, or use a machine with more memory")
    if isinstance(error, OSError):
        return Failure(f"{error}. Check that path, its permissions and the free space")
    return Failure(f"{type(error).__name__}: {error}. This is a bug in c2conv; report it")


def _answer(function: Callable[[Job], Result], job: Job, writer: Connection) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # on Ctrl-C the parent ends this process
    if os.name == "posix":
        os.setpgid(0, 0)  # so that the processes that the job starts can be ended with it
    try:
        writer.send(function(job))
    except Exception as error:
        writer.send(failure_of(error))


def _receive(reader: Connection, process: Any) -> Any:
    try:
        return reader.recv()
    except (EOFError, OSError):
        process.join()
    code = process.exitcode
    how = signal.strsignal(-code) if code < 0 else f"exit status {code}"
    return Failure(
        f"its process crashed ({how}). If memory ran out, lower --jobs. Otherwise report it"
    )


def _end(reader: Connection, process: Any) -> None:
    if os.name == "posix" and process.is_alive():
        with suppress(OSError):  # it may not have its own group yet
            os.killpg(process.pid, signal.SIGKILL)
    process.kill()
    process.join()
    process.close()
    reader.close()
