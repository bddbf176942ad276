"""Key-value stores that the shards of a training run share, and the operators that use them.

Shards find each other by leaving their addresses in one. Caffe2 calls it a store handler.
"""

from __future__ import annotations

import importlib
import os
import sys
import time
import uuid
from abc import ABC, abstractmethod
from collections.abc import Callable
from pathlib import Path
from typing import Any
from urllib.parse import quote

import numpy as np

from c2conv.compat.execution.state import Store
from c2conv.errors import InvalidError, UnsupportedError
from c2conv.formats.blob_protos import decode_blob, encode_blob
from c2conv.netdef.blobs import Array, Blob
from c2conv.netdef.net import Op

DEFAULT_SECONDS = 30.0
_POLL_SECONDS = 0.01


def import_extra(module: str) -> Any:
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        cause = f"it needs {error.name}. Install it with: pip install 'c2conv[distributed]'"
        raise UnsupportedError(cause) from None


def timeout_of(op: Op, default: float = DEFAULT_SECONDS) -> float:
    milliseconds = op.get_int("timeout_ms", -1)
    return milliseconds / 1000 if milliseconds > 0 else default


class StoreHandler(ABC):
    @abstractmethod
    def set(self, key: str, value: bytes) -> None: ...

    @abstractmethod
    def peek(self, key: str) -> bytes | None:
        """Return the key's value, or None if nobody has set it yet."""

    @abstractmethod
    def delete(self, key: str) -> None: ...

    def add(self, key: str, amount: int) -> int:
        raise UnsupportedError("only a Redis store has counters. Use RedisStoreHandlerCreate")

    def get(self, key: str, seconds: float) -> bytes:
        """Wait for the key's value."""
        deadline = time.monotonic() + seconds
        while (value := self.peek(key)) is None:
            if time.monotonic() > deadline:
                raise InvalidError(
                    f"no shard set the key {key!r} within {seconds:g} s. "
                    "Check that every shard is running, with the same store and prefix"
                )
            time.sleep(_POLL_SECONDS)
        return value


class FileStore(StoreHandler):
    """A folder that every shard can reach, with a file for each key."""

    def __init__(self, folder: str, prefix: str) -> None:
        self._folder, self._prefix = Path(folder).absolute(), prefix
        self._folder.mkdir(parents=True, exist_ok=True)

    def _path(self, key: str) -> Path:
        return self._folder / f"{quote(f'{self._prefix}/{key}', safe='')}.key"

    def set(self, key: str, value: bytes) -> None:
        partial = self._folder / f".{uuid.uuid4().hex}"  # so that no reader sees half a value
        partial.write_bytes(value)
        os.replace(partial, self._path(key))

    def peek(self, key: str) -> bytes | None:
        try:
            return self._path(key).read_bytes()
        except FileNotFoundError:
            return None

    def delete(self, key: str) -> None:
        self._path(key).unlink(missing_ok=True)


class RedisStore(StoreHandler):
    def __init__(self, host: str, port: int, prefix: str) -> None:
        self._client = import_extra("redis").Redis(host, port, socket_timeout=DEFAULT_SECONDS)
        self._prefix = prefix
        self._client.ping()

    def set(self, key: str, value: bytes) -> None:
        self._client.set(self._prefix + key, value)

    def peek(self, key: str) -> bytes | None:
        return self._client.get(self._prefix + key)

    def delete(self, key: str) -> None:
        self._client.delete(self._prefix + key)

    def add(self, key: str, amount: int) -> int:
        return self._client.incrby(self._prefix + key, amount)


class MpiStore(StoreHandler):
    """A store for processes that mpirun started. All of them must call `set` at the same time."""

    def __init__(self, rank: int, size: int) -> None:
        self._world = import_extra("mpi4py.MPI").COMM_WORLD
        self._values: dict[str, bytes] = {}
        if (rank, size) != (self._world.rank, self._world.size):
            raise InvalidError(
                f"it is shard {rank} of {size}, but MPI says {self._world.rank} of "
                f"{self._world.size}. Start it with the mpirun of the library that mpi4py loads"
            )

    def set(self, key: str, value: bytes) -> None:
        self._values.update(self._world.allgather((key, value)))

    def peek(self, key: str) -> bytes | None:
        return self._values.get(key)

    def delete(self, key: str) -> None:
        self._values.pop(key, None)


def as_handler(blob: Blob) -> StoreHandler:
    if not isinstance(blob, StoreHandler):
        raise InvalidError("its first input must be a store, as FileStoreHandlerCreate makes")
    return blob


def _create_file_store(store: Store, op: Op) -> StoreHandler:
    if not (folder := op.get_str("path", "")):
        raise InvalidError("it needs the argument 'path', a folder that every shard can reach")
    return FileStore(folder, op.get_str("prefix", ""))


def _create_redis_store(store: Store, op: Op) -> StoreHandler:
    return RedisStore(op.get_str("host"), op.get_int("port"), op.get_str("prefix", ""))


def _set(store: Store, op: Op, handler: Blob, blob: Blob) -> tuple[()]:
    key = op.get_str("blob_name", op.inputs[1])
    (serialized,) = encode_blob(key, blob, sys.maxsize)
    as_handler(handler).set(key, serialized)
    return ()


def _get(store: Store, op: Op, handler: Blob) -> list[Blob]:
    serialized = as_handler(handler).get(op.get_str("blob_name", op.outputs[0]), timeout_of(op))
    return [decode_blob([memoryview(serialized)])]


def _wait(store: Store, op: Op, handler: Blob, keys: Array | None = None) -> tuple[()]:
    for key in op.get_names("blob_names") if keys is None else map(bytes.decode, keys.flat):
        as_handler(handler).get(key, timeout_of(op))
    return ()


def _add(store: Store, op: Op, handler: Blob) -> Array:
    total = as_handler(handler).add(op.get_str("blob_name"), op.get_int("add_value", 1))
    return np.array([total], np.int64)


STORE_OPERATORS: dict[str, Callable[..., Any]] = {
    "FileStoreHandlerCreate": _create_file_store,
    "RedisStoreHandlerCreate": _create_redis_store,
    "StoreAdd": _add,
    "StoreGet": _get,
    "StoreSet": _set,
    "StoreWait": _wait,
}
