"""Readers and writers, which add the operators that read or write one batch of records to nets.

A simple one implements `read` or `write`. The methods that end in `_ex` are for those that need
nets of their own, or operators that run before the first batch and after the last.
"""

from __future__ import annotations

import time
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np

from c2conv.compat import missing_from, require
from c2conv.compat.building.fields import Field, Struct
from c2conv.compat.building.nets import Net
from c2conv.compat.building.operators import BlobReference
from c2conv.compat.building.plans import ExecutionStep, execution_step
from c2conv.compat.building.records import from_blob_list

__getattr__ = missing_from(__name__)

Reading: TypeAlias = tuple[list[Any], Any, Any]
"""The nets that read a batch, the blob that is true at the end of the data, and the batch."""


def _not_implemented(thing: object, method: str) -> NotImplementedError:
    return NotImplementedError(f"{type(thing).__name__} does not implement {method}")


class Reader:
    _schema: Any = None

    def __init__(self, schema: Field | None = None) -> None:
        require(schema is None or isinstance(schema, Field), "a reader's schema must be a Field")
        self._schema = schema

    def schema(self) -> Any:
        require(self._schema is not None, "this reader has no schema")
        return self._schema

    def _set_schema(self, schema: Field | None) -> None:
        self._schema = schema

    def _as_record(self, fields: Any) -> Any:
        return from_blob_list(self._schema, fields) if self._schema else fields

    def read(self, read_net: Net) -> tuple[Any, Any]:
        """Add the operators that read a batch. Return the end-of-data blob and the batch's blobs.

        Several threads may run copies of these operators at once.
        """
        raise _not_implemented(self, "read")

    def reset(self, net: Net) -> None:
        """Add the operators that go back to the first batch."""
        raise _not_implemented(self, "reset")

    def setup_ex(self, init_net: Net, finish_net: Net) -> None:
        """Add the operators that run once, before and after all of a task's threads."""

    def read_ex(self, local_init_net: Net, local_finish_net: Net) -> Reading:
        """The two nets run in each thread, before its first batch and after its last."""
        net = Net("reader_body")
        return [net], *self.read(net)

    def read_record(self, read_net: Net) -> tuple[Any, Any]:
        is_done, fields = self.read(read_net)
        return is_done, self._as_record(fields)

    def read_record_ex(self, local_init_net: Net, local_finish_net: Net) -> Reading:
        nets, is_done, fields = self.read_ex(local_init_net, local_finish_net)
        return nets, is_done, self._as_record(fields)

    def execution_step(
        self, reader_net_name: str | None = None, external_should_stop: Any = None
    ) -> tuple[ExecutionStep, Any]:
        """Return a step that reads to the end, and its record. Add the nets that use the record."""
        net = Net(reader_net_name or "reader")
        stop, record = self.read_record(net)
        if external_should_stop is not None:
            stop = net.Or([external_should_stop, stop])
        return execution_step(f"{reader_net_name}_step", net, should_stop_blob=stop), record


class Writer:
    _schema: Any = None

    def schema(self) -> Any:
        return self._schema

    def _as_blobs(self, fields: Any) -> Any:
        """Return a record's blobs, and take its schema for the writer's."""
        if not isinstance(fields, Field):
            return fields
        self._schema = fields
        return fields.field_blobs()

    def write(self, writer_net: Net, fields: Any) -> None:
        """Add the operators that write a batch. Several threads may run copies of them at once."""
        raise _not_implemented(self, "write")

    def commit(self, finish_net: Net) -> None:
        """Add the operators that mark the end of the data."""

    def setup_ex(self, init_net: Net, finish_net: Net) -> None:
        self.commit(finish_net)

    def write_ex(
        self, fields: Any, local_init_net: Net, local_finish_net: Net, stop_blob: Any
    ) -> list[Any]:
        """Return the nets that write a batch. They set `stop_blob` if no more can be written."""
        net = Net("write_net")
        self.write(net, fields)
        return [net]

    def write_record(self, writer_net: Net, fields: Any) -> None:
        self.write(writer_net, self._as_blobs(fields))

    def write_record_ex(
        self, fields: Any, local_init_net: Net, local_finish_net: Net, stop_blob: Any = None
    ) -> tuple[list[Any], Any]:
        stop = local_init_net.NextName("dequeue_status") if stop_blob is None else stop_blob
        return self.write_ex(self._as_blobs(fields), local_init_net, local_finish_net, stop), stop


