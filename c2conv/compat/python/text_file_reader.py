"""A reader of text files with one record in each line, and tabs between its fields."""

from __future__ import annotations

import os
from typing import Any

from c2conv.compat import missing_from, require
from c2conv.compat.building.fields import Scalar, Struct
from c2conv.compat.building.operators import as_list
from c2conv.compat.python import core
from c2conv.compat.python.dataio import Reader
from c2conv.compat.python.schema import data_type_for_dtype

__getattr__ = missing_from(__name__)


class TextFileReader(Reader):
    def __init__(
        self,
        init_net: core.Net,
        filename: str,
        schema: Struct,
        num_passes: int = 1,
        batch_size: int = 1,
    ) -> None:
        is_flat = isinstance(schema, Struct) and all(isinstance(each, Scalar) for each in schema)
        require(is_flat, "a text file's schema must be a Struct of Scalars")
        super().__init__(schema)
        self._batch_size = batch_size
        self._reader = init_net.CreateTextFileReader(
            [],
            filename=os.fspath(filename),
            num_passes=num_passes,
            field_types=list(map(data_type_for_dtype, schema.field_types())),
        )

    def read(self, read_net: core.Net) -> tuple[Any, Any]:
        count, size = len(self._schema), self._batch_size
        blobs = as_list(read_net.TextFileReaderRead(self._reader, count, batch_size=size))
        return read_net.IsEmpty(blobs[0], read_net.NextName("should_stop")), blobs
