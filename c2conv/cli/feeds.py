"""Feeds from the files that a command line names."""

from __future__ import annotations

import functools
import math
import os
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import click

from c2conv.cli.options import Command
from c2conv.errors import InputError, listed

if TYPE_CHECKING:
    from c2conv.backend.loading.model import TensorSpec
    from c2conv.netdef.blobs import Array


@dataclass(frozen=True)
class FeedArguments:
    """Each item is FILE or NAME=FILE."""

    items: Sequence[str]
    image_flags: dict[str, Any]

    @property
    def paths(self) -> list[str]:
        return [_split(item)[1] for item in self.items]

    @property
    def has_uncropped_image(self) -> bool:
        from c2conv.formats.arrays import holds_arrays

        return not (self.image_flags["size"] or all(map(holds_arrays, self.paths)))

    def read(self, inputs: Sequence[TensorSpec]) -> dict[str, Array]:
        """A file without a name feeds the first input that nothing else feeds."""
        from c2conv.formats.arrays import holds_arrays, read_arrays

        specs = {spec.name: spec for spec in inputs}
        feeds: dict[str, Array] = {}
        singles: list[tuple[str | None, str, Array | None]] = []
        for name, path in map(_split, self.items):
            content = read_arrays(path) if holds_arrays(path) else None
            if not isinstance(content, dict):
                singles.append((name, path, content))
            elif name is None:
                feeds |= content
            else:
                raise InputError(f"{path!r} names its own arrays. Leave out '{name}='")
        named = {name for name, _, _ in singles}.union(feeds)
        free = (name for name in specs if name not in named)
        for name, path, array in singles:
            name = next(free, None) if name is None else name
            if name is None or name in feeds:
                raise InputError(f"no input is left for {path!r}: the model takes {listed(specs)}")
            feeds[name] = self._image(path, specs.get(name)) if array is None else array
        return feeds

    def _image(self, path: str, spec: TensorSpec | None) -> Array:
        """A batch of one, in the layout, size and dtype that the input has."""
        import numpy as np

        from c2conv.formats.images import Preprocessing, read_image

        flags = dict(self.image_flags)
        shape = spec.shape if spec and spec.shape and len(spec.shape) == 4 else (None,) * 4
        looks_last = shape[1] not in (1, 3, 4) and shape[3] in (1, 3, 4)
        is_last = (flags.pop("layout") or ("NHWC" if looks_last else "NCHW")) == "NHWC"
        channels, height, width = (shape[3], *shape[1:3]) if is_last else shape[1:]
        how = Preprocessing(**flags, channels=channels if isinstance(channels, int) else 3)
        if how.size is None and isinstance(height, int) and isinstance(width, int):
            how = replace(how, size=(height, width))
        pixels = read_image(path, how)
        if spec and spec.dtype is not None and spec.dtype.kind in "iu":
            bounds = np.iinfo(spec.dtype)
            pixels = pixels.round().clip(bounds.min, bounds.max).astype(spec.dtype)
        return np.ascontiguousarray(pixels if is_last else pixels.transpose(2, 0, 1))[None]


def _split(item: str) -> tuple[str | None, str]:
    name, is_named, path = item.partition("=")
    return (name, path) if is_named and not os.path.exists(item) else (None, item)


def _numbers(ctx: click.Context, parameter: click.Parameter, text: str) -> tuple[float, ...]:
    try:
        numbers = tuple(map(float, text.split(",")))
    except ValueError:
        numbers = (math.nan,)
    if not all(map(math.isfinite, numbers)) or (parameter.name == "std" and 0 in numbers):
        raise click.BadParameter("give one number, or one for each channel, as in 104,117,123")
    return numbers


def _size(ctx: click.Context, parameter: click.Parameter, text: str) -> tuple[int, int] | None:
    match = re.fullmatch(r"([1-9][0-9]{0,4})(?:x([1-9][0-9]{0,4}))?", text or "")
    if text and not match:
        raise click.BadParameter("give a side, or a height and a width, as in 224 or 480x640")
    return match and (int(match[1]), int(match[2] or match[1]))


def feed_arguments(function: Command) -> Command:
    """Adds FEED... and the flags for images. The command takes `feeds: FeedArguments`."""

    @click.argument("items", nargs=-1, metavar="[NAME=]FILE...")
    @click.option("--size", callback=_size, metavar="H[xW]", help="Images: crop to this size.")
    @click.option(
        "--resize",
        type=click.IntRange(min=1),
        metavar="N",
        help="Images: the shorter side before the crop.",
    )
    @click.option("--bgr", is_flag=True, help="Images: feed blue first, as Caffe's models want.")
    @click.option("--scale", default=1.0, help="Images: multiply the pixels, which are 0 to 255.")
    @click.option("--mean", default="0", callback=_numbers, help="Images: then subtract these.")
    @click.option("--std", default="1", callback=_numbers, help="Images: then divide by these.")
    @click.option(
        "--layout",
        type=click.Choice(["NCHW", "NHWC"]),
        help="Images: the order of the axes, if the model does not tell.",
    )
    @functools.wraps(function)
    def command(items: Sequence[str], **others: Any) -> None:
        names = ("size", "resize", "bgr", "scale", "mean", "std", "layout")
        flags = {name: others.pop(name) for name in names}
        function(feeds=FeedArguments(items, flags), **others)

    return command