class Pipe:
    """Something that one task writes to and another reads from, such as a queue."""

    def __init__(self, schema: Field | None = None, obj_key: str | None = None) -> None:
        """`obj_key` is the net attribute through which a task group finds the pipe's `setup`."""
        self._schema: Any = schema
        self._obj_key = obj_key
        self._num_readers = self._num_writers = 0

    def schema(self) -> Any:
        return self._schema

    def setup(self, global_init_net: Net) -> None:
        """Add the operators that create the pipe."""

    def reader(self) -> Reader:
        raise _not_implemented(self, "reader")

    def writer(self) -> Writer:
        raise _not_implemented(self, "writer")

    def num_readers(self) -> int:
        return self._num_readers

    def num_writers(self) -> int:
        return self._num_writers

    def _new_reader(self, reader_init_net: Net) -> None:
        self._num_readers += 1
        self._ask_for_setup(reader_init_net)

    def _new_writer(self, writer_schema: Field | None, writer_init_net: Net) -> None:
        self._num_writers += 1
        self._schema = writer_schema if self._schema is None else self._schema
        self._ask_for_setup(writer_init_net)

    def _ask_for_setup(self, net: Net) -> None:
        if self._obj_key is not None:
            net.add_attribute(self._obj_key, self)


def reader_of(source: Any) -> Reader:
    """Return a reader itself, or a new reader of a queue or a data set."""
    if not (isinstance(source, Reader) or hasattr(source, "reader")):
        raise ValueError(f"expected a reader, a queue or a data set, not {type(source).__name__}")
    return source if isinstance(source, Reader) else source.reader()


class CounterReader(Reader):
    """Reads 0, 1, 2 and so on, without end."""

    def __init__(self) -> None:
        super().__init__(Struct(("iter", np.int64)))
        self.counter: BlobReference | None = None

    def setup_ex(self, init_net: Net, finish_net: Net) -> None:
        self.counter = self.counter or init_net.CreateCounter([], init_count=0)

    def read(self, read_net: Net) -> tuple[Any, Any]:
        return read_net.Const(False), [read_net.CountUp([self.counter], 1)]


class _ReaderOfReader(Reader):
    def __init__(self, reader: Reader) -> None:
        super().__init__(reader._schema)
        self.reader = reader

    def setup_ex(self, init_net: Net, finish_net: Net) -> None:
        self.reader.setup_ex(init_net, finish_net)


class ReaderWithDelay(_ReaderOfReader):
    """Sleeps for `delay` seconds before each batch."""

    def __init__(self, reader: Reader, delay: float) -> None:
        super().__init__(reader)
        self.delay = delay

    def read(self, read_net: Net) -> tuple[Any, Any]:
        read_net.Python(lambda inputs, outputs: time.sleep(self.delay))([], [])
        return self.reader.read(read_net)


class ReaderWithLimitBase(_ReaderOfReader):
    """Stops at a limit, which a subclass sets up and checks, or at the end of the data."""

    def __init__(self, reader: Reader) -> None:
        super().__init__(reader)
        self.net = Net("reader_with_limit")  # it only makes the blobs' names unique
        self._data_finished = self._new_blob("data_finished")

    def _new_blob(self, name: str) -> BlobReference:
        return self.net.AddExternalInput(self.net.NextName(name))

    def data_finished(self) -> BlobReference:
        """Return the blob that is true if the data ended, and false if the limit was reached."""
        return self._data_finished

    def setup_limiter(self, global_init_net: Net, global_finish_net: Net) -> None:
        raise _not_implemented(self, "setup_limiter")

    def check_limiter_condition(self, stop_condition_net: Net) -> BlobReference:
        """Add the operators that run before each batch. Return the blob that says to stop."""
        raise _not_implemented(self, "check_limiter_condition")

    def setup_ex(self, init_net: Net, finish_net: Net) -> None:
        init_net.Const(False, self._data_finished)
        super().setup_ex(init_net, finish_net)
        self.setup_limiter(init_net, finish_net)

    def read_ex(self, local_init_net: Net, local_finish_net: Net) -> Reading:
        before, after = Net("limited_reader_condition"), Net("limited_reader_post")
        stop = self.check_limiter_condition(before)
        nets, is_done, fields = self.reader.read_ex(local_init_net, local_finish_net)
        self._schema = self.reader._schema  # a processor's is known only now
        # A step tests its stop blob after each net, so one blob serves the limit and the end.
        after.Copy(is_done, stop)
        after.Or([self._data_finished, is_done], [self._data_finished])
        return [before, *nets, after], stop, fields


class ReaderWithLimit(ReaderWithLimitBase):
    """Stops after `num_iter` batches, which all threads count together. None sets no limit."""

    def __init__(self, reader: Reader, num_iter: int | None = 1) -> None:
        super().__init__(reader)
        self.num_iter = num_iter
        self.counter = None if num_iter is None else self._new_blob("counter")

    def setup_limiter(self, global_init_net: Net, global_finish_net: Net) -> None:
        if self.num_iter is not None:
            global_init_net.CreateCounter([], [self.counter], init_count=int(self.num_iter))

    def check_limiter_condition(self, stop_condition_net: Net) -> BlobReference:
        net = stop_condition_net
        return net.Const(False) if self.counter is None else net.CountDown([self.counter], 1)


