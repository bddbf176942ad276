"""Where each value of a graph is, and in which layouts.

A value is plain (ONNX's layout), an image (channels last, in whole vectors), or a pick of other
images' channels that nobody has needed yet. It is converted when a reader first asks.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TypeAlias

import numpy as np

from c2conv.backend.tvm.cpu import Cpu
from c2conv.backend.tvm.graph import Graph
from c2conv.backend.tvm.kernels.base import Pair, unaliased
from c2conv.backend.tvm.kernels.epilogue import Pointwise
from c2conv.backend.tvm.kernels.movement import Pad, Pick, Transpose
from c2conv.backend.tvm.lowering.plan import Address, Plan
from c2conv.netdef.blobs import Array


@dataclass(frozen=True)
class Image:
    """Lanes past the last channel may be read and written, and hold anything."""

    address: Address
    count: int
    size: Pair
    channels: int
    pitch: int

    @property
    def pixels(self) -> int:
        return self.count * self.size[0] * self.size[1]

    def slice(self, start: int, channels: int) -> Image:
        return replace(self, address=self.address.plus(start), channels=channels)


Channels: TypeAlias = list[tuple[Image, int]]


def geometry(shape: Sequence[int]) -> tuple[int, Pair, int]:
    """The count, size and channels of a tensor of rank 2 to 4, as an image."""
    height, width = (1, 1, *shape[2:])[-2:]
    return shape[0], (height, width), shape[1]


class Values:
    def __init__(self, graph: Graph, cpu: Cpu) -> None:
        self.graph, self.cpu, self.plan = graph, cpu, Plan()
        self.plains: dict[str, Address] = {}
        self.images: dict[str, Image] = {}
        self.picks: dict[str, Channels] = {}
        self.interleaved: dict[str, Image] = {}  # values whose own last axis is the channels
        self._homes: dict[str, tuple[str, int]] = {}
        self._reserved: dict[str, Image] = {}
        for node in reversed(graph.nodes):
            if node.op == "Concat" and self.joins_channels(
                node.outputs[0], node.attributes["axis"]
            ):
                self._house(node.inputs, node.outputs[0])

    def can_be_image(self, name: str) -> bool:
        kind = self.graph.types[name]
        return kind.dtype == "float32" and 2 <= len(kind.shape) <= 4 and kind.size > 0

    def joins_channels(self, name: str, axis: int) -> bool:
        return self.can_be_image(name) and axis % len(self.graph.types[name].shape) == 1

    def is_image(self, name: str) -> bool:
        return name in self.images or name in self.picks

    def is_ready(self, name: str) -> bool:
        return self.is_image(name) or name in self.plains or name in self.interleaved

    def is_aligned(self, parts: Sequence[str]) -> bool:
        return all(self.graph.types[part].shape[1] % self.cpu.lanes == 0 for part in parts[:-1])

    def _house(self, parts: Sequence[str], whole: str) -> None:
        """Have the parts of a Concat written straight into it."""
        if self.is_aligned(parts):
            start = 0
            for part in parts:
                self._homes.setdefault(part, (whole, start))
                start += self.graph.types[part].shape[1]

    def temporary(self, count: int, size: Pair, channels: int) -> Image:
        pitch = self.cpu.round_up(channels)
        pixels = count * size[0] * size[1]
        pitch = unaliased(pitch) if pixels > 1 else pitch
        return Image(self.plan.allocate(4 * pixels * pitch), count, size, channels, pitch)

    def reserve(self, name: str) -> Image:
        """The memory that a value's image is to be written to."""
        count, size, channels = geometry(self.graph.types[name].shape)
        start = 0
        while name in self._homes:
            name, offset = self._homes[name]
            start += offset
        if name not in self._reserved:
            self._reserved[name] = self.temporary(count, size, self.graph.types[name].shape[1])
        return self._reserved[name].slice(start, channels)

    def create(self, name: str) -> Image:
        self.images[name] = self.reserve(name)
        return self.images[name]

    def vector(self, values: Array) -> Address:
        """A constant with one value for each channel."""
        padded = np.zeros(self.cpu.round_up(len(values)), np.float32)
        padded[: len(values)] = values
        return self.plan.constant(padded)

    def plain(self, name: str) -> Address:
        if name in self.plains:
            return self.plains[name]
        if name in self.graph.constants:
            address = self.plan.constant(self.graph.constants[name])
        elif name in self.interleaved:
            address = self.dense(self.interleaved[name])
        elif (image := self.image(name)).size == (1, 1):
            address = self.dense(image)
        else:
            address, area = (
                self.plan.allocate(self.graph.types[name].bytes),
                image.size[0] * image.size[1],
            )
            kernel = Transpose(image.count, area, image.channels, image.pitch, area)
            self.plan.call(kernel, image.address, address)
        self.plains[name] = address
        return address

    def image(self, name: str) -> Image:
        if name in self.images:
            return self.images[name]
        count, size, channels = geometry(self.graph.types[name].shape)
        if name in self.picks:
            self.images[name] = self.gather(self.picks[name], name)
        elif size == (1, 1):
            self.images[name] = self.spread(self.plain(name), count, size, channels)
        else:
            source, area = self.plain(name), size[0] * size[1]
            image = self.create(name)
            self.plan.call(
                Transpose(count, channels, area, area, image.pitch), source, image.address
            )
        return self.images[name]

    def channels(self, name: str) -> Channels:
        if name in self.picks and name not in self.images:
            return self.picks[name]
        image = self.image(name)
        return [(image, channel) for channel in range(image.channels)]

    def gather(self, channels: Channels, name: str | None = None) -> Image:
        image, start = channels[0]
        whole_vectors = start % self.cpu.lanes == 0
        if whole_vectors and channels == [(image, start + i) for i in range(len(channels))]:
            return image.slice(start, len(channels))
        result = (
            self.reserve(name) if name else self.temporary(image.count, image.size, len(channels))
        )
        sources = list(dict.fromkeys(source for source, _ in channels))
        numbers = {source: number for number, source in enumerate(sources)}
        kernel = Pick(
            image.pixels,
            tuple(source.pitch for source in sources),
            result.pitch,
            tuple((numbers[source], channel) for source, channel in channels),
        )
        self.plan.call(kernel, *(source.address for source in sources), result.address)
        return result

    def copy(self, source: Image, target: Image) -> None:
        kernel = Pointwise(
            source.pixels, self.cpu.vectors(source.channels), source.pitch, target.pitch, ()
        )
        self.plan.call(kernel, source.address, target.address)

    def dense(self, image: Image) -> Address:
        """An image with no gaps between its pixels."""
        if image.pitch == image.channels or image.pixels == 1:
            return image.address
        address = self.plan.allocate(4 * image.pixels * image.channels)
        kernel = Pad(image.count, image.size, image.channels, image.pitch, image.channels)
        self.plan.call(kernel, image.address, address)
        return address

    def spread(self, address: Address, count: int, size: Pair, channels: int) -> Image:
        """The reverse of `dense`."""
        if channels % self.cpu.lanes == 0:
            return Image(address, count, size, channels, channels)
        image = self.temporary(count, size, channels)
        self.plan.call(Pad(count, size, channels, channels, image.pitch), address, image.address)
        return image
