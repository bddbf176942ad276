"""The objects through which scripts and Python operators reach single blobs."""

from __future__ import annotations

import math
import sys
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from c2conv.compat.execution.devices import gpu_of
from c2conv.compat.execution.state import Deferred, RunError, Store, as_runtime_errors
from c2conv.formats.blob_protos import decode_blob, encode_blob
from c2conv.formats.saved_objects import revived
from c2conv.netdef.blobs import FLOAT32, Array, DType, dtype_of
from c2conv.netdef.schema import DeviceOption


class Tensor:
    """A copy of a blob, with the methods that Caffe2 gives to a Python operator's arguments."""

    def __init__(self, array: Array | None) -> None:
        self.array = None if array is None else array.copy()

    @property
    def data(self) -> Array:
        if self.array is None:
            raise RuntimeError("this output has no data yet. Call feed, reshape or init first")
        return self.array

    @property
    def shape(self) -> tuple[int, ...]:
        return self.data.shape

    def fetch(self) -> Array:
        return self.data.copy()

    def to_torch(self) -> Any:
        """Return a torch tensor that shares the memory of `data`."""
        import torch

        return torch.from_numpy(self.data)

    def feed(self, array: Array) -> None:
        self.array = np.array(array)

    def reshape(self, shape: Sequence[int]) -> None:
        self._resize(shape, FLOAT32 if self.array is None else self.array.dtype)

    def init(self, shape: Sequence[int], data_type: int) -> None:
        if dtype_of(data_type).hasobject:
            raise RunError("a tensor of strings cannot be initialized. Feed it instead")
        self._resize(shape, dtype_of(data_type))

    def _resize(self, shape: Sequence[int], dtype: DType) -> None:
        old = self.array
        keeps = old is not None and (old.size, old.dtype) == (math.prod(shape), dtype)
        self.array = self.data.reshape(shape) if keeps else np.zeros(shape, dtype)


@dataclass(frozen=True)
class _Exposed:
    """An array that a script may write to at any time.

    Nets read copies of it, so that no engine takes it for a constant.
    """

    array: Array

    def __call__(self, name: str) -> Array:
        return self.array.copy()


class LiveTensor(Tensor):
    """A blob's own tensor. Writing to its `data` changes the blob, until a net replaces that."""

    def __init__(self, store: Store, name: str) -> None:
        self._store, self._name = store, name

    @property
    def array(self) -> Array | None:
        blob = self._store.blobs.get(self._name)
        if isinstance(blob, Deferred) and isinstance(blob.compute, _Exposed):
            return blob.compute.array
        if blob is None:
            return None
        self.array = array = self._store.fetch(self._name)
        return array

    @array.setter
    def array(self, array: Array | None) -> None:
        if not isinstance(array, np.ndarray):
            raise RunError(f"the blob {self._name!r} is not a tensor")
        self._store.write([self._name], [Deferred(_Exposed(array))])

    def feed(self, array: Array) -> None:
        BlobHandle(self._store, self._name).feed(array)


@dataclass(frozen=True)
class BlobHandle:
    store: Store
    name: str

    @as_runtime_errors()
    def feed(self, value: Any, device_option: DeviceOption | None = None) -> bool:
        gpu_of(device_option)
        self.store.feed(self.name, value)
        return True

    @as_runtime_errors()
    def fetch(self) -> Any:
        return self.store.fetch(self.name)

    def is_tensor(self) -> bool:
        is_written = self.store.blobs.get(self.name) is not None
        return is_written and isinstance(self.store.read(self.name), np.ndarray)

    def tensor(self) -> LiveTensor:
        return LiveTensor(self.store, self.name)

    as_tensor = tensor

    def to_torch(self) -> Any:
        return self.tensor().to_torch()

    @as_runtime_errors()
    def serialize(self, name: str) -> bytes:
        (whole,) = encode_blob(name, self.store.read(self.name), sys.maxsize)
        return whole

    @as_runtime_errors()
    def deserialize(self, serialized: bytes) -> None:
        self.store.write([self.name], [revived(decode_blob([memoryview(serialized)]))])


class BlobHandles(Mapping[str, BlobHandle]):
    def __init__(self, store: Store) -> None:
        self._store = store

    def __getitem__(self, name: object) -> BlobHandle:
        if str(name) not in self._store.blobs:
            raise KeyError(name)
        return BlobHandle(self._store, str(name))

    def __iter__(self) -> Iterator[str]:
        return iter(list(self._store.blobs))

    def __len__(self) -> int:
        return len(self._store.blobs)