def CountUntil(num_iter: int) -> ReaderWithLimit:
    return ReaderWithLimit(CounterReader(), num_iter)


class ReaderWithTimeLimit(ReaderWithLimitBase):
    """Stops `duration` seconds after its task started. Zero or None sets no limit."""

    def __init__(self, reader: Reader, duration: float | None = 0) -> None:
        super().__init__(reader)
        self.duration = max(duration or 0, 0)
        self.timer = self._new_blob("timer")

    def setup_limiter(self, global_init_net: Net, global_finish_net: Net) -> None:
        if self.duration:
            global_init_net.TimerBegin([], [self.timer], counter_name="epoch_timer")
            global_finish_net.TimerEnd([self.timer], [])

    def check_limiter_condition(self, stop_condition_net: Net) -> BlobReference:
        net = stop_condition_net
        if not self.duration:
            return net.Const(False)
        return net.GE([net.TimerGet(self.timer), net.Const(np.int64(self.duration * 1e9))])


class CompositeReader(Reader):
    """Reads a batch from each reader, as the fields of one Struct, until one of them ends."""

    def __init__(self, names: Sequence[str], readers: Sequence[Reader]) -> None:
        super().__init__(_struct_of(names, readers))
        self._readers = readers

    def setup_ex(self, init_net: Net, finish_net: Net) -> None:
        for reader in self._readers:
            reader.setup_ex(init_net, finish_net)

    def reset(self, net: Net) -> None:
        for reader in self._readers:
            reader.reset(net)

    def read_ex(self, local_init_net: Net, local_finish_net: Net) -> Reading:
        readings = [r.read_record_ex(local_init_net, local_finish_net) for r in self._readers]
        *others, (last_nets, stop, _) = readings
        all_nets = []
        for nets, is_done, _ in others:
            relay = Net("composite_stop")
            relay.Copy(is_done, stop)
            all_nets += [*nets, relay]
        fields = [blob for _, _, record in readings for blob in record.field_blobs()]
        return [*all_nets, *last_nets], stop, fields


def _struct_of(names: Sequence[str], sources: Sequence[Any]) -> Struct:
    require(len(names) == len(sources), f"there are {len(names)} names for {len(sources)} readers")
    return Struct(*((name, source.schema()) for name, source in zip(names, sources)))


class ReaderBuilder:
    """Makes any number of readers of one source. `setup` is called once, before the first."""

    def schema(self) -> Any:
        raise _not_implemented(self, "schema")

    def setup(self, **kwargs: Any) -> Any:
        raise _not_implemented(self, "setup")

    def new_reader(self, **kwargs: Any) -> Any:
        raise _not_implemented(self, "new_reader")


class PipedReaderBuilder(ReaderBuilder):
    """Passes each new reader through `piper(reader=..., **kwargs)`."""

    def __init__(self, builder: ReaderBuilder, piper: Callable[..., Any]) -> None:
        self._builder, self._piper = builder, piper

    def schema(self) -> Any:
        return self._builder.schema()

    def setup(self, **kwargs: Any) -> Any:
        return self._builder.setup(**kwargs)

    def new_reader(self, **kwargs: Any) -> Reader:
        return reader_of(self._piper(reader=self._builder.new_reader(**kwargs), **kwargs))


class CompositeReaderBuilder(ReaderBuilder):
    def __init__(self, names: Sequence[str], reader_builders: Sequence[ReaderBuilder]) -> None:
        self._names, self._builders = names, reader_builders

    def schema(self) -> Any:
        return _struct_of(self._names, self._builders)

    def setup(self, **kwargs: Any) -> dict[Any, Any]:
        """Set up each builder, and merge the dicts of end-of-data blobs that they return.

        Only the last one gets a `limiter`, which thus counts the batches that all readers had.
        """
        unlimited = {key: value for key, value in kwargs.items() if key != "limiter"}
        merged: dict[Any, Any] = {}
        for builder in self._builders:
            blobs = builder.setup(**kwargs if builder is self._builders[-1] else unlimited)
            require(merged.keys().isdisjoint(blobs), "two builders return the same key")
            merged |= blobs
        return merged

    def new_reader(self, **kwargs: Any) -> CompositeReader:
        readers = [reader_of(builder.new_reader(**kwargs)) for builder in self._builders]
        return CompositeReader(self._names, readers)
