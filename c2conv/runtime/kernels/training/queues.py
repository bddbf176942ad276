"""Kernels for queues of blobs, which pass data between nets that run at the same time."""

from __future__ import annotations

import threading
import time
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from itertools import islice

import numpy as np

from c2conv.errors import InvalidError, UnsupportedError
from c2conv.netdef.blobs import Blob
from c2conv.netdef.net import Op
from c2conv.runtime.context import Context
from c2conv.runtime.kernels.core.objects import expect_object
from c2conv.runtime.registry import kernel

_POLL_SECONDS = 0.05
_stop: ContextVar[threading.Event | None] = ContextVar("stop", default=None)


class QueueError(InvalidError):
    """A queue was closed, or took too long."""


@contextmanager
def waiting_until(stop: threading.Event) -> Iterator[None]:
    """Let this thread wait on queues, until `stop` is set. A lone model would wait forever."""
    token = _stop.set(stop)
    try:
        yield
    finally:
        _stop.reset(token)


def sleep_until_stopped(seconds: float) -> None:
    """Sleep, but raise an error as soon as the event of `waiting_until` is set."""
    if (_stop.get() or threading.Event()).wait(seconds):
        raise QueueError("it stopped waiting, since another step failed")


@dataclass
class Queue:
    capacity: int
    width: int
    records: deque[tuple[Blob, ...]] = field(default_factory=deque)
    is_closed: bool = False
    changed: threading.Condition = field(default_factory=threading.Condition)

    def put(self, record: tuple[Blob, ...]) -> bool:
        """As in Caffe2, a closed queue still takes what it has room for."""
        with self.changed:
            if has_room := self._wait(lambda: len(self.records) < self.capacity):
                self.records.append(record)
                self.changed.notify_all()
            return has_room

    def take(self, seconds: float = 0) -> tuple[Blob, ...] | None:
        with self.changed:
            if not self._wait(lambda: bool(self.records), seconds):
                return None
            self.changed.notify_all()
            return self.records.popleft()

    def take_several(self, count: int) -> list[tuple[Blob, ...]]:
        """Return fewer than `count` records only if the queue is closed and drained."""
        return list(islice(iter(self.take, None), count))

    def close(self) -> None:
        with self.changed:
            self.is_closed = True
            self.changed.notify_all()

    def _wait(self, is_ready: Callable[[], bool], seconds: float = 0) -> bool:
        stop, start = _stop.get(), time.monotonic()
        while not (is_ready() or self.is_closed or 0 < seconds <= time.monotonic() - start):
            if stop is None:
                raise UnsupportedError("it would wait forever. Run queues through c2conv.compat")
            if stop.is_set():
                raise QueueError(
                    "it stopped waiting, since another step failed or the net was cancelled"
                )
            self.changed.wait(_POLL_SECONDS)
        return is_ready()


def queue_of(blob: Blob, width: int) -> Queue:
    if (queue := expect_object(Queue, blob)).width != width:
        raise InvalidError(f"the queue's records have {queue.width} blobs, not {width}")
    return queue


@kernel("CreateBlobsQueue", stateful=True)
def create_queue(ctx: Context, op: Op) -> Queue:
    return Queue(op.get_int("capacity", 1), op.get_int("num_blobs", 1))


@kernel("CloseBlobsQueue", stateful=True)
def close_queue(ctx: Context, op: Op, queue: Blob) -> tuple[()]:
    expect_object(Queue, queue).close()
    return ()


@kernel("EnqueueBlobs", "SafeEnqueueBlobs", stateful=True, aliases=True)
def enqueue(ctx: Context, op: Op, queue: Blob, *record: Blob) -> list[Blob]:
    copies = tuple(blob.copy() if isinstance(blob, np.ndarray) else blob for blob in record)
    is_done = queue_of(queue, len(record)).put(copies)
    if not is_done and op.type == "EnqueueBlobs":
        raise QueueError("the queue is full and closed")
    return [*record, np.array(not is_done)]


@kernel("DequeueBlobs", stateful=True)
def dequeue(ctx: Context, op: Op, queue: Blob) -> tuple[Blob, ...]:
    record = queue_of(queue, len(op.outputs)).take(op.get_float("timeout_secs", 0))
    if record is None:
        raise QueueError(f"the queue is empty, and {'closed' if queue.is_closed else 'time is up'}")
    return record


@kernel("SafeDequeueBlobs", stateful=True)
def safe_dequeue(ctx: Context, op: Op, queue: Blob) -> list[Blob]:
    """Its last output tells that the queue is drained. The others then stay as they were."""
    queue, wanted = queue_of(queue, len(op.outputs) - 1), op.get_int("num_records", 1)
    records = queue.take_several(wanted)
    if not records:
        return [*[None] * queue.width, np.array(True)]
    return [*(records[0] if wanted == 1 else map(np.concatenate, zip(*records))), np.array(False)]


@kernel("WeightedSampleDequeueBlobs", stateful=True, random=True)
def sample_dequeue(ctx: Context, op: Op, *queues: Blob) -> list[Blob]:
    """Take a record from a random queue. The output `table_idx_blob` then tells which it was."""
    weights = np.array(op.get_floats("weights") or [1.0] * len(queues))
    if len(weights) != len(queues) or weights.min() < 0 or not weights.sum() > 0:
        raise InvalidError("it needs a weight for each queue: none negative, and not all zero")
    chosen = ctx.generator(op).choice(len(queues), p=weights / weights.sum())
    queue = queue_of(queues[chosen], len(op.outputs) - 1)
    record = queue.take()
    results = list(record or [None] * queue.width)
    if (index := op.get_int("table_idx_blob", -1)) >= 0:
        results[index] = np.array([chosen], np.int32)
    return [*results, np.array(record is None)]
