"""Kernels for Int8MaxPool, Int8AveragePool and Int8RoIAlign."""

from __future__ import annotations

import math

import numpy as np

from c2conv import limits
from c2conv.errors import InvalidError
from c2conv.netdef.blobs import FLOAT32, FLOAT64, UINT8, Array, Blob, Quantized
from c2conv.netdef.net import Op
from c2conv.ops.core.int8_engines import has_fused_relu, int8
from c2conv.ops.core.layout import is_nhwc, split_image
from c2conv.ops.core.quantization import output_of
from c2conv.ops.detection import roi
from c2conv.ops.nn.pool import pool_window
from c2conv.ops.quantized import pool
from c2conv.runtime.context import Context
from c2conv.runtime.kernels.core.int8 import (
    checked,
    fitted_output,
    quantized_input,
    rounded_away,
    saturated,
    steps_of,
)
from c2conv.runtime.kernels.nn.pool import covered, fold_windows
from c2conv.runtime.registry import kernel


@int8(kernel, *pool.MAX_POOLS)
def max_pool(ctx: Context, op: Op, x: Blob) -> Blob:
    result, x = checked(op, x), quantized_input(ctx, op, x)
    y = ctx.output(result.shape, result.dtype)
    fold_windows(ctx, op, x.values, np.maximum, 0, y)
    if has_fused_relu(op):
        np.maximum(y, x.quantization.zero_point, out=y)
    return Quantized(y, x.quantization)


@int8(kernel, *pool.AVERAGE_POOLS)
def average_pool(ctx: Context, op: Op, x: Blob) -> Blob:
    sums = ctx.scratch(checked(op, x).shape, FLOAT64)
    output, x = fitted_output(ctx, op, x), quantized_input(ctx, op, x)
    fold_windows(ctx, op, steps_of(ctx, x), np.add, 0, sums)
    spatial = split_image(x.values.shape, is_nhwc(op))[2]
    window = pool_window(op, len(spatial))
    given, wanted = np.float32(x.quantization.scale), np.float32(output.quantization.scale)
    counts = np.array(math.prod(window.kernel if window else spatial), FLOAT32)
    if pool.counts_pads(op):
        return rounded_away(ctx, output, sums * (given / (wanted * counts)))
    if window is not None:
        counts = covered(window, spatial).astype(FLOAT32)
        counts = counts[..., None] if is_nhwc(op) else counts
    steps = sums * (given / wanted / counts) + output.quantization.zero_point
    return saturated(ctx, output, np.rint(steps.astype(FLOAT32)))


@int8(kernel, "RoIAlign", beats_engines=True)
def roi_align(ctx: Context, op: Op, x: Quantized, boxes: Array) -> Blob:
    from c2conv.runtime.jit.quantized import align_rois

    result, tile = checked(op, x, boxes), op.decoded(roi.pooling)
    y = ctx.filled(result.shape, UINT8)
    if not y.size:
        return result.holding(y)
    images = boxes[:, 0] if boxes.shape[1] == 5 else np.zeros(len(boxes))
    corners = boxes[:, -4:] * tile.scale - np.float32(0.5 if tile.aligned else 0)
    if not (x.values.size and ((images >= 0) & (images < len(x.values))).all()):
        raise InvalidError(f"an RoI's image is not among the {len(x.values)} of the feature map")
    sides = corners[:, 2:] - corners[:, :2]
    if not np.isfinite(sides).all() or (tile.aligned and (sides < 0).any()):
        raise InvalidError("an RoI is not finite, or has a negative size")
    sides = sides if tile.aligned else np.maximum(sides, 1)
    bins = np.array([tile.width, tile.height], FLOAT32)
    grids = np.full(sides.shape, float(tile.samples)) if tile.samples else np.ceil(sides / bins)
    samples = np.maximum(grids * bins, 1).prod(1, FLOAT64).max()
    limits.FILL_BYTES.check(int(samples) * FLOAT32.itemsize, "the samples of an RoI ask for")
    wanted = output_of(op).quantization
    align_rois(
        x.values,
        images.astype(np.int64),
        corners[:, :2],
        sides / bins,
        grids.astype(np.int64),
        x.quantization.scale / (wanted.scale * 255),
        (x.quantization.zero_point, wanted.zero_point),
        y,
    )
    return result.holding(y)
