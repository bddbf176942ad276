"""Queues of records, through which one task feeds another."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from c2conv.compat import missing_from, require
from c2conv.compat.building.fields import Field
from c2conv.compat.building.nets import Net
from c2conv.compat.building.operators import BlobReference, as_list
from c2conv.compat.building.plans import ExecutionStep, execution_step
from c2conv.compat.python.dataio import Pipe, Reader, Writer
from c2conv.compat.python.task import TaskGroup

__getattr__ = missing_from(__name__)


def enqueue(net: Net, queue: Any, data_blobs: Sequence[Any], status: Any = None) -> BlobReference:
    """Add a SafeEnqueueBlobs. Return the blob that is true if the queue was full and closed."""
    blobs: list[Any] = []
    for blob in data_blobs:  # the operator lists its inputs as outputs, where none may repeat
        blobs.append(net.Copy(blob) if blob in blobs else blob)
    outputs = [*blobs, status or net.NextName("status")]
    return as_list(net.SafeEnqueueBlobs([queue, *blobs], outputs))[-1]


def dequeue(
    net: Net,
    queue: Any,
    num_blobs: int,
    status: Any = None,
    field_names: Sequence[str] | None = None,
    num_records: int = 1,
) -> tuple[list[BlobReference], BlobReference]:
    """Add a SafeDequeueBlobs. Return its blobs, and the one that is true at the queue's end."""
    if field_names is None:
        names = [net.NextName("data", index) for index in range(num_blobs)]
    else:
        require(len(field_names) == num_blobs, f"expected {num_blobs} field names")
        names = list(map(net.NextName, field_names))
    # A field may be called "status" too.
    outputs = [
        *names,
        status or net.NextName("status", 0 if "status" in (field_names or ()) else None),
    ]
    *blobs, is_done = as_list(net.SafeDequeueBlobs(queue, outputs, num_records=num_records))
    return blobs, is_done


def close_queue(step: ExecutionStep, *queues: Any) -> ExecutionStep:
    """Return a step that runs `step`, and then closes the queues."""
    net = Net("close_queue_net")
    for queue in queues:
        net.CloseBlobsQueue([queue], 0)
    return execution_step(f"{net}_step", [step, net])


class QueueWrapper(Pipe):
    """A queue that the script creates itself. The first task to end, on either side, closes it."""

    def __init__(
        self, handler: Any, schema: Field | None = None, num_dequeue_records: int = 1
    ) -> None:
        super().__init__(schema, TaskGroup.LOCAL_SETUP)
        self._queue, self._num_dequeue_records = handler, num_dequeue_records

    def queue(self) -> Any:
        return self._queue

    def reader(self) -> Reader:
        require(self.schema() is not None, "a queue needs a schema or a writer before its reader")
        return _QueueReader(self)

    def writer(self) -> Writer:
        return _QueueWriter(self)


class Queue(QueueWrapper):
    """A queue that is created when the first group of tasks that uses it starts."""

    def __init__(
        self,
        capacity: int,
        schema: Field | None = None,
        name: str = "queue",
        num_dequeue_records: int = 1,
    ) -> None:
        super().__init__(BlobReference(Net(name).NextName("handler")), schema, num_dequeue_records)
        self.capacity = capacity

    def setup(self, global_init_net: Net) -> None:
        require(self._schema is not None, "this queue has no schema")
        names = self._schema.field_names()
        global_init_net.CreateBlobsQueue(
            [], [self._queue], capacity=self.capacity, num_blobs=len(names), field_names=names
        )


class _QueueReader(Reader):
    def __init__(self, source: QueueWrapper) -> None:
        super().__init__(source.schema())
        self._source = source

    def setup_ex(self, init_net: Net, finish_net: Net) -> None:
        finish_net.CloseBlobsQueue([self._source.queue()], 0)  # or its writers would wait forever

    def read(self, read_net: Net) -> tuple[Any, Any]:
        self._source._new_reader(read_net)
        names, count = self.schema().field_names(), self._source._num_dequeue_records
        blobs, is_done = dequeue(read_net, self._source.queue(), len(names), None, names, count)
        return is_done, blobs


class _QueueWriter(Writer):
    def __init__(self, target: QueueWrapper) -> None:
        self._target = target

    def commit(self, finish_net: Net) -> None:
        finish_net.CloseBlobsQueue([self._target.queue()], 0)

    def write(self, writer_net: Net, fields: Any, stop_blob: Any = None) -> None:
        self._target._new_writer(self.schema(), writer_net)
        enqueue(writer_net, self._target.queue(), fields, stop_blob)

    def write_ex(
        self, fields: Any, local_init_net: Net, local_finish_net: Net, stop_blob: Any
    ) -> list[Any]:
        self.write(net := Net("enqueue"), fields, stop_blob)
        return [net]
