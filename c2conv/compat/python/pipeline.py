"""Pipes: tasks that read batches, pass them through a processor, and write them."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from c2conv.compat import missing_from, require
from c2conv.compat.building.blocks import NetBuilder
from c2conv.compat.building.fields import Field
from c2conv.compat.building.nets import Net, clone_and_bind_net
from c2conv.compat.building.operators import BlobReference
from c2conv.compat.building.plans import execution_step
from c2conv.compat.python.dataio import Reader, Reading, Writer, reader_of
from c2conv.compat.python.net_builder import ops
from c2conv.compat.python.queue_util import Queue
from c2conv.compat.python.task import SetupNets, Task, TaskGroup

__getattr__ = missing_from(__name__)

DEFAULT_QUEUE_CAPACITY = 100


@dataclass
class Output:
    """What a processor returns. It need not list the operators that it added with `ops`."""

    nets: Any = None
    record: Field | None = None
    should_stop: BlobReference | None = None


def normalize_processor_output(output: Any) -> Output:
    """Accept an Output, a record, nets, `(record, stop)` or `(nets, record, stop)`."""
    parts = output if isinstance(output, tuple) else (output,)
    if parts and isinstance(parts[0], Field):
        return Output(None, *parts)
    return output if isinstance(output, Output) else Output(*parts)


def processor_name(processor: object) -> str:
    name = getattr(processor, "name", None) or getattr(processor, "__name__", None)
    return name if isinstance(name, str) else type(processor).__name__


class NetProcessor:
    """A processor that is a net with an input record. Each thread gets a clone of it."""

    def __init__(
        self,
        net: Net,
        stop_signal: BlobReference | None = None,
        thread_init_nets: Sequence[Net] | None = None,
        name: str | None = None,
    ) -> None:
        self.net, self.name, self.thread_init_nets = net, name or str(net), thread_init_nets or []
        self._stop_signal = stop_signal
        self._blob_maps: list[dict[str, str]] = []

    def schema(self) -> Any:
        return self.net.output_record()

    def blob_maps(self) -> list[dict[str, str]]:
        """Return, for each clone, the names that the net's blobs have in it."""
        return self._blob_maps

    def __call__(self, rec: Field) -> Output:
        prefix, names = f"{NetBuilder.current().name}/", dict[str, str]()
        inits = [clone_and_bind_net(n, str(n), prefix, names)[0] for n in self.thread_init_nets]
        clone, _ = clone_and_bind_net(self.net, str(self.net), prefix, names, rec)
        clone.add_attribute(TaskGroup.LOCAL_SETUP, SetupNets(inits))
        self._blob_maps.append(names)
        stop = self._stop_signal and names.get(str(self._stop_signal), self._stop_signal)
        return Output([clone], clone.output_record(), BlobReference(stop) if stop else None)


class ProcessingReader(Reader):
    """Reads what `processor` makes of another reader's records."""

    def __init__(self, reader: Reader, processor: Any) -> None:
        super().__init__()
        self.reader = reader
        self.processor = NetProcessor(processor) if isinstance(processor, Net) else processor

    def schema(self) -> Any:
        if hasattr(self.processor, "schema_func"):
            return self.processor.schema_func(self.reader)
        return self.processor.schema() if hasattr(self.processor, "schema") else super().schema()

    def setup_ex(self, init_net: Net, finish_net: Net) -> None:
        self.reader.setup_ex(init_net, finish_net)

    def read_ex(self, local_init_net: Net, local_finish_net: Net) -> Reading:
        nets, is_done, record = self.reader.read_record_ex(local_init_net, local_finish_net)
        with NetBuilder() as block:
            result = normalize_processor_output(self.processor(record))
        listed = [result.nets] if isinstance(result.nets, Net) else result.nets or ()
        nets = [*nets, *block.get(), *listed]
        if stops := [blob for blob in (result.should_stop, block._stop_blob) if blob]:
            nets.append(Net("stop_net"))
            for stop in stops:
                nets[-1].Or([is_done, stop], [is_done])
        if hasattr(self.processor, "setup"):
            local_init_net.add_attribute(TaskGroup.LOCAL_SETUP, self.processor)
        self._schema = result.record
        return nets, is_done, result.record.field_blobs() if result.record else None


