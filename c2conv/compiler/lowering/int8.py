"""Chooses the kernel and the schedule of each int8 node, and packs its weights."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import onnx_ir as ir

from c2conv.compiler.kernels.base import Pair, ceil_div, task_count
from c2conv.compiler.kernels.int8_layers import (
    MAX_BLOCK_PIXELS,
    Int8Depthwise,
    Int8Product,
    Sweep,
    Unrolling,
)
from c2conv.compiler.kernels.int8_pointwise import Int8Elementwise, Int8Pool
from c2conv.compiler.kernels.integers import Requantization
from c2conv.compiler.lowering.plan import Address
from c2conv.compiler.lowering.values import Values
from c2conv.compiler.queries import array_of, attributes_of, inputs_of, shape_of, type_of
from c2conv.compiler.sizes import Extent, least, sample_of
from c2conv.compiler.windows import Windows
from c2conv.netdef.blobs import Array

_BLOCK_BYTES = 32 << 10  # the rows that one task multiplies by each of its panels
_MAX_DEPTHWISE_TAPS = 9  # along a row; the code is unrolled over them
_OVERREAD_FLOATS = 32  # kernels read whole vectors, past the end of the last pixel


class _Vectors(NamedTuple):
    """What a layer has one of for each filter."""

    zero_points: Array
    bias: Array
    factors: Array


def lower_int8(node: ir.Node, values: Values, threads: int) -> None:
    lowering = _Lowering(node, values, threads)
    if "Conv" in node.op_type:
        lowering.layer()
    elif "Pool" in node.op_type:
        lowering.pool()
    else:
        lowering.elementwise()


class _Lowering:
    """Lowers one node. Its tensors are plain values, since their shapes are NHWC already."""

    def __init__(self, node: ir.Node, values: Values, threads: int) -> None:
        self._node, self._cpu, self._plan, self._threads = node, values.cpu, values.plan, threads
        self._values, self._attributes = values, attributes_of(node)
        (x, *_), (y,) = inputs_of(node), node.outputs
        self._shape, self._result_shape = shape_of(x), shape_of(y)
        self._source = values.plain(x)
        self._result = values.plains[y] = self._plan.allocate(type_of(y).bytes)
        self._plan.allow_reading(0, _OVERREAD_FLOATS)

    def _parameters(self, *others: int | float) -> Address:
        numbers = self._attributes["zero_point"], self._attributes.get("least", 0), *others
        words = np.zeros(8, np.int32)
        for index, number in enumerate(numbers):
            words.view(np.float32 if isinstance(number, float) else np.int32)[index] = number
        return self._plan.constant(words)

    def elementwise(self) -> None:
        operation, attributes = self._node.op_type.removeprefix("Int8"), self._attributes
        if operation == "Add":
            *factors, shift = attributes["factors"]
            parameters = self._parameters(*factors, min(shift, 32))
        else:
            parameters = self._parameters(attributes["scale"])
        size = self._open(math.prod(self._shape))
        kernel = Int8Elementwise(operation, bool(attributes.get("dnnlowp")), size)
        sources = map(self._values.plain, inputs_of(self._node))
        self._plan.add_call(kernel, *sources, parameters, self._result)

    def _open(self, extent: Extent) -> Extent:
        """Pass even a known count as an argument, so that more layers share their code."""
        return self._plan.at_run_time(extent) if isinstance(extent, int) else extent

    def _sweep(self, taps: Pair) -> Sweep:
        windows = Windows.of(self._attributes, taps)
        size, steps = (tuple(shape[1:-1]) or (1, 1) for shape in (self._shape, self._result_shape))
        strides, dilations, heads = ((pair[0], pair[1]) for pair in windows[1:])
        return Sweep(size, steps, taps, strides, dilations, heads)

    def pool(self) -> None:
        attributes, (count, height, width, channels) = self._attributes, self._shape
        sweep = self._sweep(attributes.get("kernel_shape", (height, width)))
        kernel = Int8Pool(
            self._node.op_type == "Int8MaxPool",
            bool(attributes["dnnlowp"]),
            count,
            sweep,
            self._open(channels),
            self._cpu.lanes if channels >= self._cpu.lanes else int(channels),
            task_count(count * math.prod(sweep.steps), channels * math.prod(sweep.taps) // 4),
        )
        parameters = self._parameters(attributes["input_zero_point"], *attributes["scales"])
        self._plan.add_call(kernel, self._source, parameters, self._result)

    def layer(self) -> None:
        attributes, groups = self._attributes, self._attributes.get("group", 1)
        weights, zero_points, bias, factors = map(array_of, inputs_of(self._node)[1:])
        centred = weights.astype(np.int16) - zero_points.reshape(-1, 1, 1, 1)
        self._rounding, parameters, factors = Requantization.plan(
            self._cpu, factors, *(attributes[name] for name in ("zero_point", "least", "dnnlowp"))
        )
        self._rounding_parameters = self._plan.constant(parameters)
        channels = weights.shape[-1] * groups
        blank = np.full(channels + 4 * _OVERREAD_FLOATS, attributes["input_zero_point"], np.uint8)
        self._blank = self._plan.constant(blank)

        sweep, vectors = self._sweep(weights.shape[1:3]), _Vectors(zero_points, bias, factors)
        if self._node.op_type == "Int8ConvTranspose":
            self._transposed(sweep, centred, vectors)
        elif groups == channels == len(weights) > 1 and sweep.taps[1] <= _MAX_DEPTHWISE_TAPS:
            self._depthwise(sweep, centred, vectors)
        else:
            distances = math.prod(sweep.steps), sweep.steps[1], 1
            self._product(sweep, centred, vectors, 0, distances)

    def _bias_for_raw_bytes(self, bias: Array, centred: Array) -> Array:
        total = centred.reshape(len(bias), -1).sum(1, np.int64)
        return (bias - self._attributes["input_zero_point"] * total).astype(np.int32)

    def _depthwise(self, sweep: Sweep, centred: Array, vectors: _Vectors) -> None:
        _, bias, factors = vectors
        channels, lanes, count = len(bias), self._cpu.lanes, self._shape[0]
        bias = self._bias_for_raw_bytes(bias, centred)
        table = np.column_stack([bias, factors, centred.reshape(channels, -1)])
        packed = table[_panels(channels, lanes)].swapaxes(1, 2)
        run = _best_tile(sample_of(sweep.steps[1]), range(3, 8), overhead=2)
        lines = count * sweep.steps[0]
        kernel = Int8Depthwise(
            count,
            sweep,
            self._open(channels),
            min(channels, lanes),
            run,
            self._rounding,
            task_count(lines, sweep.steps[1] * channels),
        )
        arguments = self._blank, self._plan.constant(packed), self._rounding_parameters
        self._plan.add_call(kernel, self._source, *arguments, self._result)

    def _transposed(self, sweep: Sweep, centred: Array, vectors: _Vectors) -> None:
        """Run a plain convolution for each place that a result can have within a stride."""
        (down, across), (height, width) = sweep.strides, sweep.steps
        # Zeros give all these convolutions the same number of taps.
        spare = [(0, -size % stride) for size, stride in zip(sweep.taps, sweep.strides)]
        centred = np.pad(centred, [(0, 0), *spare, (0, 0)])
        for phases in itertools.product(range(down), range(across)):
            part = centred[:, phases[0] :: down, phases[1] :: across][:, ::-1, ::-1]
            firsts, steps, heads = [], [], []
            for axis, (phase, stride) in enumerate(zip(phases, sweep.strides)):
                firsts.append((phase - sweep.heads[axis]) % stride)
                steps.append(ceil_div(sweep.steps[axis] - firsts[-1], stride))
                head = part.shape[1 + axis] - 1 - (firsts[-1] + sweep.heads[axis]) // stride
                heads.append(self._open(head))
            if all(count > 0 for count in steps):
                own = Sweep(sweep.size, tuple(steps), part.shape[1:3], (1, 1), (1, 1), tuple(heads))
                first = self._open(firsts[0] * width + firsts[1])
                self._product(own, part, vectors, first, (height * width, down * width, across))

    def _product(
        self,
        sweep: Sweep,
        centred: Array,
        vectors: _Vectors,
        first: Extent,
        distances: tuple[Extent, Extent, Extent],
    ) -> None:
        cpu, groups = self._cpu, self._attributes.get("group", 1)
        zero_points, bias, factors = vectors
        filters, channels = len(bias) // groups, centred.shape[-1]
        pixels = self._shape[0] * math.prod(sweep.steps)
        zero_points = zero_points.reshape(groups, filters)
        quads = bool(cpu.dot_products)
        per_filter = quads and bool((zero_points != zero_points[:, :1]).any())
        rows, columns = self._tile(sample_of(pixels), filters)
        chosen = np.add.outer(np.arange(groups) * filters, _panels(filters, columns * cpu.lanes))

        # x86 multiplies unsigned inputs by signed weights, and ARM by unsigned ones.
        shifts = zero_points.astype(np.int32) - 128 * (cpu.architecture == "x86_64")
        matrix = centred.reshape(len(bias), -1)
        if quads:
            matrix = (matrix + shifts.reshape(-1, 1)).astype(np.uint8)
        words = _as_words(matrix, 4)
        shared = np.ones((groups, 1)) if per_filter else shifts[:, :1]
        table = [self._bias_for_raw_bytes(bias, centred), factors] + [shifts.ravel()] * per_filter
        constants = (
            words[chosen].swapaxes(-1, -2),
            _as_words(shared.astype(np.uint8).repeat(matrix.shape[1], 1), 4 * cpu.lanes),
            np.stack([vector[chosen] for vector in table], -2),
        )

        # Pixels that are not rows of bytes already are first copied into such rows.
        row_bytes = 4 * words.shape[1]
        most_tiles = max(1, min(_BLOCK_BYTES // row_bytes, MAX_BLOCK_PIXELS) // rows)
        is_pointwise = self._node.op_type == "Int8Conv" and sweep.taps == sweep.strides == (1, 1)
        unrolling = None
        if not (
            quads and groups == 1 and is_pointwise and not any(self._attributes.get("pads", ()))
        ):
            widest = 4 * cpu.lanes // matrix.itemsize
            chunk = next(size for size in (4, 16, widest) if size >= min(channels, widest))
            capacity = max(_BLOCK_BYTES, rows * row_bytes) // matrix.itemsize + 2 * widest
            depth = channels if channels <= 4 else self._open(channels)
            unrolling = Unrolling(
                sweep, depth, chunk, channels <= chunk, capacity, first, distances
            )

        tiles = ceil_div(pixels, rows)
        blocks, splits = ceil_div(tiles, most_tiles), 1
        if 4 * sample_of(pixels) < filters:  # each thread then reads only its part of the weights
            splits = min(self._threads, chosen.shape[1])
        else:
            blocks = least(tiles, ceil_div(blocks, self._threads) * self._threads)
        kernel = Int8Product(
            self._open(pixels),
            self._open(blocks),
            self._open(splits),
            groups if groups == 1 else self._open(groups),
            self._open(channels * groups),
            self._open(words.shape[1]),
            self._open(filters),
            rows,
            columns,
            min(filters, columns * cpu.lanes),
            quads,
            per_filter,
            self._rounding,
            unrolling,
        )
        arguments = self._blank, *map(self._plan.constant, constants), self._rounding_parameters
        self._plan.add_call(kernel, self._source, *arguments, self._result)

    def _tile(self, pixels: int, filters: int) -> tuple[int, int]:
        """Return the rows and the columns of the tile whose sums are kept in registers."""
        is_roomy = self._cpu.registers > 16
        vectors = self._cpu.vectors(filters)
        columns = _best_tile(vectors, range(1, 5 if is_roomy else 3), overhead=0.3)
        # Each column also takes a register for its weights, and each row one for its address.
        most_rows = (7 if columns < 4 else 6) if is_roomy else 5
        return 1 if pixels == 1 else most_rows, columns


def _best_tile(total: int, sizes: Sequence[int], overhead: float) -> int:
    """Choose the size that covers `total` at the least cost, where each tile has an overhead."""
    return min(sizes, key=lambda size: ceil_div(total, size) * (size + overhead))


def _panels(channels: int, width: int) -> Array:
    """Return the channel in each lane of each panel. The last panel may overlap the one before."""
    firsts = np.arange(0, channels, width).clip(0, max(channels - width, 0))
    return np.add.outer(firsts, np.arange(width)).clip(0, channels - 1)


def _as_words(matrix: Array, multiple: int) -> Array:
    """Pad each row with zeros to a multiple of this many bytes, and view it as int32."""
    data = np.ascontiguousarray(matrix).view(np.uint8)
    return np.pad(data, [(0, 0), (0, -data.shape[1] % multiple)]).view(np.int32)
