"""Views of an image as the windows that slide over it."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence

import numpy as np
from numpy.lib.stride_tricks import as_strided

from c2conv import limits
from c2conv.netdef.blobs import Array
from c2conv.ops.core.layout import join_image
from c2conv.ops.core.windows import Window
from c2conv.runtime.context import Context


def channels_first(x: Array, nhwc: bool) -> Array:
    """Return a view with the axes in the order N, C, spatial."""
    return x.transpose(0, -1, *range(1, x.ndim - 1)) if nhwc else x


def patches(ctx: Context, window: Window, x: Array, nhwc: bool, fill: float = 0) -> Array:
    """View the windows as [N, C, *kernel, *output], over a copy padded with `fill` if needed."""
    image = channels_first(x, nhwc)
    counts, heads, tails = zip(*(window.extent(*each) for each in enumerate(image.shape[2:])))
    if min(heads) < 0:
        image = image[_spatial([slice(max(-head, 0), None) for head in heads])]
    if max(heads + tails) > 0:
        image = _padded(ctx, image, heads, tails, nhwc, fill)
    steps = image.strides[2:]
    strides = (
        *image.strides[:2],
        *(step * dilation for step, dilation in zip(steps, window.dilations)),
        *(step * stride for step, stride in zip(steps, window.strides)),
    )
    shape = (*image.shape[:2], *window.kernel, *counts)
    return as_strided(image, shape, strides, writeable=False)


def _padded(
    ctx: Context,
    image: Array,
    heads: tuple[int, ...],
    tails: tuple[int, ...],
    nhwc: bool,
    fill: float,
) -> Array:
    inner = [slice(max(h, 0), max(h, 0) + size) for h, size in zip(heads, image.shape[2:])]
    sizes = [part.stop + max(tail, 0) for part, tail in zip(inner, tails)]
    shape = join_image(image.shape[0], image.shape[1], sizes, nhwc)
    if (growth := math.prod(shape) - 64 * image.size) > 0:
        limits.FILL_BYTES.check(growth * image.itemsize, "padding asks for")
    padded = channels_first(ctx.scratch(shape, image.dtype), nhwc)
    for axis, part in enumerate(inner):
        border = np.moveaxis(padded, axis + 2, 0)
        border[: part.start] = border[part.stop :] = fill
    padded[_spatial(inner)] = image
    return padded


def _spatial(parts: Sequence[slice]) -> tuple[slice, ...]:
    return (slice(None), slice(None), *parts)


def add_windows(window: Window, taps: Iterable[Array], image: Array) -> None:
    """Reverse `patches`: add to `image` an [N, C, *output] array for each kernel position."""
    spatial = image.shape[2:]
    counts, heads, tails = zip(*(window.extent(*each) for each in enumerate(spatial)))
    inner = [slice(max(head, 0), max(head, 0) + size) for head, size in zip(heads, spatial)]
    sizes = [part.stop + max(tail, 0) for part, tail in zip(inner, tails)]
    padded = np.zeros((*image.shape[:2], *sizes), image.dtype)
    for tap, values in zip(np.ndindex(window.kernel), taps):
        starts = (i * d + max(-head, 0) for i, d, head in zip(tap, window.dilations, heads))
        places = (
            slice(at, at + (n - 1) * s + 1, s) for at, n, s in zip(starts, counts, window.strides)
        )
        padded[(slice(None), slice(None), *places)] += values
    image[...] = padded[(slice(None), slice(None), *inner)]


def by_tap(windows: Array, rank: int) -> Iterable[Array]:
    """Split windows into one [N, C, *output] array for each position in the kernel."""
    return (windows[:, :, *tap] for tap in np.ndindex(windows.shape[2 : 2 + rank]))
