"""How ImageInput scales, crops and distorts a picture of the shape [H, W, BGR or grey]."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from c2conv.errors import InvalidError
from c2conv.netdef.blobs import FLOAT32, Array
from c2conv.netdef.net import Op
from c2conv.ops.core import arguments

GREY_WEIGHTS = np.array([0.114, 0.587, 0.299], FLOAT32)
# The principal components of ImageNet's colours, scaled by their eigenvalues. The rows are B, G, R.
_COLOUR_COMPONENTS = np.array(
    [[-148.818, -177.174, 107.1765], [-148.104, -1.1475, -207.57], [-144.7125, 183.396, 102.2295]]
) * [0.2175, 0.0188, 0.0045]
_INCEPTION_TRIES = 10


@dataclass(frozen=True)
class Augmentation:
    """An ImageInput's arguments. For testing, the random distortions are left out."""

    crop: int
    shorter_side: tuple[int, int]  # the least and the most
    may_shrink: bool
    warps: bool
    is_test: bool
    mirrors: bool
    inception_crops: bool
    jitter: tuple[float, ...]  # the strengths for saturation, brightness and contrast, or none
    lighting: float
    mean: Array
    inverse_std: Array

    @classmethod
    def of(cls, op: Op) -> Augmentation:
        crop, scale = arguments.positive(op, "crop"), op.get_int("scale", -1)
        least, most = op.get_ints("random_scale", (-1, -1))
        if -1 in (least, most):
            least = most = op.get_int("minsize", -1)
        if (scale > 0) == (least > 0):
            raise InvalidError("it needs exactly one of 'scale', 'minsize' and 'random_scale'")
        least, most = (scale, scale) if scale > 0 else (least, most)
        if not crop <= least <= most:
            raise InvalidError(f"it cannot crop {crop} pixels from a side of {least} to {most}")
        mean, std = (
            np.array(op.get_floats(f"{name}_per_channel", [op.get_float(name, default)]), FLOAT32)
            for name, default in (("mean", 0), ("std", 1))
        )
        if not {len(mean), len(std)} <= {1, 3}:
            raise InvalidError("'mean_per_channel' and 'std_per_channel' must have 1 or 3 values")
        if (scale_jitter := op.get_int("scale_jitter_type", 0)) not in (0, 1):
            raise InvalidError(f"'scale_jitter_type' must be 0 or 1, not {scale_jitter}")
        channels, trains = 3 if op.get_bool("color", True) else 1, not op.get_bool("is_test")
        recolours = trains and channels == 3
        strengths = [
            op.get_float(f"img_{n}", 0.4) for n in ("saturation", "brightness", "contrast")
        ]
        return cls(
            crop,
            (least, most),
            may_shrink=scale > 0,
            warps=op.get_bool("warp"),
            is_test=not trains,
            mirrors=op.get_bool("mirror") and trains,
            inception_crops=scale_jitter == 1 and trains,
            jitter=tuple(strengths) if op.get_bool("color_jitter") and recolours else (),
            lighting=op.get_float("color_lighting_std", 0.1)
            * (op.get_bool("color_lighting") and recolours),
            mean=mean[:channels],
            inverse_std=1 / std[:channels],
        )

    def apply(self, picture: Array, random: np.random.Generator) -> Array:
        """Return a normalized float32 square, with sides of `crop` pixels."""
        if self.inception_crops and (part := _random_part(picture, random)) is not None:
            picture, size = part, (self.crop, self.crop)
        else:
            size = self._scaled_size(picture.shape[0], picture.shape[1], random)
        top, left = (
            (side - self.crop) // 2 if self.is_test else random.integers(side - self.crop + 1)
            for side in size
        )
        window = np.arange(self.crop)
        pixels = resize_area(picture, size, top + window, left + window)
        if self.mirrors and random.random() < 0.5:
            pixels = pixels[:, ::-1]
        # Each distortion moves the pixels towards or away from a grey, in a random order.
        for kind in random.permutation(len(self.jitter)):
            grey = pixels @ GREY_WEIGHTS[:, None]
            change = random.uniform(-self.jitter[kind], self.jitter[kind])
            pixels = pixels + change * (pixels - (grey, 0, grey.mean())[kind])
        if self.lighting:
            pixels = pixels + _COLOUR_COMPONENTS @ random.normal(0, self.lighting, 3)
        return ((pixels - self.mean) * self.inverse_std).astype(FLOAT32, copy=False)

    def _scaled_size(self, height: int, width: int, random: np.random.Generator) -> tuple[int, int]:
        side = int(random.integers(*self.shorter_side, endpoint=True))
        longer = int(np.float32(max(height, width)) * side / min(height, width))
        size = (side, side) if self.warps else (longer, side) if height > width else (side, longer)
        return size if self.may_shrink or size[0] > height or size[1] > width else (height, width)


def _random_part(picture: Array, random: np.random.Generator) -> Array | None:
    """Cut out 8% to 100% of the area, with an aspect ratio from 3:4 to 4:3, if one such fits."""
    height, width = picture.shape[:2]
    for _ in range(_INCEPTION_TRIES):
        area = math.ceil(random.uniform(0.08, 1) * height * width)
        ratio = random.uniform(3 / 4, 4 / 3)
        rows, columns = int(math.sqrt(area / ratio)), int(math.sqrt(area * ratio))
        if 1 <= rows <= height and 1 <= columns <= width:
            top, left = random.integers([height - rows + 1, width - columns + 1])
            return picture[top : top + rows, left : left + columns]
    return None


def resize_area(picture: Array, size: tuple[int, int], rows: Array, columns: Array) -> Array:
    """Return some rows and columns of a picture that is resized as by OpenCV's INTER_AREA.

    The values are whole numbers in float32. Pillow has no filter that gives the same.
    """
    if size == picture.shape[:2]:
        return picture[rows][:, columns].astype(FLOAT32)
    grows = size[0] > picture.shape[0] or size[1] > picture.shape[1]
    for axis, wanted in enumerate((rows, columns)):
        sources, weights = _taps(picture.shape[axis], size[axis], wanted, grows)
        shape = (-1, *[1] * (2 - axis))
        terms = [picture.take(s, axis) * w.reshape(shape) for s, w in zip(sources, weights)]
        picture = sum(terms[1:], terms[0])
    return np.floor(picture + 0.5)


def _taps(old: int, new: int, wanted: Array, grows: bool) -> tuple[Array, Array]:
    """Return the source pixels and their weights along one axis, both as [taps, len(wanted)].

    A source pixel counts by its overlap with the new one. If either axis grows, OpenCV takes only
    two sources, and gives the second all that does not overlap the first.
    """
    step = 1 / (new / old)  # OpenCV's own rounding, which decides where a pixel starts
    starts = wanted * step
    sources = np.floor(starts) + np.arange(2 if grows else math.ceil(step) + 1)[:, None]
    if grows:
        second = (wanted + 1 - sources[1] * (new / old)).astype(FLOAT32).clip(0) % 1
        weights = np.stack([1 - second, second])
    else:
        overlaps = np.minimum(sources + 1, starts + step) - np.maximum(sources, starts)
        weights = overlaps.clip(0) / step
    return sources.astype(np.intp).clip(max=old - 1), weights.astype(FLOAT32)
