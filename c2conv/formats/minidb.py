"""minidb, Caffe2's own database. A record is a key's length, a value's length, and then both."""

from __future__ import annotations

import struct
from collections.abc import Iterable, Iterator, Mapping
from itertools import islice
from typing import BinaryIO

import numpy as np
from google.protobuf.message import DecodeError

from c2conv.errors import FileError
from c2conv.formats.blob_protos import CHUNK_ELEMENTS, DamagedBlobError, decode_blob, encode_blob
from c2conv.formats.files import PathLike, atomic_write, label_of, map_file, release_pages
from c2conv.formats.sniff import Kind, sniff
from c2conv.netdef import wire
from c2conv.netdef.blobs import Blob
from c2conv.netdef.schema import BlobProto

LENGTHS = struct.Struct("<ii")
_CHUNK_MARK = "#%"


def records(data: memoryview, label: str) -> Iterator[tuple[str, memoryview]]:
    """Yield each key, as text, and its value."""
    return ((key_text(key), value) for key, value in raw_records(data, label))


def key_text(key: bytes) -> str:
    return key.decode(errors="backslashreplace")


def raw_records(data: memoryview, label: str) -> Iterator[tuple[bytes, memoryview]]:
    """Yield each key and value. As in Caffe2, a few stray bytes at the end are ignored."""
    position, where = 0, "in its first record"
    while len(data) - position >= 4:
        key_start = position + LENGTHS.size
        key_length, length = (
            LENGTHS.unpack_from(data, position) if key_start <= len(data) else (1, 1)
        )
        if key_length <= 0 or length < 0:
            raise FileError(f"{label} is damaged {where}. Download or save it again")
        start = key_start + key_length
        position = start + length
        if start <= len(data):
            key = bytes(data[key_start:start])
            name = _blob_name(key_text(key))[:200]
            where = f"inside the blob {name!r}"
        if position > len(data):
            raise FileError(f"{label} is truncated: it ends {where}. Download or save it again")
        yield key, data[start:position]
        where = f"after the blob {name!r}"


def _blob_name(key: str) -> str:
    return key.partition(_CHUNK_MARK)[0]


class StoredBlobs(Mapping[str, Blob]):
    """The blobs in a database's records. Each is decoded only when it is asked for."""

    def __init__(self, items: Iterable[tuple[str, memoryview]], label: str) -> None:
        self._label = label
        self._chunks: dict[str, list[memoryview]] = {}
        for key, value in items:
            self._chunks.setdefault(_blob_name(key), []).append(value)

    def __getitem__(self, name: str) -> Blob:
        try:
            blob = decode_blob(self._chunks[name])
        except DamagedBlobError as error:
            raise FileError(
                f"the blob {name!r} in {self._label} {error}. Download or save it again"
            ) from None
        if getattr(blob, "nbytes", 0) > 1 << 20:
            release_pages(self._chunks[name][0])
        return blob

    def __contains__(self, name: object) -> bool:
        return name in self._chunks

    def __iter__(self) -> Iterator[str]:
        return iter(self._chunks)

    def __len__(self) -> int:
        return len(self._chunks)


def parse_minidb(data: memoryview, label: str) -> StoredBlobs:
    if is_data_set(data, label):
        raise FileError(
            f"{label} is a minidb that holds a data set, and no weights. "
            "Give the checkpoint that training saved"
        )
    return StoredBlobs(records(data, label), label)


def is_data_set(data: memoryview, label: str) -> bool:
    """Whether a minidb holds training examples and not blobs."""
    return any(is_example(value) for _, value in islice(records(data, label), 1))


def is_example(record: memoryview) -> bool:
    """Whether a record is a list of tensors or Caffe's Datum. A blob's second field is its type."""
    try:
        fields = [(field.number, field.kind) for field in islice(wire.fields(record), 2)]
        return (BlobProto.TYPE_FIELD_NUMBER, wire.DELIMITED) not in fields
    except DecodeError:
        return False  # but damaged, which decoding the blob will say


def map_minidb(path: PathLike) -> memoryview:
    """Return a minidb's bytes. For another kind of file, the error says what it is."""
    data = map_file(path)
    if len(data) and (kind := sniff(data)) is not Kind.MINIDB:
        raise FileError(f"{label_of(path, '')} is not a minidb: it is {kind.value}")
    return data


def read_minidb(path: PathLike) -> StoredBlobs:
    return parse_minidb(map_minidb(path), label_of(path, ""))


def write_record(file: BinaryIO, key: bytes, value: bytes) -> None:
    file.write(LENGTHS.pack(len(key), len(value)) + key)
    file.write(value)


def write_records(path: PathLike, items: Iterable[tuple[str, bytes]]) -> None:
    with atomic_write(path) as file:
        for key, value in items:
            write_record(file, key.encode(), value)


def blob_records(
    name: str, blob: Blob, chunk_size: int = CHUNK_ELEMENTS, as_bfloat16: bool = False
) -> Iterator[tuple[str, bytes]]:
    """Yield the records in which Caffe2's Save stores a blob, in any type of database."""
    for index, chunk in enumerate(encode_blob(name, blob, chunk_size, as_bfloat16)):
        is_numbered = index or isinstance(blob, np.ndarray)
        yield f"{name}{_CHUNK_MARK}{index}" if is_numbered else name, chunk


def write_minidb(
    path: PathLike, blobs: Mapping[str, Blob], chunk_size: int = CHUNK_ELEMENTS
) -> None:
    """Save blobs as Caffe2's Save does, so that its Load reads them."""
    items = (each for name, blob in blobs.items() for each in blob_records(name, blob, chunk_size))
    write_records(path, items)
