"""What a model's own process does: it loads the model, and runs the batches that it is sent."""

from __future__ import annotations

import logging
import os
import signal
import socket
import threading
import time
from collections.abc import Callable, Sequence
from contextlib import nullcontext, suppress
from contextvars import copy_context
from functools import partial
from typing import Any

import numpy as np

from c2conv.errors import Error
from c2conv.netdef.blobs import Quantized
from c2conv.runtime.cancellation import Cancellation, RunCancelled, cancelled_by
from c2conv.runtime.file_access import allow_files
from c2conv.serving.channel import Channel
from c2conv.serving.layout import Source
from c2conv.serving.loading import load_runner
from c2conv.serving.logs import log, logging_to_stderr
from c2conv.serving.memory import LimitedRunner, go_first_if_memory_runs_out
from c2conv.serving.refusals import Status, as_refusal
from c2conv.serving.settings import Settings


def main(
    source: Source, settings: Settings, control_end: socket.socket, ends: Sequence[socket.socket]
) -> None:
    """Serve one worker on each of `ends`, until the server closes `control_end` or dies.

    On the control channel we report how the load went, and are told which runs to cancel.
    """
    for number in signal.SIGINT, signal.SIGTERM:  # a whole group gets these, and the server drains
        signal.signal(number, signal.SIG_IGN)
    go_first_if_memory_runs_out()
    control, workers = Channel(control_end), [_Worker(Channel(end)) for end in ends]

    def follow_orders() -> None:
        while True:
            index, run = control.receive()
            workers[index].cancel(run)

    with logging_to_stderr(), allow_files() if settings.allow_files else nullcontext():
        listener = _start(follow_orders)
        try:
            runner = LimitedRunner(load_runner(source, settings), source.name, settings)
        except Exception as error:
            if not isinstance(error, Error):
                log("engine_failed", logging.ERROR, error, model=source.name)
            control.send(str(error) if isinstance(error, Error) else repr(error))
            listener.join()
            return
        for worker in workers:
            _start(partial(worker.serve, runner))
        control.send((runner.description, runner.policy))
        while True:  # the listener ends the process
            time.sleep(1)
            runner.shrink_if_idle()


def _start(loop: Callable[[], None]) -> threading.Thread:
    """Run a loop on a thread. The process ends with it, so the server notices."""

    def run() -> None:
        try:
            with suppress(EOFError, OSError):
                loop()
        finally:
            os._exit(0)  # an engine cannot be torn down under another thread's run

    thread = threading.Thread(target=copy_context().run, args=[run], daemon=True)
    thread.start()
    return thread


class _Worker:
    """Answers one of the server's workers. Each run comes with a number, to cancel it by."""

    def __init__(self, channel: Channel) -> None:
        self._channel = channel
        self._run = 0, Cancellation()
        self._last_cancelled = 0

    def cancel(self, number: int) -> None:
        """The order may arrive before its run has begun, or after it has ended."""
        self._last_cancelled = number
        current, cancellation = self._run
        if current == number:
            cancellation.cancel()

    def serve(self, runner: LimitedRunner) -> None:
        while True:
            self._channel.send(self._answer(runner, *self._channel.receive()))

    def _answer(
        self, runner: LimitedRunner, number: int, feeds: Any
    ) -> list[Any] | tuple[str, Status]:
        """Return the outputs, or the message and the status of a refusal."""
        cancellation = Cancellation()
        self._run = number, cancellation
        if self._last_cancelled == number:
            cancellation.cancel()
        try:
            with cancelled_by(cancellation):
                outputs = runner(feeds)
        except RunCancelled:
            return "the run was cancelled", Status.CANCELLED
        except Exception as error:
            refusal = as_refusal(error)
            return str(refusal), refusal.status
        # The protocol carries only tensors, and other blobs may have no pickle.
        return [blob if isinstance(blob, np.ndarray | Quantized) else None for blob in outputs]