class _Pump:
    """Builds the nets that move a reader's records to an output, inside the current task."""

    def __init__(self, reader: Reader, output: Any, capacity: int | None) -> None:
        require(output is None or capacity is None, "a pipe with an output takes no capacity")
        if not (output is None or isinstance(output, Writer) or hasattr(output, "writer")):
            raise ValueError(
                f"expected a writer, a queue or a data set, not {type(output).__name__}"
            )
        self._reader, self._output = reader, output
        self._capacity = DEFAULT_QUEUE_CAPACITY if capacity is None else capacity
        self._writer: Writer | None = None
        self.result: Any = None
        """What the next pipe reads from, if this one writes anything."""
        self._init_net, self._exit_net = Net("pipe:init"), Net("pipe:exit")
        reader.setup_ex(self._init_net, self._exit_net)

    def _open_writer(self) -> Writer:
        if self._writer is None:
            if isinstance(self._output, Writer):
                self._writer = self._output
            else:
                self.result = Queue(self._capacity) if self._output is None else self._output
                self._writer = self.result.writer()
            self._writer.setup_ex(self._init_net, self._exit_net)
        return self._writer

    def _thread(self) -> list[Any]:
        """Return what one thread runs: a net, the loop over the batches, and another net."""
        first, last = Net("pipe:instance:init"), Net("pipe:instance:exit")
        nets, is_done, record = self._reader.read_record_ex(first, last)
        first.Const(False, is_done)  # an earlier run may have left it true
        if record is not None:
            nets = [*nets, *self._open_writer().write_record_ex(record, first, last, is_done)[0]]
        return [first, execution_step("body", nets, should_stop_blob=is_done), last]

    def add_threads(self, count: int) -> None:
        """The pipe's own setup code runs before a processor's, and its exit code after."""
        ops.net().add_attribute(Task.TASK_SETUP, SetupNets([self._init_net]))
        if count == 1:
            first, loop, last = self._thread()
            ops.net().add_attribute(Task.TASK_INSTANCE_SETUP, SetupNets([first]))
            ops.net(loop)
            ops.net().add_attribute(Task.TASK_INSTANCE_SETUP, SetupNets(exit_nets=[last]))
        else:
            threads = []
            for index in range(count):
                with NetBuilder(f"t:{index}"):
                    threads.append(self._thread())
            ops.net(execution_step("threads", threads, concurrent_substeps=True))
        ops.net().add_attribute(Task.TASK_SETUP, SetupNets(exit_nets=[self._exit_net]))


def pipe_and_output(
    input: Any,
    output: Any = None,
    num_threads: int = 1,
    processor: Any = None,
    name: str | None = None,
    capacity: int | None = None,
    group: TaskGroup | None = None,
    num_runtime_threads: int = 1,
    final_outputs: Any = None,
) -> tuple[Any, Any]:
    """The same as `pipe`, and also returns the task's outputs for the blobs `final_outputs`."""
    require(min(num_threads, num_runtime_threads) <= 1, "set num_threads or num_runtime_threads")
    reader = reader_of(input)
    if processor is not None:
        reader = ProcessingReader(reader, processor)
    if not (num_threads and num_runtime_threads):
        require(output is None and final_outputs is None, "a pipe with no threads has no outputs")
        return reader, None
    name = name or processor_name(processor if processor is not None else input)
    with Task(name=name, group=group, num_instances=num_runtime_threads) as task:
        outputs = None if final_outputs is None else task.add_outputs(final_outputs)
        pump = _Pump(reader, output, capacity)
        pump.add_threads(num_threads)
    return pump.result, outputs


def pipe(
    input: Any,
    output: Any = None,
    num_threads: int = 1,
    processor: Any = None,
    name: str | None = None,
    capacity: int | None = None,
    group: TaskGroup | None = None,
    num_runtime_threads: int = 1,
) -> Any:
    """Add a task that moves records from `input` to `output`, or to a new queue, and return that.

    With `num_threads`, the processor is called once for each thread. With `num_runtime_threads`, it
    is called once, and each thread gets a workspace. With no threads, the result is a reader.
    """
    arguments = (num_threads, processor, name, capacity, group, num_runtime_threads)
    return pipe_and_output(input, output, *arguments)[0]
