"""The readers, cursors and maps that a script can save in a checkpoint, with their saved forms.

A model's loader leaves them as `Serialized`. Only a Load operator revives them.
"""

from __future__ import annotations

import threading
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import chain, cycle, islice
from pathlib import Path

import numpy as np
from google.protobuf.message import DecodeError

from c2conv.errors import FileError
from c2conv.formats.blob_protos import Chunk, Savable, Serialized, decode_chunks, encode_chunk
from c2conv.formats.databases import Record, database_records
from c2conv.formats.files import database_mark, label_of
from c2conv.netdef.blobs import INT64, Array, Blob, DType
from c2conv.netdef.schema import BlobProto, DBReaderProto, TensorProto, TensorProtos

_READER, _CURSOR, _MAP = "DBReader", "std::unique_ptr<TreeCursor>", "(std::unordered_map<"
_KEPT_BYTES = 16 << 20


class DbReader(Savable):
    """Reads one shard of a database in order, and starts again at its end. Threads can share it.

    It opens the database at the first read.
    """

    def __init__(
        self, path: Path, db_type: str, shard: int = 0, shards: int = 1, start: bytes = b""
    ) -> None:
        self.path, self._db_type = path, db_type
        self._place = (shard, shards, start)
        self._records: Iterator[Record] | None = None
        self._lock = threading.RLock()

    def read(self, count: int) -> list[Record]:
        with self._lock:
            # A generator that has raised is finished, so it is kept only after a good read.
            records, self._records = self._records or _endless(self.path, *self._place), None
            batch = list(islice(records, count))
            self._records = records
            return batch

    def saved(self, name: str) -> BlobProto:
        """Caffe2's format has no room for the shard, nor for a place in a minidb."""
        reader = DBReaderProto(name=name, source=str(self.path), db_type=self._db_type)
        if database_mark(self.path):
            with self._lock:
                upcoming = self.read(1)
                self._records = chain(upcoming, self._records or ())
            reader.key = upcoming[0][0]
        return BlobProto(name=name, type=_READER, content=reader.SerializeToString())


def _endless(path: Path, shard: int, shards: int, start: bytes) -> Iterator[Record]:
    if start:
        yield from database_records(path, start)
    while True:
        # Opening a database takes longer than reading a small one, so that is kept in memory.
        kept, size = [], 0
        for record in islice(database_records(path), shard, None, shards):
            size += sum(map(len, record))
            if size <= _KEPT_BYTES:
                kept.append(record)
            yield record
        if not size:
            part = f" for shard {shard} of {shards}" if shards > 1 else ""
            raise FileError(f"the database {label_of(path, '')} has no records{part}")
        if size <= _KEPT_BYTES:
            yield from cycle(kept)


@dataclass(eq=False)
class TreeCursor(Savable):
    """A place in a data set: an offset into its records, and one into the items of each list."""

    fields: Sequence[str]
    offsets: list[int] = field(default_factory=list)
    """It is empty before the first read."""
    lock: threading.Lock = field(default_factory=threading.Lock)

    def saved(self, name: str) -> BlobProto:
        names = "".join(f"{each} " for each in self.fields).encode()
        offsets = _tensor(name, np.array(self.offsets, INT64)) if self.offsets else None
        return BlobProto(name=name, type=_CURSOR, content=names, tensor=offsets)


@dataclass(eq=False)
class Map(Savable):
    """A hash map from integers to integers."""

    key_type: DType
    value_type: DType
    items: dict[int, int] = field(default_factory=dict)

    @classmethod
    def of(cls, keys: Array, values: Array) -> Map:
        """A key that repeats keeps its first value."""
        result = cls(keys.dtype, values.dtype)
        for key, value in zip(keys.ravel().tolist(), values.ravel().tolist(), strict=True):
            result.items.setdefault(key, value)
        return result

    def arrays(self) -> tuple[Array, Array]:
        keys, values = list(self.items), list(self.items.values())
        return np.array(keys, self.key_type), np.array(values, self.value_type)

    def saved(self, name: str) -> BlobProto:
        tensors = TensorProtos(protos=[_tensor(name, array) for array in self.arrays()])
        kind = f"{_MAP}{self.key_type}_t, {self.value_type}_t>)"
        return BlobProto(name=name, type=kind, content=tensors.SerializeToString())


def _tensor(name: str, vector: Array) -> TensorProto:
    return TensorProto.FromString(encode_chunk(name, Chunk(vector.shape, 0, vector)))


def revived(blob: Blob) -> Blob:
    """Rebuild one of this module's objects from its saved form. Other blobs pass through."""
    if not (isinstance(blob, Serialized) and blob.type.startswith((_READER, _CURSOR, _MAP))):
        return blob
    proto = BlobProto.FromString(blob.chunks[0])
    try:
        if blob.type == _CURSOR:
            return TreeCursor(tuple(proto.content.decode().split()), list(proto.tensor.int64_data))
        if blob.type == _READER:
            reader = DBReaderProto.FromString(proto.content)
            return DbReader(Path(reader.source), reader.db_type, start=reader.key)
        keys, values = decode_chunks(memoryview(proto.content))
        return Map.of(keys.values, values.values)
    except (DecodeError, ValueError) as error:
        raise FileError(f"the blob {proto.name!r} is damaged ({error}). Save it again") from None
