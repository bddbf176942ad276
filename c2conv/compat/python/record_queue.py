"""A queue of records, with the steps that fill it from a reader on several threads."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from c2conv.compat import missing_from
from c2conv.compat.building.fields import Field, Struct
from c2conv.compat.python import core, workspace
from c2conv.compat.python.dataio import Reader, Writer
from c2conv.compat.python.dataset import as_struct

__getattr__ = missing_from(__name__)


class _QueueEnds(Reader, Writer):
    """Both ends of a queue. Each method returns the blob that says that the queue is closed."""

    def __init__(self, queue: core.BlobReference, schema: Struct, name: str) -> None:
        super().__init__(schema)
        self.blobs_queue, self.name, self._columns = queue, name, schema.field_names()

    def read(self, read_net: core.Net) -> tuple[Any, Any]:
        with core.NameScope(read_net.NextName(self.name)):
            outputs = [*self._columns, read_net.NextName()]
            *blobs, is_drained = read_net.SafeDequeueBlobs(self.blobs_queue, outputs)
        return is_drained, blobs

    def write(self, writer_net: core.Net, fields: Any) -> Any:
        blobs = fields.field_blobs() if isinstance(fields, Field) else fields
        writer_net.CheckDatasetConsistency(blobs, [], fields=self._columns)
        outputs = [*blobs, writer_net.NextName()]
        return writer_net.SafeEnqueueBlobs([self.blobs_queue, *blobs], outputs)[-1]


class RecordQueue:
    def __init__(
        self,
        fields: Struct | list[str],
        name: str | None = None,
        capacity: int = 1,
        enforce_unique_name: bool = False,
        num_threads: int = 1,
    ) -> None:
        """This creates the queue in the current workspace, under a name of its own."""
        self.schema, self.name, self.num_threads = as_struct(fields), name or "queue", num_threads
        create, close = core.Net(f"{self.name}/init_net"), core.Net(f"{self.name}/exit_net")
        width = len(self.schema.field_names())
        self.blobs_queue = create.CreateBlobsQueue([], 1, capacity=capacity, num_blobs=width)
        workspace.RunNetOnce(create)
        close.CloseBlobsQueue(self.blobs_queue, [])
        self.exit_step = core.execution_step(f"{close}_close_step", close)
        self.reader = _QueueEnds(self.blobs_queue, self.schema, f"{self.name}_reader")
        self.writer = _QueueEnds(self.blobs_queue, self.schema, f"{self.name}_writer")

    def build(
        self, reader: Reader, process: Callable[[core.Net, Any], Any] | None = None
    ) -> tuple[Reader, core.ExecutionStep, core.ExecutionStep, Struct]:
        """Return the queue's reader, the steps that fill it and close it, and its schema.

        `process(net, record)` adds operators, and returns the record that goes into the queue.
        """

        def producer(number: int) -> core.ExecutionStep:
            nets = reading, writing = core.Net(f"reader_{number}"), core.Net(f"writer_{number}")
            is_done, record = reader.read_record(reading)
            self.writer.write(writing, process(writing, record) if process else record)
            steps = [core.execution_step(str(net), net) for net in nets]
            return core.execution_step(f"producer_{number}", steps, should_stop_blob=is_done)

        producers = list(map(producer, range(self.num_threads)))
        fill = core.execution_step("producers", producers, concurrent_substeps=True)
        return self.reader, fill, self.exit_step, self.schema
