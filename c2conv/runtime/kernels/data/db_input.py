"""Kernels that open a database, or a queue in its place, and read batches of tensors from it."""

from __future__ import annotations

import math
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import numpy as np
from google.protobuf.message import DecodeError

from c2conv.errors import InvalidError
from c2conv.formats.blob_protos import Chunk, decode_chunks
from c2conv.formats.databases import Record
from c2conv.formats.files import map_file
from c2conv.formats.minidb import key_text
from c2conv.formats.saved_objects import DbReader
from c2conv.netdef.blobs import Array, Blob
from c2conv.netdef.net import Op
from c2conv.ops.core import arguments
from c2conv.runtime.context import Context
from c2conv.runtime.file_access import require_files
from c2conv.runtime.kernels.core.objects import expect_object
from c2conv.runtime.kernels.tensor.load_save import DATABASE_TYPES, database_path
from c2conv.runtime.kernels.training.queues import Queue, QueueError
from c2conv.runtime.registry import kernel


def open_reader(op: Op) -> DbReader:
    """Make a reader of the operator's `db`. Unlike Load's, that path ignores the root folder."""
    path = database_path(op.recast(op.type, absolute_path=1), op.get_str("db", ""), "leveldb")
    shard, shards = op.get_int("shard_id", 0), arguments.positive(op, "num_shards", 1)
    if not 0 <= shard < shards:
        raise InvalidError(f"shard_id is {shard}, and must be from 0 to {shards - 1}")
    map_file(path)  # a wrong path fails here, and not at the first batch
    return DbReader(path, op.get_str("db_type", "leveldb"), shard, shards)


@kernel("CreateDB", stateful=True, limits=DATABASE_TYPES)
def create_db(ctx: Context, op: Op) -> DbReader:
    return open_reader(op)


@dataclass(frozen=True)
class QueueReader:
    """Reads a queue of strings as if they were the records of a database."""

    queue: Queue
    key_index: int
    value_index: int
    seconds: float

    def read(self, count: int) -> list[Record]:
        return [self._next() for _ in range(count)]

    def _next(self) -> Record:
        if (blobs := self.queue.take(self.seconds)) is None:
            state = "closed" if self.queue.is_closed else "time is up"
            raise QueueError(f"its reader's queue is empty, and {state}")
        key = _string_in(blobs[self.key_index]) if self.key_index >= 0 else b""
        return key, _string_in(blobs[self.value_index])


def _string_in(blob: Blob) -> bytes:
    string = blob.flat[0] if isinstance(blob, np.ndarray) and blob.size else blob
    if not isinstance(string, bytes):
        raise InvalidError(f"its reader's queue must hold strings, not {type(string).__name__}")
    return string


@kernel("CreateBlobsQueueDB", stateful=True, droppable=True)
def create_queue_db(ctx: Context, op: Op, queue: Blob) -> QueueReader:
    key, value = op.get_int("key_blob_index", -1), op.get_int("value_blob_index", 0)
    if value < 0 or max(key, value) >= expect_object(Queue, queue).width:
        raise InvalidError(f"its blob indices must be from 0 to {queue.width - 1}")
    return QueueReader(queue, key, value, op.get_float("timeout_secs", 0))


def read_records(reader: Blob, count: int) -> list[Record]:
    require_files()
    if not isinstance(reader, DbReader | QueueReader):
        raise InvalidError(f"its input must come from CreateDB, and is a {type(reader).__name__}")
    return reader.read(count)


@contextmanager
def naming_record(key: bytes) -> Iterator[None]:
    """Turn a failure to decode a record into an error that says which record it is."""
    try:
        yield
    except (DecodeError, ValueError, InvalidError) as error:
        cause = str(error) or "it is cut short"
        raise InvalidError(f"cannot use the record {key_text(key)[:200]!r}: {cause}") from None


def tensor_of(chunk: Chunk) -> Array:
    if len(chunk.values) != math.prod(chunk.shape):
        raise ValueError(f"a tensor has {len(chunk.values)} elements, but dims {[*chunk.shape]}")
    return chunk.values.reshape(chunk.shape)


def stack_examples(keys: list[bytes], examples: list[list[Array]]) -> list[Array]:
    """Make a batch of each of the examples' tensors, which must agree in type and shape."""
    first = [(tensor.dtype, tensor.shape) for tensor in examples[0]]
    for key, tensors in zip(keys, examples):
        for tensor, (dtype, shape) in zip(tensors, first):
            if (tensor.dtype, tensor.shape) != (dtype, shape):
                with naming_record(key):
                    found = f"{tensor.dtype}{[*tensor.shape]}"
                    raise ValueError(f"it has {found} where the batch has {dtype}{[*shape]}")
    return [np.stack(column) for column in zip(*examples)]


@kernel("TensorProtosDBInput", stateful=True)
def tensor_protos_input(ctx: Context, op: Op, reader: Blob) -> list[Array]:
    """Without a batch size, it gives one record's tensors as they are."""
    if (batch_size := op.get_int("batch_size", 0)) < 0:
        raise InvalidError(f"argument 'batch_size' must not be negative, and is {batch_size}")
    records, examples = read_records(reader, batch_size or 1), []
    for key, value in records:
        with naming_record(key):
            examples.append([tensor_of(chunk) for chunk in decode_chunks(memoryview(value))])
            if len(examples[-1]) != len(op.outputs):
                raise ValueError(f"it has {len(examples[-1])} tensors, not {len(op.outputs)}")
    if not batch_size:
        return [tensor.copy() for tensor in examples[0]]
    return stack_examples([key for key, _ in records], examples)
