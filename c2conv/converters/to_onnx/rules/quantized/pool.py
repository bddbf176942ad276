"""Export rules for Int8MaxPool, Int8AveragePool and Int8RoIAlign."""

from __future__ import annotations

from itertools import product

import numpy as np

from c2conv.converters.to_onnx.builder import Builder
from c2conv.converters.to_onnx.registry import export_rule
from c2conv.converters.to_onnx.rules.nn.pool import pooled
from c2conv.converters.to_onnx.rules.quantized.quantize import (
    export_twin,
    grid_of,
    quantization,
    quantized,
    quantized_input,
    real,
    rounded,
)
from c2conv.converters.to_onnx.values import Value
from c2conv.errors import UnsupportedError
from c2conv.netdef.blobs import FLOAT32, INT64
from c2conv.netdef.net import Op
from c2conv.ops.core.int8_engines import float_twin, int8
from c2conv.ops.core.quantization import kept_output, output_of
from c2conv.ops.detection import roi
from c2conv.ops.quantized import pool


@int8(export_rule, *pool.MAX_POOLS)
def max_pool(g: Builder, op: Op, x: Value) -> Value:
    x = quantized_input(g, op, x)
    y = pooled(g, op, "MaxPool", real(g, x))
    return quantized(g, y, grid_of(x), kept_output(op, quantization(x)))


@int8(export_rule, *pool.AVERAGE_POOLS)
def average_pool(g: Builder, op: Op, x: Value) -> Value:
    output, unrounded = output_of(op), None
    if output.is_per_batch:
        (unrounded,) = export_twin(g, op.decoded(float_twin), real(g, x))
    y = pooled(g, op, "AveragePool", real(g, quantized_input(g, op, x)), pool.counts_pads(op))
    return rounded(g, y, output, unrounded)


class _Samples:
    """Where the RoIs are sampled along one axis of the feature map.

    Its tensors have the axes [RoI, row, column, sample down, sample across], with 1 for the
    other direction's. All RoIs get as many samples as the largest; the spare ones weigh nothing.
    """

    def __init__(self, g: Builder, tile: roi.Pooling, corners: Value, x: Value, axis: int) -> None:
        bins, other = (tile.height, tile.width)[axis - 1], 3 - axis
        start, end = (corners.take([at - axis], axis=1) for at in (2, 4))
        side = end - start
        step = (side if tile.aligned else side.maximum(1.0)) / float(bins)
        self.counts = (
            g.constant([[tile.samples]], FLOAT32) if tile.samples else g.emit("Ceil", step)
        )
        """Of shape [RoI, 1]."""
        padded = self.counts.join(np.ones((1, 1), FLOAT32), axis=0)
        samples = g.emit("Range", np.float32(0), padded.reduce("ReduceMax", 0, 1), 1.0)
        start, step, counts = (v.unsqueeze(2) for v in (start, step, self.counts))
        edges = start + np.arange(bins, dtype=FLOAT32)[:, None] * step
        offsets = (samples + 0.5) * step
        at = edges + offsets / counts.maximum(1.0)

        size = g.scalar(g.size(x, axis)).cast(FLOAT32)
        last = size - 1.0
        is_inside = (at >= -1.0) & (at <= size)
        mask = (is_inside & (samples < counts)).cast(FLOAT32)
        at = g.emit("Clip", at, 0.0, last)
        low = g.emit("Floor", at)
        high, share = (low + 1.0).minimum(last), at - low
        self.neighbours = [
            [v.unsqueeze(other, other + 2) for v in (pixel.cast(INT64), part * mask)]
            for pixel, part in ((low, 1.0 - share), (high, share))
        ]
        """The index and the share of the pixels before and after each sample."""


@int8(export_rule, "RoIAlign")
def roi_align(g: Builder, op: Op, x: Value, boxes: Value) -> Value:
    """Spell RoIAlign out, since Caffe2 rounds the bilinear weights to 255ths and ONNX does not.

    That rounding moves a result by up to two quantization steps.
    """
    if not isinstance(columns := boxes.shape[1], int):
        raise UnsupportedError("ONNX needs the number of the RoIs' columns")
    tile, steps = op.decoded(roi.pooling), quantization(x)
    corners = boxes[:, columns - 4 : columns] * tile.scale
    corners -= 0.5 if tile.aligned else 0
    down, across = (_Samples(g, tile, corners, x, axis) for axis in (1, 2))
    height, width = (g.scalar(g.size(x, axis)) for axis in (1, 2))
    first_rows = g.constant(0, INT64)
    if columns == 5:
        images = boxes.take([0], axis=1).cast(INT64)
        first_rows = (images * height).unsqueeze(2, 3, 4)

    pixels, terms = g.flatten(x, 3).cast(FLOAT32), []
    for (row, upper), (column, near) in product(down.neighbours, across.neighbours):
        index = (first_rows + row) * width + column
        weights = g.emit("Round", upper * near * 255.0)
        weighted = pixels.take(index) * weights.unsqueeze(5)
        terms.append(weighted.sum(3, 4))
    counts = (down.counts * across.counts).unsqueeze(2, 3)
    sums = sum(terms[1:], terms[0]) - counts * (255.0 * steps.zero_point)
    means = sums / counts.maximum(1.0)
    return rounded(g, means * (steps.scale / 255), output_of(op))
