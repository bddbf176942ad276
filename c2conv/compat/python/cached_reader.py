"""A reader that stores what another reader gives in a database, and reads that from then on."""

from __future__ import annotations

import os

from c2conv.compat import missing_from
from c2conv.compat.building.fields import Field
from c2conv.compat.python import core
from c2conv.compat.python.dataio import Reader
from c2conv.compat.python.db_file_reader import DBFileReader
from c2conv.compat.python.pipeline import pipe
from c2conv.compat.python.task import Cluster, TaskGroup

__getattr__ = missing_from(__name__)

_COPYING_THREADS = 16


class CachedReader(DBFileReader):
    default_name_suffix = "cached_reader"

    def __init__(
        self,
        original_reader: Reader,
        db_path: str,
        db_type: str = "LevelDB",
        name: str | None = None,
        batch_size: int = 100,
        loop_over: bool = False,
    ) -> None:
        self.original_reader = original_reader
        super().__init__(db_path, db_type, name, batch_size, loop_over)

    def _init_reader_schema(self, field_names: list[str] | None = None) -> Field:
        return self.original_reader.schema()

    def build_cache_step(self, overwrite: bool = False) -> core.ExecutionStep:
        """Return the step that fills the database. It does nothing if that exists already."""
        if os.path.exists(self.db_path) and not overwrite:
            return core.execution_step("build_step", [])
        start, finish = core.Net("init"), core.Net("save")
        blobs = self._make_blobs(start)
        finish.Save(blobs, [], blob_name_overrides=self.ds.fields, **self._database())
        with Cluster(), core.NameScope(self.name), TaskGroup() as copying:
            pipe(self.original_reader, self.ds.writer(), num_threads=_COPYING_THREADS)
            copy = copying.to_task().get_step()
        return core.execution_step("build_cache", [start, copy, finish])
