"""Show images and feature maps side by side. Drawing needs matplotlib, and importing does not."""

from __future__ import annotations

import importlib
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from c2conv.compat import missing_from
from c2conv.netdef.blobs import Array

__getattr__ = missing_from(__name__)


def ChannelFirst(arr: Array) -> Array:
    return np.moveaxis(arr, -1, -3)


def ChannelLast(arr: Array) -> Array:
    return np.moveaxis(arr, -3, -1)


def _as_pictures(patches: Array) -> Array:
    """Return [N, H, W] for grey, or [N, H, W, 3]. A flat patch must be a square."""
    if patches.ndim == 2:
        channels = 1 if math.isqrt(patches.shape[1]) ** 2 == patches.shape[1] else 3
        side = math.isqrt(patches.shape[1] // channels)
        patches = patches.reshape(len(patches), side, side, channels)
    if patches.shape[3:] not in ((), (1,), (3,)):
        raise ValueError(f"a patch has 1 or 3 channels, and these are {list(patches.shape[1:])}")
    return patches[..., 0] if patches.shape[3:] == (1,) else patches


def _draw(picture: Array, cmap: Any) -> Any:
    pyplot = importlib.import_module("matplotlib.pyplot")
    pyplot.imshow(picture, cmap=cmap or "gray", interpolation="nearest")
    return pyplot


class PatchVisualizer:
    """Each method draws channels-last patches on pyplot's current axes, and returns the picture."""

    def __init__(self, gap: int = 1) -> None:
        self.gap = gap

    def ShowSingle(self, patch: Array, cmap: Any = None) -> Array:
        (picture,) = _as_pictures(patch[np.newaxis])
        _draw(picture, cmap)
        return picture

    def ShowMultiple(
        self, patches: Array, ncols: int | None = None, cmap: Any = None, bg_func: Any = np.mean
    ) -> Array:
        count, height, width, *colours = (patches := _as_pictures(patches)).shape
        columns = ncols or math.ceil(math.sqrt(count))
        rows, tall, wide = math.ceil(count / columns), height + self.gap, width + self.gap
        cells = np.full((rows * columns, tall, wide, *colours), bg_func(patches), float)
        cells[:count, :height, :width] = patches
        grid = cells.reshape(rows, columns, *cells.shape[1:]).swapaxes(1, 2)
        picture = grid.reshape(rows * tall, columns * wide, *colours)
        picture = picture[: rows * tall - self.gap, : columns * wide - self.gap]
        _draw(picture, cmap).axis("off")
        return picture

    def ShowImages(self, patches: Array, *args: Any, **kwargs: Any) -> Array:
        """Stretch the values to the range from 0 to 1 first."""
        stretched = (patches - patches.min()) / (np.ptp(patches) or 1)
        return self.ShowMultiple(stretched, *args, **kwargs)

    def ShowChannels(self, patch: Array, cmap: Any = None, bg_func: Any = np.mean) -> Array:
        return self.ShowMultiple(ChannelFirst(patch), cmap=cmap, bg_func=bg_func)


class _InOrder:
    """The visualizer's methods for one order of axes. They return nothing to print."""

    def __init__(self, to_channels_last: Callable[[Array], Array]) -> None:
        self._to_channels_last = to_channels_last

    def __getattr__(self, name: str) -> Callable[..., None]:
        method = getattr(PatchVisualizer(), name)

        def show(patches: Array, *args: Any, **kwargs: Any) -> None:
            method(self._to_channels_last(patches), *args, **kwargs)

        return show


NHWC, NCHW = _InOrder(np.asarray), _InOrder(ChannelLast)
