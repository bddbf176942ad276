"""Kernels for queues of single rows, from which batches of any size are taken."""

from __future__ import annotations

import numpy as np

from c2conv.errors import InvalidError
from c2conv.netdef.blobs import Array, Blob
from c2conv.netdef.net import Op
from c2conv.ops.core import arguments
from c2conv.runtime.context import Context
from c2conv.runtime.kernels.core.objects import expect_object
from c2conv.runtime.kernels.data.records import concatenated
from c2conv.runtime.kernels.training.queues import Queue, QueueError, queue_of
from c2conv.runtime.registry import kernel


class RebatchingQueue(Queue):
    def put(self, record: tuple[Blob, ...]) -> bool:
        """Unlike a queue of blobs, this one takes nothing once it is closed."""
        with self.changed:
            self._wait(lambda: len(self.records) < self.capacity)
            return not self.is_closed and super().put(record)


@kernel("CreateRebatchingQueue", stateful=True, droppable=True)
def create_queue(ctx: Context, op: Op) -> RebatchingQueue:
    return RebatchingQueue(arguments.positive(op, "capacity", 1), op.get_int("num_blobs", 1))


@kernel("CloseRebatchingQueue", stateful=True)
def close_queue(ctx: Context, op: Op, queue: Blob) -> tuple[()]:
    expect_object(RebatchingQueue, queue).close()
    return ()


@kernel("EnqueueRebatchingQueue", stateful=True)
def enqueue(ctx: Context, op: Op, queue: Blob, *tensors: Array) -> tuple[()]:
    """The tensors are one row or, with `enqueue_batch`, a batch of rows."""
    queue = queue_of(expect_object(RebatchingQueue, queue), len(tensors))
    batches = [np.array(t if op.get_bool("enqueue_batch") else t[np.newaxis]) for t in tensors]
    if len({batch.shape[:1] for batch in batches}) != 1 or not batches[0].ndim:
        raise InvalidError("its tensors must all have the same number of rows")
    for row in range(len(batches[0])):
        if not queue.put(tuple(batch[row : row + 1] for batch in batches)):
            raise QueueError("the queue is closed")
    return ()


@kernel("DequeueRebatchingQueue", stateful=True)
def dequeue(ctx: Context, op: Op, queue: Blob) -> list[Array]:
    """The last batch of a closed queue may be short."""
    queue = queue_of(expect_object(RebatchingQueue, queue), len(op.outputs))
    if not (rows := queue.take_several(arguments.positive(op, "num_elements", 1))):
        raise QueueError("the queue is empty, and closed")
    return [concatenated(column) for column in zip(*rows)]
