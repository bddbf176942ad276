"""The weights of an int8 layer, packed for the compiled loops that sum its products."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from c2conv.netdef.blobs import INT8, INT16, INT32, Array, aligned_vector
from c2conv.netdef.net import Op
from c2conv.ops.core.int8_engines import float_type
from c2conv.ops.core.layout import is_nhwc
from c2conv.ops.core.windows import Window, window_of
from c2conv.ops.nn import conv
from c2conv.ops.quantized import conv_fc
from c2conv.runtime.context import Context
from c2conv.runtime.kernels.core import int8_windows
from c2conv.runtime.threads.budget import team

if TYPE_CHECKING:
    from c2conv.runtime.jit import integer_layers, vnni

_ONE_ROW = Window((1,), (1,), (1,), (0,), (0,))
_PRODUCTS_PER_THREAD = 1 << 22


class PackedFilters:
    """Filters that multiply an input's raw bytes. A bias can then absorb the input's zero point."""

    def __init__(
        self,
        op: Op,
        w: Array,
        zero_points: Array,
        bias: Array | None = None,
        input_zero_point: int = 0,
    ) -> None:
        """With a `bias`, the loops add it and allow for `input_zero_point`, so they can round."""
        from c2conv.runtime.jit import integer_layers, vnni
        from c2conv.runtime.jit.integer_lanes import LANES

        self._is_flat = float_type(op) == "FC"
        self._count = conv_fc.filter_count(op, w.shape)
        self._geometry, kernels = self._windows(op, w)
        self._depth = kernels[0].shape[-1]
        groups = 1 if self._is_flat else conv.groups(op)
        is_depthwise = self._depth == 1 and groups == self._count >= LANES
        self._groups = 1 if is_depthwise else groups
        self._width = self._count // self._groups
        kernels = [each.reshape(self._count, -1) for each in kernels]
        zero_points = np.broadcast_to(zero_points.astype(INT16), self._count)

        self._quads = None
        if bias is None and not is_depthwise and vnni.is_available():
            self._quads = self._in_quads(kernels[0], zero_points, vnni.PANEL)
            self._convolve: Callable[..., None] = vnni.convolve
            return
        loops = integer_layers
        self._convolve = loops.convolve_depthwise if is_depthwise else loops.convolve
        self._width = max(self._width, LANES)
        self._pairs = [
            self._in_pairs(each - zero_points[:, None], bias, input_zero_point) for each in kernels
        ]

    def _windows(
        self, op: Op, w: Array
    ) -> tuple[Callable[..., int8_windows.Geometry], list[Array]]:
        """Return a window planner for any image shape, and kernels as [filter, ..., channel]."""
        if self._is_flat:
            kernels = [w.reshape(self._count, -1)]
            return partial(int8_windows.sliding, _ONE_ROW), kernels
        if float_type(op) == "ConvTranspose":
            spread = conv.spread_of(op)
            kernels = [
                w[:, down, across].swapaxes(0, 3) for down, across in int8_windows.phases(spread)
            ]
            return partial(int8_windows.spreading, spread), kernels
        kernels = [w if is_nhwc(op) else np.moveaxis(w, 1, -1)]
        return partial(int8_windows.sliding, window_of(op, w.ndim - 2)), kernels

    def _in_pairs(
        self, weights: Array, bias: Array | None, input_zero_point: int
    ) -> integer_layers.Filters:
        from c2conv.runtime.jit.integer_lanes import CHANNELS, LANES

        width, sums = self._count // self._groups, weights.sum(1, np.int64)
        offsets = ((0 if bias is None else bias) - input_zero_point * sums).astype(INT32)
        firsts = np.arange(0, width, LANES).clip(0, self._width - LANES)
        panels = np.add.outer(firsts, CHANNELS).clip(0, width - 1)
        chosen = np.add.outer(np.arange(self._groups) * width, panels)
        pairs = np.zeros((self._count, -(-weights.shape[1] // 2)), INT32)
        pairs.view(INT16)[:, : weights.shape[1]] = weights
        packed = _aligned(pairs[chosen].swapaxes(2, 3))[..., None].view(INT16)
        return packed, offsets[chosen], self._depth, self._width

    def _in_quads(self, weights: Array, zero_points: Array, panel: int) -> vnni.Filters:
        groups, width, length = self._groups, self._width, weights.shape[1]
        panels, quads = -(-width // panel), -(-length // 4)
        signed = np.zeros((groups, panels * panel, 4 * quads), INT8)
        signed[:, :width, :length] = (weights ^ 128).view(INT8).reshape(groups, width, length)
        packed = _aligned(signed.view(INT32).reshape(groups, panels, panel, quads).swapaxes(2, 3))
        corrections = (128 - zero_points).astype(INT32).reshape(groups, width)
        return packed[..., None].view(INT8), corrections, self._depth

    def convolve(
        self, ctx: Context, x: Array, fill: int, y: Array, rounding: integer_layers.Rounding = None
    ) -> Array:
        """Fill `y` with int32 sums, or with bytes if there is a `rounding`. Channels come last.

        `x` is padded with `fill`.
        """
        if self._is_flat:
            x = x.reshape(-1, 1, self._depth)
        pixels = wide = y.reshape(len(x), -1, self._count)
        geometry = self._geometry(x.shape[1:])
        image = geometry.image(ctx, x, fill)
        if self._quads:
            threads = team(y.size // self._count * self._quads[0].size // _PRODUCTS_PER_THREAD)
            self._convolve(image, geometry.sweeps[0], self._quads, pixels, threads)
            return y
        if (channels := self._groups * self._width) > self._count:
            wide = ctx.scratch((*pixels.shape[:2], channels), y.dtype)
        for sweep, filters in zip(geometry.sweeps, self._pairs):
            self._convolve(image, sweep, filters, rounding, wide)
        if wide is not pixels:
            grouped = pixels.reshape(-1, self._count // self._groups)
            grouped[...] = wide.reshape(len(grouped), -1)[:, : grouped.shape[1]]
        return y


def _aligned(array: Array) -> Array:
    """Copy an array to the start of a cache line, so that no vector load straddles two."""
    copy = aligned_vector(array.size, array.dtype).reshape(array.shape)
    copy[...] = array
    return copy
