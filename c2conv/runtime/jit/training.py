"""Steps of training that NumPy would take in several passes over memory."""

from __future__ import annotations

from functools import partial

import numpy as np
from numba import boolean, float32, intp, types

from c2conv.netdef.blobs import Array
from c2conv.runtime.jit import jit
from c2conv.runtime.jit.lanes import read_only

_READ, _WRITTEN, _PLANES = read_only(np.float32, 1), float32[::1], read_only(np.float32, 3)
_PAIR = types.UniTuple(intp, 2)


@partial(jit, signature=(_WRITTEN, _WRITTEN, _READ, float32, float32, boolean, _WRITTEN))
def momentum_update(
    param: Array, velocity: Array, grad: Array, lr: float, kept: float, nesterov: bool, steps: Array
) -> None:
    """Update `param` and `velocity` in place, and write what was subtracted to `steps`."""
    for i in range(len(param)):
        old = kept * velocity[i]
        new = old + lr * grad[i]
        step = (np.float32(1) + kept) * new - old if nesterov else new
        param[i], velocity[i], steps[i] = param[i] - step, new, step


@partial(jit, signature=(_READ, _READ, _WRITTEN))
def relu_gradient(y: Array, dy: Array, dx: Array) -> None:
    for i in range(len(y)):
        dx[i] = dy[i] * np.float32(y[i] > 0)


@partial(jit, signature=(_PLANES, _PLANES, _PLANES, _PAIR, _PAIR, _PAIR, float32[:, :, ::1]))
def max_pool_gradient(
    x: Array,
    y: Array,
    dy: Array,
    kernel: tuple[int, ...],
    strides: tuple[int, ...],
    heads: tuple[int, ...],
    dx: Array,
) -> None:
    """The images are [plane, row, column]. Each element that equals a maximum gets its gradient."""
    for plane in range(len(x)):
        dx[plane] = 0
        for row in range(y.shape[1]):
            top = row * strides[0] - heads[0]
            maxima, upstream = y[plane, row], dy[plane, row]
            for i in range(max(top, 0), min(top + kernel[0], x.shape[1])):
                values, results = x[plane, i], dx[plane, i]
                for column in range(len(maxima)):
                    left = column * strides[1] - heads[1]
                    for j in range(max(left, 0), min(left + kernel[1], len(values))):
                        at = np.uintp(j)  # spares the check for a negative index
                        results[at] += upstream[column] * np.float32(values[at] == maxima[column])
