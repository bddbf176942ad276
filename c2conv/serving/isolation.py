"""Run a model in a process of its own, and start that again if it crashes or is stuck."""

from __future__ import annotations

import itertools
import logging
import multiprocessing
import queue
import socket
import threading
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import partial
from multiprocessing.connection import wait
from typing import Any

from c2conv.backend.options import Options
from c2conv.errors import ModelError
from c2conv.netdef.blobs import Array, Blob
from c2conv.processes import start_process
from c2conv.runtime.cancellation import CANCELLATION, Cancellation
from c2conv.serving import model_process
from c2conv.serving.batching import Policy
from c2conv.serving.channel import Channel
from c2conv.serving.layout import Source
from c2conv.serving.logs import log
from c2conv.serving.model import Description, ServedModel
from c2conv.serving.refusals import EngineLostError, RequestError, without_paths
from c2conv.serving.settings import Settings

_GRACE_SECONDS = 30
_LONGEST_PAUSE_SECONDS = 30
_PRELOAD = "c2conv.serving.preload"
_RESTARTING = "its engine is starting again"
_PROCESSES = threading.Lock()  # multiprocessing's list of children is not thread-safe


def load_isolated(source: Source, settings: Settings) -> ServedModel:
    runner = ProcessRunner(source, settings)
    return ServedModel(source, runner, runner.description, runner.policy)


def grace_seconds(settings: Settings) -> float:
    """How long a run may go on past the timeout, since it may only be compiling."""
    if settings.options.get("backend") != "tuned":
        return _GRACE_SECONDS
    return _GRACE_SECONDS + settings.options.get("tune_seconds", Options.tune_seconds)


def kill_all() -> None:
    """End the models' processes, whatever they are doing."""
    with _PROCESSES:
        for process in multiprocessing.active_children():
            process.kill()


class ProcessRunner:
    """Sends batches to a model's process. A thread watches that process, and replaces it."""

    def __init__(self, source: Source, settings: Settings) -> None:
        self._source, self._settings = source, settings
        self._changed = threading.Condition()
        self._is_closed = False
        self.problem: str | None = None
        self._child = _Child(source, settings)
        self.description, self.policy = self._child.loaded()
        threading.Thread(target=self._watch, daemon=True).start()

    def __call__(self, feeds: Mapping[str, Array]) -> Sequence[Blob]:
        cancellation = CANCELLATION.get() or Cancellation()
        with self._changed:
            # Requests that were not in flight wait for the first attempt to start again.
            while self.problem == _RESTARTING or not (self.problem or self._child.is_alive):
                cancellation.check()
                self._changed.wait(0.1)
            if self.problem:
                raise EngineLostError(f"the model is not ready: {self.problem}")
            child = self._child
        return child.run(feeds, cancellation)

    def close(self) -> None:
        with self._changed:
            self._is_closed = True
            self._changed.notify_all()
            self._child.kill()

    def _watch(self) -> None:
        patience = self._settings.timeout + grace_seconds(self._settings)
        while True:
            self._child.wait_for_end(patience)
            self._report(_RESTARTING)
            status = self._child.end()
            if self._is_closed:
                return
            self._log("engine_lost", logging.ERROR, exit_status=status)
            pause = 1
            while not self._restart():
                with self._changed:
                    if self._changed.wait_for(lambda: self._is_closed, pause):
                        return
                pause = min(2 * pause, _LONGEST_PAUSE_SECONDS)

    def _restart(self) -> bool:
        try:
            with self._changed:
                if self._is_closed:
                    return False
                self._child = _Child(self._source, self._settings)
            if _interface(*self._child.loaded()) != _interface(self.description, self.policy):
                self._child.end()
                raise ModelError("its files now hold another model. Load it again")
        except (ModelError, OSError) as error:
            if not self._is_closed:
                self._log("model_failed", logging.ERROR, reason=str(error))
            self._report(f"its engine cannot start again: {without_paths(str(error))}")
            return False
        self._log("engine_restarted", logging.INFO)
        self._report(None)
        return True

    def _report(self, problem: str | None) -> None:
        with self._changed:
            self.problem = problem
            self._changed.notify_all()

    def _log(self, event: str, level: int, **fields: Any) -> None:
        log(event, level, model=self._source.name, version=self._source.version, **fields)


def _interface(description: Description, policy: Policy) -> object:
    """Return what the server has assumed of a model, when it checked and batched requests."""
    specs = *description.inputs, *description.outputs
    return policy, [(spec.name, spec.dtype) for spec in specs]


class _Child:
    """One life of a model's process, with a channel for each worker and one for control."""

    def __init__(self, source: Source, settings: Settings) -> None:
        workers = source.config.workers or settings.workers
        ours, theirs = zip(*(socket.socketpair() for _ in range(1 + workers)))
        self._control, *self._channels = map(Channel, ours)
        arguments = source, settings, theirs[0], theirs[1:]
        try:
            with _PROCESSES:
                self._process = start_process(model_process.main, arguments, _PRELOAD)
        finally:
            for end in theirs:
                end.close()
        log("engine_started", model=source.name, version=source.version, pid=self._process.pid)
        self.is_alive = True
        self._free: queue.SimpleQueue[int] = queue.SimpleQueue()
        for index in range(workers):
            self._free.put(index)
        self._numbers = itertools.count(1)
        self._started: dict[int, float] = {}

    def loaded(self) -> tuple[Description, Policy]:
        """Wait until the model is warm. A failed load ends the process, and raises."""
        try:
            report = self._control.receive()
        except (EOFError, OSError):
            raise ModelError(f"its engine crashed, with the exit status {self.end()}") from None
        if isinstance(report, str):
            self.end()
            raise ModelError(report)
        return report

    def run(self, feeds: Mapping[str, Array], cancellation: Cancellation) -> Sequence[Blob]:
        index = self._free.get()
        try:
            number = next(self._numbers)
            cancellation.on_cancel(partial(self._cancel, index, number))
            self._started[index] = time.monotonic()
            self._channels[index].send((number, dict(feeds)))
            answer = self._channels[index].receive()
        except (EOFError, OSError, ValueError):  # ValueError: the channel is closed
            self.kill()
            raise EngineLostError(
                "the model's engine crashed, and is starting again. Retry"
            ) from None
        except MemoryError:  # half of a message may have been read
            self.kill()
            raise
        finally:
            self._started.pop(index, None)
            self._free.put(index)
        if isinstance(answer, tuple):
            raise RequestError(*answer)
        return answer

    def _cancel(self, index: int, number: int) -> None:
        with suppress(OSError):
            self._control.send((index, number))

    def wait_for_end(self, patience: float) -> None:
        """Return when the process has ended, or one of its runs has taken `patience` seconds."""
        while self.is_alive and not wait([self._control.socket], 1):
            if any(time.monotonic() - start > patience for start in self._started.copy().values()):
                return

    def kill(self) -> None:
        self.is_alive = False
        with _PROCESSES:
            self._process.kill()
        for channel in self._control, *self._channels:
            with suppress(OSError):
                channel.socket.shutdown(socket.SHUT_RDWR)  # this wakes whoever waits on it

    def end(self) -> int | None:
        """Kill the process, free its channels, and return its exit status."""
        self.kill()
        wait([self._process.sentinel], 5)
        for channel in self._control, *self._channels:
            channel.close()
        with _PROCESSES:
            return self._process.exitcode
