"""What a blob holds, and Caffe2's element types."""

from __future__ import annotations

import threading
from dataclasses import dataclass, field
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from c2conv.errors import InvalidError

Array: TypeAlias = NDArray[Any]
DType: TypeAlias = np.dtype[Any]
Blob: TypeAlias = Any
"""An Array, a Quantized tensor, or an opaque object such as a queue or a mutex."""

BOOL = np.dtype(np.bool_)
FLOAT16 = np.dtype(np.float16)
FLOAT32 = np.dtype(np.float32)
FLOAT64 = np.dtype(np.float64)
INT8 = np.dtype(np.int8)
INT16 = np.dtype(np.int16)
INT32 = np.dtype(np.int32)
INT64 = np.dtype(np.int64)
UINT8 = np.dtype(np.uint8)
UINT16 = np.dtype(np.uint16)
STRING = np.dtype(object)  # the items are bytes

FLOATS = (FLOAT32, FLOAT64, FLOAT16)
INDICES = (INT64, INT32)

_DTYPES: dict[int, DType] = {
    1: FLOAT32,
    2: INT32,
    4: STRING,
    5: BOOL,
    6: UINT8,
    7: INT8,
    8: UINT16,
    9: INT16,
    10: INT64,
    12: FLOAT16,
    13: FLOAT64,
}
DATA_TYPES = {dtype: code for code, dtype in _DTYPES.items()}
"""The TensorProto.DataType of each dtype that Caffe2 has."""

_CACHE_LINE = 64


def dtype_of(data_type: int) -> DType:
    """Return the dtype for a TensorProto.DataType."""
    if data_type not in _DTYPES:
        raise InvalidError(f"{data_type} is not one of Caffe2's element types")
    return _DTYPES[data_type]


def dtype_name(dtype: DType) -> str:
    return "string" if dtype == STRING else dtype.name


@dataclass(frozen=True)
class Quantization:
    """An integer q stands for scale * (q - zero_point)."""

    scale: float
    zero_point: int


@dataclass(frozen=True)
class Packing(Quantization):
    """The quantization of weights that a PackWeight operator prepared for a DNNLOWP layer."""

    parts: tuple[Quantization, ...]
    """One for each equal group of filters. The inherited fields repeat the first one."""
    bias: tuple[int, ...] | None
    """A bias at the scale of the layer's int32 sums, which replaces the layer's own bias."""


@dataclass(frozen=True)
class PerBatch(Quantization):
    """Stands in a type for the scale and zero point that DNNLOWP chooses anew at each run.

    No blob has this quantization, and its fields mean nothing.
    """


PER_BATCH = PerBatch(0.0, 0)


@dataclass(frozen=True, eq=False)
class Quantized:
    """A tensor of integers that stand for real numbers."""

    values: Array
    quantization: Quantization


class Mutex(threading.Semaphore):
    """A lock that concurrent nets share. Unlike Python's own it has a pickle, which is unlocked."""

    def __reduce__(self) -> tuple[Any, ...]:
        return Mutex, ()


@dataclass(eq=False)
class Flag:
    """A boolean that concurrent nets share."""

    is_set: bool = False


@dataclass(eq=False)
class Counter:
    """A number that concurrent nets share."""

    count: int
    lock: Mutex = field(default_factory=Mutex)


def stored(blob: Array | Quantized) -> Array:
    """Return the array that holds a tensor's elements, whether it is quantized or not."""
    return blob.values if isinstance(blob, Quantized) else blob


def aligned_vector(count: int, dtype: DType) -> Array:
    """Allocate a vector that starts on a cache line, so a table's rows span fewer lines."""
    block = np.empty(count * dtype.itemsize + _CACHE_LINE, UINT8)
    start = -block.ctypes.data % _CACHE_LINE
    return block[start : start + count * dtype.itemsize].view(dtype)
