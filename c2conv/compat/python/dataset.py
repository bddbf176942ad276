"""Data sets that live in the workspace, as one blob for each column of their schema."""

from __future__ import annotations

from typing import Any

import numpy as np

from c2conv.compat import missing_from, require
from c2conv.compat.building.fields import Struct
from c2conv.compat.python import core, schema, workspace
from c2conv.compat.python.dataio import Reader, Writer

__getattr__ = missing_from(__name__)


def Const(net: core.Net, value: Any, dtype: Any = None, name: str | None = None) -> Any:
    """Feed a value to the workspace now, and list it as an external input of `net`."""
    blob = net.AddExternalInput(net.NextName(name))
    workspace.FeedBlob(blob, np.array(value, dtype))
    return blob


def execution_step_with_progress(name: str, init_net: Any, substeps: Any, rows_read: Any) -> Any:
    """Return a step that runs `substeps` at once, and prints `rows_read` every five seconds."""
    report = core.Net("report_net")
    report.Print([rows_read], [])
    return core.execution_step(
        name, substeps, concurrent_substeps=True, report_net=report, report_interval=5
    )


def as_struct(fields: Struct | list[str]) -> Any:
    require(isinstance(fields, Struct | list), "expected a Struct, or a list of its columns' names")
    return schema.from_column_list(fields) if isinstance(fields, list) else fields


class Dataset:
    def __init__(self, fields: Struct | list[str], name: str | None = None) -> None:
        """A schema with blobs is the data set's content. Otherwise, call an `init_` method."""
        self.schema, self.name = as_struct(fields), name or "dataset"
        self.fields, self.field_types = self.schema.field_names(), self.schema.field_types()
        self.field_blobs: Any = self.schema.field_blobs() if self.schema.has_blobs() else None

    def init_empty(self, init_net: core.Net) -> None:
        empty = schema.InitEmptyRecord(init_net, self.schema.clone_schema())
        self.field_blobs = empty.field_blobs()

    def init_from_dataframe(self, net: core.Net, dataframe: Any) -> None:
        """Take the columns of a pandas DataFrame, by position."""
        require(len(dataframe.columns) == len(self.fields), "the numbers of columns differ")
        columns = (dataframe[label] for label in dataframe.columns)
        self.field_blobs = [Const(net, c, name=name) for c, name in zip(columns, self.fields)]

    def field_names(self) -> list[str]:
        return self.fields

    def get_blobs(self) -> Any:
        return self.field_blobs

    def content(self) -> Any:
        require(self.field_blobs, "the data set has no blobs yet. Call init_empty")
        return schema.from_blob_list(self.schema, self.field_blobs)

    def trim(self, net: core.Net, multiple_of: int) -> None:
        """Drop the last records, so that their number is a multiple of `multiple_of`."""
        blobs = self.content().field_blobs()
        net.TrimDataset(blobs, blobs, fields=self.fields, multiple_of=multiple_of)

    def reader(
        self,
        init_net: core.Net | None = None,
        cursor_name: str | None = None,
        batch_size: int = 1,
        enforce_batch_size: bool = False,
    ) -> _CursorReader:
        """Without `init_net`, a task sets the reader up. The same holds for the next two."""
        batching = {"batch_size": batch_size, "enforce_batch_size": enforce_batch_size}
        return _set_up(_CursorReader(self, cursor_name, batching), init_net)

    def random_reader(
        self,
        init_net: core.Net | None = None,
        indices: Any = None,
        cursor_name: str | None = None,
        batch_size: int = 1,
        loop_over: bool = False,
        enforce_batch_size: bool = False,
    ) -> _RandomReader:
        batching = {"batch_size": batch_size, "enforce_batch_size": enforce_batch_size}
        reader = _RandomReader(self, cursor_name, batching | {"loop_over": loop_over})
        reader.indices = indices
        return _set_up(reader, init_net)

    def writer(self, init_net: core.Net | None = None) -> _Appender:
        return _set_up(_Appender(self.content()), init_net)


def _set_up(end: Any, init_net: core.Net | None) -> Any:
    if init_net is not None:
        end.setup_ex(init_net, None)
    return end


class _CursorReader(Reader):
    """Reads the records in order. Threads share its cursor, so each record is read once."""

    cursor: Any = None

    def __init__(self, dataset: Dataset, name: str | None, batching: dict[str, Any]) -> None:
        super().__init__(dataset.content())
        self.dataset, self.name = dataset, name or f"{dataset.name}_cursor"
        self._batching = batching

    def setup_ex(self, init_net: core.Net, finish_net: Any) -> None:
        if self.cursor is None:
            blob = init_net.NextScopedBlob(self.name)
            self.cursor = init_net.CreateTreeCursor([], blob, fields=self.dataset.fields)

    def _inputs(self, *between: Any) -> list[Any]:
        require(self.cursor, "the reader is not set up. Give it an init net, or use it in a task")
        return [self.cursor, *between, *self.dataset.field_blobs]

    def _read_with(self, net: core.Net, op_type: str, *between: Any) -> tuple[Any, Any]:
        with core.NameScope(net.NextName(self.name)):
            blobs = [core.ScopedBlobReference(name, net) for name in self.dataset.fields]
            getattr(net, op_type)(self._inputs(*between), blobs, **self._batching)
            return net.IsEmpty(blobs[0]), blobs

    def read(self, read_net: core.Net) -> tuple[Any, Any]:
        return self._read_with(read_net, "ReadNextBatch")

    def reset(self, net: core.Net) -> None:
        net.ResetCursor(self._inputs()[:1], [])


class _RandomReader(_CursorReader):
    """Reads the records in the order of `indices`, once `computeoffset` has located them."""

    indices: Any = None
    offsets: Any = None

    def computeoffset(self, net: core.Net) -> None:
        self.reset(net)
        self.offsets = net.ComputeOffset(self._inputs(), self.cursor + "/offsets")

    def sort_and_shuffle(
        self,
        net: core.Net,
        sort_by_field: str | None = None,
        shuffle_size: int = 1,
        batch_size: int = 1,
    ) -> None:
        fields = self.dataset.fields
        require(not sort_by_field or sort_by_field in fields, f"no field {sort_by_field!r}")
        self.reset(net)
        self.indices = net.SortAndShuffle(
            self._inputs(),
            self.cursor + "/indices",
            sort_by_field_idx=fields.index(sort_by_field) if sort_by_field else -1,
            shuffle_size=shuffle_size,
            batch_size=batch_size,
        )

    def read(self, read_net: core.Net) -> tuple[Any, Any]:
        require(self.indices, "the reader has no order. Give indices, or call sort_and_shuffle")
        require(self.offsets, "the reader has no offsets. Call computeoffset")
        return self._read_with(read_net, "ReadRandomBatch", self.indices, self.offsets)


class _Appender(Writer):
    mutex: Any = None

    def __init__(self, content: Struct) -> None:
        self._content = content

    def setup_ex(self, init_net: core.Net, finish_net: Any) -> None:
        self.mutex = self.mutex or init_net.CreateMutex([])

    def write(self, writer_net: core.Net, fields: Any) -> None:
        require(self.mutex, "the writer is not set up. Give it an init net, or use it in a task")
        blobs = self._content.field_blobs()
        require(len(fields) == len(blobs), f"expected {len(blobs)} fields, not {len(fields)}")
        writer_net.CheckDatasetConsistency(fields, [], fields=self._content.field_names())
        writer_net.AtomicAppend([self.mutex, *blobs, *fields], blobs)
