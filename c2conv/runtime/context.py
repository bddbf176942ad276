"""The context that a kernel gets as its first argument: memory and random numbers."""

from __future__ import annotations

import math
import threading
from collections.abc import Callable, Hashable, Sequence
from typing import Any

import numpy as np

from c2conv import limits
from c2conv.netdef.blobs import Array, Blob, DType, stored
from c2conv.netdef.net import Op
from c2conv.ops.core.dims import Dim
from c2conv.runtime.memory.arena import (
    MIN_ARENA_BYTES,
    Arenas,
    PlannedAllocator,
    RecordingAllocator,
)


class Context:
    """The services of one run. Kernels allocate through it, so an arena can supply the memory."""

    def __init__(self) -> None:
        self._generators: dict[int | None, np.random.Generator] = {}

    def output(self, shape: Sequence[Dim], dtype: DType, index: int = 0) -> Array:
        """Allocate an uninitialized array that the kernel returns, or a view of which it does."""
        return self._allocate(shape, dtype)

    def scratch(self, shape: Sequence[Dim], dtype: DType) -> Array:
        """Allocate an uninitialized array that is needed only until the kernel returns."""
        return self._allocate(shape, dtype)

    def _allocate(self, shape: Any, dtype: DType) -> Array:
        return np.empty(shape, dtype)

    def filled(self, shape: Sequence[Any], dtype: DType) -> Array:
        """Allocate the output of a fill. An untrusted model chooses its size, so it is limited."""
        size = dtype.itemsize
        for dim in shape:
            size *= dim
        limits.FILL_BYTES.check(size, "a fill asks for")
        return self.output(shape, dtype)

    def writable(self, array: Array) -> Array:
        """Return a copy of an input, which the kernel may update and return.

        A subclass may return the original instead, if nothing else needs its old values.
        """
        copy = self._allocate(array.shape, array.dtype)
        np.copyto(copy, array)
        return copy

    def generator(self, op: Op) -> np.random.Generator:
        """Return a random generator that follows the operator's seed. It is not Caffe2's."""
        device = op.proto.device_option
        seed = device.random_seed if device.HasField("random_seed") else None
        if seed not in self._generators:
            self._generators[seed] = np.random.default_rng(seed)
        return self._generators[seed]

    def host_kernel(self, op: Op) -> Callable[..., list[Blob]] | None:
        """Return the kernel of an operator that only a trusted script may run, such as Python."""
        return None

    def nested(self) -> Context:
        """Return the context for the kernels of a nested net."""
        return self


class ArenaContext(Context):
    """Allocates large arrays from an arena. A run that has only small ones never takes an arena."""

    def __init__(self, arenas: Arenas, inputs: Sequence[Blob]) -> None:
        super().__init__()
        self._arenas = arenas
        self._inputs = inputs
        self._key: Hashable = None
        self._run: RecordingAllocator | PlannedAllocator | None = None
        self._lock = threading.Lock()  # a kernel may allocate from threads of its own

    def _allocate(self, shape: Any, dtype: DType) -> Array:
        try:
            size = math.prod(shape) * dtype.itemsize
        except (TypeError, AttributeError):  # NumPy also takes a bare length, and a scalar type
            dtype = np.dtype(dtype)
            size = int(np.prod(shape)) * dtype.itemsize
        if size < MIN_ARENA_BYTES or dtype.hasobject:
            return np.empty(shape, dtype)
        with self._lock:
            if self._run is None:
                # Runs whose inputs have the same shapes share a plan.
                self._key = tuple([getattr(stored(blob), "shape", None) for blob in self._inputs])
                self._run = self._arenas.begin(self._key)
            return self._run.allocate(shape, dtype, int(size))

    def finish(self) -> None:
        """Give the arena back, after a run that succeeded."""
        if self._run is not None:
            self._arenas.end(self._key, self._run)
