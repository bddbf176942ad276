"""A reader of a data set that Save has stored, with one blob for each column."""

from __future__ import annotations

import os
from pathlib import Path
from typing import Any

from c2conv.compat import missing_from, require
from c2conv.compat.building.fields import Field
from c2conv.compat.execution.databases import registered_dbs
from c2conv.compat.execution.state import as_runtime_errors
from c2conv.compat.python import core
from c2conv.compat.python.dataio import Reader
from c2conv.compat.python.dataset import Dataset
from c2conv.compat.python.schema import from_column_list
from c2conv.runtime.kernels.tensor.load_save import read_blobs

__getattr__ = missing_from(__name__)


class DBFileReader(Reader):
    """Loads the whole data set into the workspace, and reads it in a shuffled order."""

    default_name_suffix = "db_file_reader"

    def __init__(
        self,
        db_path: str,
        db_type: str,
        name: str | None = None,
        batch_size: int = 100,
        loop_over: bool = False,
        field_names: list[str] | None = None,
    ) -> None:
        """Without `field_names`, the columns are the database's blobs, in alphabetical order."""
        require(db_type in registered_dbs(), f"db_type must be one of {registered_dbs()}")
        self.db_path, self.db_type = os.path.expanduser(db_path), db_type
        self.name = name or f"{Path(db_path).stem}_{self.default_name_suffix}"
        self.batch_size, self.loop_over = batch_size, loop_over
        super().__init__(self._init_reader_schema(field_names))
        self.ds = Dataset(self._schema, f"{self.name}_dataset")
        self.ds_reader: Any = None

    @as_runtime_errors()
    def _init_reader_schema(self, field_names: list[str] | None = None) -> Field:
        return from_column_list(field_names or sorted(read_blobs(Path(self.db_path))))

    def _make_blobs(self, net: core.Net) -> list[Any]:
        with core.NameScope(self.name):
            self.ds.init_empty(net)
        return self.ds.get_blobs()

    def _database(self) -> dict[str, Any]:
        return {"db": self.db_path, "db_type": self.db_type, "absolute_path": True}

    def setup_ex(self, init_net: core.Net, finish_net: core.Net) -> None:
        if self.ds_reader is None:
            blobs = self._make_blobs(init_net)
            init_net.Load([], blobs, source_blob_names=self.ds.fields, **self._database())
            batching: dict[str, Any] = {"batch_size": self.batch_size, "loop_over": self.loop_over}
            self.ds_reader = self.ds.random_reader(init_net, **batching)
            self.ds_reader.sort_and_shuffle(init_net)
            self.ds_reader.computeoffset(init_net)

    def read(self, read_net: core.Net) -> tuple[Any, Any]:
        require(self.ds_reader, "the reader is not set up. Call setup_ex, or use it in a task")
        return self.ds_reader.read(read_net)
