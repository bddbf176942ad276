"""A convolution and its two gradients. All arrays are views with their channels first."""

from __future__ import annotations

import itertools
import math

import numpy as np

from c2conv.netdef.blobs import Array
from c2conv.ops.core.windows import Window
from c2conv.runtime.context import Context
from c2conv.runtime.kernels.core.contraction import contract
from c2conv.runtime.kernels.core.windows import add_windows, by_tap, patches

_FEW_CHANNELS = 5  # as a picture has


def convolve(ctx: Context, windows: Array, w: Array, y: Array, groups: int) -> None:
    """Write `y`, from the `windows` of the input as `patches` gives them."""
    by_channel = _grouped(windows, 1, groups)
    unrolled = np.moveaxis(by_channel, 1, w.ndim)
    contract(ctx, _grouped(w, 0, groups), unrolled, _grouped(y, 1, groups).swapaxes(1, 2))


def weight_gradient(ctx: Context, windows: Array, dy: Array, dw: Array, groups: int) -> None:
    """Write `dw`, from the `windows` of the input and the gradient of the output."""
    places = range(dw.ndim + 1, windows.ndim + 1)
    by_place = np.moveaxis(_grouped(windows, 1, groups), places, range(2, dw.ndim))
    contract(ctx, _grouped(dy, 1, groups).swapaxes(1, 2), by_place, _grouped(dw, 0, groups))


def input_gradient(
    ctx: Context, window: Window, dy: Array, w: Array, dx: Array, groups: int
) -> None:
    """Write `dx`. This is also the transposed convolution of `dy`.

    With a stride of s, the positions r, r + s, r + 2s, ... of `dx` are reached by the same taps. So
    each such phase is a convolution of `dy` with those taps in reverse, and with a stride of 1.
    """
    rank = dx.ndim - 2
    if not (dy.size and w.size):
        dx.fill(0)
        return
    if groups == 1 and dx.shape[1] < _FEW_CHANNELS:
        _input_gradient_by_taps(ctx, window, dy, w, dx)
        return
    filters = _grouped(w, 0, groups).swapaxes(1, 2)
    phases = (range(min(stride, size)) for stride, size in zip(window.strides, dx.shape[2:]))
    for phase in itertools.product(*phases):
        part = dx[:, :, *(slice(start, None, s) for start, s in zip(phase, window.strides))]
        axes = [_taps_of(window, axis, dx.shape[2 + axis], phase[axis]) for axis in range(rank)]
        if not all(taps for taps, _ in axes):
            part.fill(0)
            continue
        kernel = tuple(len(taps) for taps, _ in axes)
        steps = tuple(d // math.gcd(d, s) for d, s in zip(window.dilations, window.strides))
        heads = tuple(head for _, head in axes)
        tails = tuple(
            wanted + (count - 1) * step - size - head
            for wanted, count, step, size, head in zip(
                part.shape[2:], kernel, steps, dy.shape[2:], heads
            )
        )
        windows = patches(ctx, Window(kernel, (1,) * rank, steps, heads, tails), dy, False)
        chosen = filters[:, :, :, *(slice(taps.start, None, taps.step) for taps, _ in axes)]
        reversed_taps = np.flip(windows, tuple(range(2, 2 + rank)))
        unrolled = np.moveaxis(_grouped(reversed_taps, 1, groups), 1, w.ndim)
        contract(ctx, chosen, unrolled, _grouped(part, 1, groups).swapaxes(1, 2))


def _input_gradient_by_taps(ctx: Context, window: Window, dy: Array, w: Array, dx: Array) -> None:
    """Compute what each tap contributes, and add those up. The product then has enough rows."""
    rank, filters = dx.ndim - 2, w.reshape(1, len(w), -1).swapaxes(1, 2)
    taps = ctx.scratch((1, *w.shape[1:], *dy.shape[2:]), dx.dtype)
    for upstream, image in zip(dy, dx):
        contract(ctx, filters, upstream[None], taps.reshape(1, -1, *dy.shape[2:]))
        add_windows(window, by_tap(taps, rank), image[None])


def _taps_of(window: Window, axis: int, size: int, phase: int) -> tuple[range, int]:
    """Return the taps that reach a phase, and how far before the output's start the last reads."""
    stride, dilation = window.strides[axis], window.dilations[axis]
    reach = phase + window.extent(axis, size)[1]
    taps = [tap for tap in range(window.kernel[axis]) if (reach - tap * dilation) % stride == 0]
    if not taps:
        return range(0), 0
    step = stride // math.gcd(stride, dilation)
    return range(taps[0], taps[-1] + 1, step), (taps[-1] * dilation - reach) // stride


def _grouped(view: Array, axis: int, groups: int) -> Array:
    """Split the channels on `axis` into groups, and put the groups first. This never copies."""
    shape = (*view.shape[:axis], groups, view.shape[axis] // groups, *view.shape[axis + 1 :])
    return view.reshape(shape).swapaxes(0, axis)
