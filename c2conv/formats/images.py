"""Images as a model's input, and the labels of its classes."""

from __future__ import annotations

import os
import re
import warnings
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from c2conv.errors import FileError, InputError
from c2conv.formats.files import PathLike, map_file
from c2conv.formats.sniff import decode_text
from c2conv.netdef.blobs import FLOAT32, Array

_MODES = {1: "L", 3: "RGB", 4: "RGBA"}
# Caffe2's tutorials keep labels as a Python dict, one entry to a line; JSON looks the same.
_NUMBERED_LABEL = re.compile(
    r"""["']?(\d{1,7})["']?\s*:\s*(?:\[\s*"[^"]*"\s*,\s*)?(?:"([^"\n]*)"|'([^'\n]*)')"""
)
_QUOTED_LABEL = re.compile(r'"((?:[^"\\\n]|\\.)*)"')


@dataclass(frozen=True)
class Preprocessing:
    """Resize, crop the centre, order the channels, then `(pixel * scale - mean) / std`."""

    size: tuple[int, int] | None = None
    """Height and width; the image's own if None."""
    resize: int | None = None
    """The shorter side before the crop; by default just enough to cover `size`."""
    channels: int = 3
    bgr: bool = False
    scale: float = 1.0
    mean: Sequence[float] = (0.0,)
    std: Sequence[float] = (1.0,)


def read_image(path: PathLike, how: Preprocessing) -> Array:
    """An image as float32 of shape [H, W, C]."""
    from PIL import Image, ImageOps

    if how.channels not in _MODES:
        raise InputError(f"the model takes {how.channels} channels, so no image. Feed a .npy file")
    if any(len(values) not in (1, how.channels) for values in (how.mean, how.std)):
        raise InputError(f"--mean and --std take one number, or {how.channels}: one per channel")
    try:
        with (
            warnings.catch_warnings(action="error", category=Image.DecompressionBombWarning),
            Image.open(path) as file,
        ):
            if file.mode.startswith(("I", "F")):
                raise ValueError("it has more than 8 bits to a channel")
            image = ImageOps.exif_transpose(file).convert(_MODES[how.channels])
    except Exception as error:  # each of Pillow's decoders has errors of its own
        raise FileError(
            f"{os.fspath(path)!r} is neither an image nor a .npy or .npz file ({error}). "
            "Give one of those"
        ) from None

    width, height = image.size
    rows, columns = how.size or (0, 0)
    cover = max(rows / height, columns / width)
    if factor := how.resize / min(width, height) if how.resize else cover:
        width, height = round(width * factor), round(height * factor)
        if width < columns or height < rows or width * height > (Image.MAX_IMAGE_PIXELS or 0):
            raise InputError(
                f"the resized image is {height}x{width}, which is too large or does not cover "
                "the crop. Correct --resize or --size"
            )
        image = image.resize((width, height), Image.Resampling.BILINEAR)
    pixels = np.asarray(image, FLOAT32).reshape(height, width, how.channels)
    if how.size:
        top, left = (height - rows) // 2, (width - columns) // 2
        pixels = pixels[top : top + rows, left : left + columns]
    if how.bgr and how.channels > 1:
        pixels = pixels[..., [2, 1, 0, 3][: how.channels]]
    return ((pixels * how.scale - how.mean) / how.std).astype(FLOAT32)


def read_labels(path: PathLike) -> dict[int, str]:
    """One label to a line, a JSON list, or a Python or JSON dict from numbers to labels."""
    text = decode_text(map_file(path)).strip()
    if text.startswith("["):
        return dict(enumerate(_QUOTED_LABEL.findall(text)))
    if text.startswith("{"):
        return {int(n): double or single for n, double, single in _NUMBERED_LABEL.findall(text)}
    return dict(enumerate(line.strip() for line in text.splitlines()))
