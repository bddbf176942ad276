"""Threads that call a script's function for examples, and feed them to a net in batches.

The fetchers put chunks of any size into a buffer. One more thread cuts them into batches, and puts
those into the queue from which the net dequeues.
"""

from __future__ import annotations

import threading
import time
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np

from c2conv.compat import missing_from
from c2conv.compat.building.operators import full_names
from c2conv.compat.execution.state import checked_tensor
from c2conv.compat.execution.workspaces import Workspace
from c2conv.compat.python import core, scope
from c2conv.compat.python.parallel_workers import (
    GlobalWorkerCoordinator,
    Metrics,
    WorkerCoordinator,
    log,
)
from c2conv.netdef.blobs import Array
from c2conv.runtime.kernels.training.queues import Queue, QueueError, waiting_until

__getattr__ = missing_from(__name__)

LOG_INT_SECS = 60
_READY_BATCHES = 4


@dataclass
class BatchFeeder:
    """What the threads of one call of `init_data_input_workers` share."""

    names: Sequence[Any]
    batch_size: int
    axes: Sequence[int] | None  # along which the examples lie; None leaves the chunks as they are
    chunks: Queue
    batches: Queue
    queue_blob: core.BlobReference
    timeout: float
    metrics: Metrics
    namescope: str = field(default_factory=scope.CurrentNameScope)
    _inputs: int = 0
    _last_report: float = field(default_factory=time.monotonic)
    _stopped: threading.Event = field(default_factory=threading.Event)
    _leftover: list[Sequence[Array]] = field(default_factory=list)

    def add_dequeue(self, net: Any) -> None:
        net.DequeueBlobs(self.queue_blob, list(self.names), timeout_secs=float(self.timeout))

    def fetch(self, fetch_fun: Callable[[int, int], Any], worker_id: int) -> None:
        start = time.monotonic()
        if (chunk := fetch_fun(worker_id, self.batch_size)) is None:
            log.warning("the fetcher returned None")
            return
        self.metrics.put_metric("fetcher_time", time.monotonic() - start)
        if len(chunk) != len(self.names):
            raise ValueError(f"the fetcher returned {len(chunk)} arrays for {self.names}")
        # This copies the arrays, which the fetcher may fill again for its next chunk.
        arrays = tuple(map(checked_tensor, map(str, self.names), chunk))
        counts = {array.shape[axis] for array, axis in zip(arrays, self.axes or ())}
        if len(counts) > 1:
            raise ValueError(f"the fetcher's arrays differ in their numbers of examples: {counts}")
        self._wait_for(self.chunks.put, arrays)
        self._inputs += counts.pop() if counts else len(arrays[0])
        if time.monotonic() - self._last_report >= LOG_INT_SECS:
            self._report()

    def enqueue(self) -> None:
        if batch := self._next_batch(self.batch_size):
            self._wait_for(self.batches.put, batch)

    def _next_batch(self, size: int) -> tuple[Array, ...] | None:
        if (axes := self.axes) is None:
            return self._wait_for(self.chunks.take)
        parts = self._leftover
        while sum(part[0].shape[axes[0]] for part in parts) < size:
            if (chunk := self._wait_for(self.chunks.take)) is None:
                return None
            parts.append(chunk)
        joined = parts[0] if len(parts) == 1 else map(np.concatenate, zip(*parts), axes)
        batch, rest = zip(*(np.split(array, [size], axis) for array, axis in zip(joined, axes)))
        self._leftover = [rest] if rest[0].shape[axes[0]] else []
        return tuple(array.copy() for array in batch)

    def _wait_for(self, call: Callable[..., Any], *arguments: Any) -> Any:
        """Call a queue's method, and give up with None once the workers are stopped."""
        try:
            with waiting_until(self._stopped):
                return call(*arguments)
        except QueueError:
            return None

    def _report(self) -> None:
        seconds, metrics = time.monotonic() - self._last_report, self.metrics
        metrics.put_metric("inputs_per_sec", int(self._inputs / max(seconds, 1e-6)), False)
        metrics.put_metric("queue_size", len(self.chunks.records), False)
        metrics.put_metric("time_elapsed", seconds, False)
        metrics.log_metrics()
        metrics.reset_metrics()
        self._inputs, self._last_report = 0, time.monotonic()

    def stop(self) -> None:
        self._stopped.set()
        self.batches.close()
        self._report()


class GlobalCoordinator(GlobalWorkerCoordinator):
    def buffer_for(self, source: str, width: int, capacity: int) -> Queue:
        """The groups of one source, such as those of several devices, share their chunks."""
        running = (group._state.chunks for group in self._groups_of(source))
        return next((each for each in running if each.width == width), Queue(capacity, width))

    def reset_data_input(self, namescope: str, name: str, net: Any, batch_size: int) -> None:
        """Make `net` read from the workers too. Batches that are ready keep their old size."""
        for feeder in (group._state for group in self._groups_of(name)):
            if feeder.namescope == namescope:
                feeder.batch_size = batch_size
                feeder.add_dequeue(net)


global_coordinator = GlobalCoordinator()


def get_worker_ids(num_workers: int) -> list[int]:
    return list(range(num_workers))


def init_data_input_workers(
    net: Any,
    input_blob_names: Sequence[Any],
    fetch_fun: Callable[[int, int], Any],
    batch_size: int,
    num_worker_threads: int = 2,
    input_source_name: str = "train",
    max_buffered_batches: int = 800,
    init_fun: Callable[..., object] | None = None,
    external_loggers: Iterable[Any] | None = None,
    dont_rebatch: bool = False,
    batch_columns: Sequence[int] | None = None,
    timeout: float = 600,
) -> GlobalCoordinator:
    """Make `net` dequeue the blobs, and prepare the threads. Call `start` on the result.

    `fetch_fun(worker_id, batch_size)` returns an array for each blob, with any number of examples.
    """
    width, everyone = len(input_blob_names), global_coordinator
    feeder = BatchFeeder(
        input_blob_names,
        batch_size,
        None if dont_rebatch else batch_columns or [0] * width,
        everyone.buffer_for(input_source_name, width, max_buffered_batches),
        Queue(_READY_BATCHES, width),
        core.BlobReference(f"{full_names(input_blob_names)[0]}_c2queue_{input_source_name}"),
        timeout,
        Metrics(external_loggers),
    )
    Workspace.current.store.write([str(feeder.queue_blob)], [feeder.batches])
    feeder.add_dequeue(net)
    ids = [everyone.get_new_worker_id() for _ in range(num_worker_threads)]
    group = WorkerCoordinator(input_source_name, ids, init_fun, feeder)
    for worker_id in ids:
        group.add_thread(partial(feeder.fetch, fetch_fun, worker_id))
    group.add_thread(feeder.enqueue)
    everyone.add(group)
    return everyone
