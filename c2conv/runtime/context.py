"""What a kernel may ask of the executor."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import numpy as np

from c2conv import limits
from c2conv.netdef.blobs import Array, Blob, DType
from c2conv.netdef.net import Net, Op
from c2conv.ops.dims import Dim


class Context:
    """Belongs to one request. Kernels allocate through it, so that a plan can supply the memory."""

    def __init__(self) -> None:
        self._generators: dict[int | None, np.random.Generator] = {}

    def output(self, shape: Sequence[Dim], dtype: DType, index: int = 0) -> Array:
        """An uninitialized array that the kernel returns, whole or as a view, as output `index`."""
        return np.empty(shape, dtype)  # type: ignore[arg-type]

    def scratch(self, shape: Sequence[Dim], dtype: DType) -> Array:
        """An uninitialized array that lasts until the kernel returns."""
        return np.empty(shape, dtype)  # type: ignore[arg-type]

    def filled(self, shape: Sequence[int], dtype: DType) -> Array:
        """An output whose size the model states freely, and that a limit therefore bounds."""
        size = dtype.itemsize
        for dim in shape:
            size *= dim
        limits.FILL_BYTES.check(size, "a fill asks for")
        return self.output(shape, dtype)

    def writable(self, array: Array) -> Array:
        """An input to update and return: a copy, unless the caller gave up the original."""
        return array.copy()

    def generator(self, op: Op) -> np.random.Generator:
        """Random numbers, repeatable if the operator has a seed. They are not Caffe2's stream."""
        device = op.proto.device_option
        seed = device.random_seed if device.HasField("random_seed") else None
        if seed not in self._generators:
            self._generators[seed] = np.random.default_rng(seed)
        return self._generators[seed]

    def run_net(self, net: Net, blobs: Mapping[str, Blob], outputs: Sequence[str]) -> list[Blob]:
        """Run a nested net on `blobs`, and return the last values of the blobs `outputs`."""
        from c2conv.runtime.executor import nested_executor

        executor = nested_executor(net, frozenset(blobs), tuple(outputs))
        return executor.run_steps([blobs[name] for name in executor.inputs], self.nested())

    def nested(self) -> Context:
        """The context for a nested net's kernels."""
        return self
