"""The passes of a training SpatialBN and of its gradient, over images as [N, C, pixels].

Each task takes one channel, so that its second pass finds the values in the cache.
"""

from __future__ import annotations

from functools import partial

import numpy as np
from numba import float32

from c2conv.netdef.blobs import Array
from c2conv.runtime.jit import jit
from c2conv.runtime.jit.lanes import read_only
from c2conv.runtime.jit.parallel import TEAM, Team, for_each, task

_IMAGES, _VECTOR = read_only(np.float32, 3), read_only(np.float32, 1)


@partial(task, fastmath={"reassoc"})
def _sums(
    a: Array, a_centre: float, b: Array, b_centre: float, channel: int
) -> tuple[float, float]:
    """Sum a channel's `a - a_centre`, and its products with `b - b_centre`, in float64."""
    total = products = 0.0
    for image in range(len(a)):
        left, right = a[image, channel], b[image, channel]
        for i in range(len(left)):
            value = np.float64(left[i]) - a_centre
            total += value
            products += value * (np.float64(right[i]) - b_centre)
    return total, products


@task
def _moments_task(channel: int, _: int, x: Array, results: Array) -> None:
    # Summing the distances from one of the values keeps a large mean from cancelling the variance.
    first, count = np.float64(x[0, channel, 0]), len(x) * x.shape[2]
    total, squares = _sums(x, first, x, first, channel)
    results[0, channel] = first + total / count
    results[1, channel] = squares / count - (total / count) ** 2


@partial(jit, signature=(_IMAGES, TEAM))
def moments(x: Array, team: Team) -> Array:
    """Return each channel's mean, and its biased variance."""
    results = np.empty((2, x.shape[1]), np.float32)
    for_each(_moments_task, x.shape[1], team, (x, results))
    return results


@task
def _affine_task(channel: int, _: int, x: Array, factors: Array, offsets: Array, y: Array) -> None:
    factor, offset = factors[channel], offsets[channel]
    for image in range(len(x)):
        values, results = x[image, channel], y[image, channel]
        for i in range(len(values)):
            results[i] = values[i] * factor + offset


@partial(jit, signature=(_IMAGES, _VECTOR, _VECTOR, float32[:, :, ::1], TEAM))
def affine(x: Array, factors: Array, offsets: Array, y: Array, team: Team) -> None:
    for_each(_affine_task, x.shape[1], team, (x, factors, offsets, y))


@task
def _gradient_task(
    channel: int, _: int, x: Array, dy: Array, saved: Array, dx: Array, sums: Array
) -> None:
    scale, mean, inverse = saved[0, channel], saved[1, channel], saved[2, channel]
    dbias, products = _sums(dy, 0.0, x, np.float64(mean), channel)
    dscale, count = products * inverse, len(x) * x.shape[2]
    sums[0, channel], sums[1, channel] = dscale, dbias
    slope, offset = np.float32(dscale / count * inverse), np.float32(dbias / count)
    for image in range(len(x)):
        values, upstream, results = x[image, channel], dy[image, channel], dx[image, channel]
        for i in range(len(values)):
            results[i] = (upstream[i] - ((values[i] - mean) * slope + offset)) * (scale * inverse)


@partial(jit, signature=(_IMAGES, _IMAGES, float32[:, ::1], float32[:, :, ::1], TEAM))
def gradient(x: Array, dy: Array, saved: Array, dx: Array, team: Team) -> Array:
    """Write `dx`, and return the gradients of the scale and of the bias.

    The rows of `saved` are the scale, the mean and the inverse of the standard deviation.
    """
    sums = np.empty((2, x.shape[1]), np.float32)
    for_each(_gradient_task, x.shape[1], team, (x, dy, saved, dx, sums))
    return sums
