"""Kernels for Int8Conv, Int8FC and the operators that pack their weights."""

from __future__ import annotations

import math
from dataclasses import replace
from typing import Any

import numpy as np

from c2conv.netdef.blobs import (
    FLOAT32,
    INT32,
    UINT8,
    Array,
    Blob,
    Quantization,
    Quantized,
    stored,
)
from c2conv.netdef.net import Op
from c2conv.ops.core.int8_engines import float_type, has_fused_relu, int8, is_dnnlowp
from c2conv.ops.core.layout import is_nhwc
from c2conv.ops.core.quantization import output_of
from c2conv.ops.quantized import conv_fc
from c2conv.runtime.constants import is_constant
from c2conv.runtime.context import Context
from c2conv.runtime.kernels.core.int8 import (
    checked,
    finished,
    fitted_output,
    flat,
    quantized_input,
)
from c2conv.runtime.kernels.core.int8_filters import PackedFilters
from c2conv.runtime.registry import kernel


class _Snapshot:
    """A copy of a blob, by which we notice when weights change between runs."""

    def __init__(self, blob: Blob) -> None:
        self._quantization = getattr(blob, "quantization", None)
        self._values = blob if is_constant(blob) else np.array(stored(blob))
        self._seen = blob if is_constant(blob) else self

    def matches(self, blob: Blob) -> bool:
        if blob is self._seen:
            return True
        if getattr(blob, "quantization", None) != self._quantization:
            return False
        if not np.array_equal(stored(blob), self._values):
            return False
        # Of the quantized blobs, only a constant is the same object in the next run.
        if blob is None or isinstance(blob, Quantized) or is_constant(blob):
            self._seen = blob
        return True


class _MobileLayer:
    """A layer of the default engine, packed for inputs of one scale and zero point."""

    def __init__(self, op: Op, x: Quantized, w: Quantized, bias: Quantized) -> None:
        self._x, self._w, self._bias = x.quantization, _Snapshot(w), _Snapshot(bias)
        steps, output = conv_fc.Steps.of(w.quantization), output_of(op)
        self._y = output.quantization
        fraction, exponent = math.frexp(steps.of_sums(self._x) / np.float32(self._y.scale))
        self._rounding = round(fraction * 2**31), -exponent, self._y.zero_point, output.least
        self._filters = PackedFilters(
            op, w.values, steps.zero_points, bias.values, self._x.zero_point
        )

    def serves(self, x: Quantized, w: Blob, bias: Blob) -> bool:
        return x.quantization == self._x and self._w.matches(w) and self._bias.matches(bias)

    def run(self, ctx: Context, op: Op, shape: tuple[int, ...], x: Quantized, *_: Blob) -> Blob:
        y = ctx.output(shape, UINT8)
        self._filters.convolve(ctx, x.values, self._x.zero_point, y, self._rounding)
        return Quantized(y, self._y)


class _DnnlowpLayer:
    """A layer of DNNLOWP, packed for inputs of any scale, since that may change with each batch."""

    def __init__(self, op: Op, x: Blob, w: Blob, bias: Blob = None) -> None:
        self._w, self._bias = _Snapshot(w), _Snapshot(bias)
        self._is_channels_last = float_type(op) == "FC" or is_nhwc(op)
        self._has_relu = has_fused_relu(op)
        w = conv_fc.integer_weights(op, w)
        self._count = count = conv_fc.filter_count(op, w.values.shape)
        steps = conv_fc.Steps.of(w.quantization, count, w.values.dtype)
        self._scales = np.full(count, steps.scales)
        self._packed_bias = conv_fc.packed_bias(w.quantization)
        centred = w.values.reshape(count, -1) - steps.zero_points.astype(INT32).reshape(-1, 1)
        self._weight_sums = centred.sum(1, INT32)
        self._filters = [
            PackedFilters(op, *digits) for digits in _digits(w.values, steps.zero_points)
        ]
        self._last: tuple[Quantization, Array, Array] | None = None

    def serves(self, x: Blob, w: Blob, bias: Blob) -> bool:
        return self._w.matches(w) and self._bias.matches(bias)

    def _sums(self, ctx: Context, x: Quantized, shape: tuple[int, ...]) -> Array:
        """Sum the products of the raw input and the centred weights, as [pixel, filter].

        The loops multiply bytes, so 16-bit integers take a pass for each pair of their bytes.
        Sums wrap around at 32 bits, as they do in Caffe2.
        """
        values = x.values if self._is_channels_last else np.moveaxis(x.values, 1, -1)
        shape, total = (math.prod(shape) // self._count, self._count), None
        for i, (image, fill) in enumerate(_digits(values, x.quantization.zero_point)):
            for j, filters in enumerate(self._filters):
                sums = filters.convolve(ctx, image, fill, ctx.scratch(shape, INT32))
                total = sums if total is None else np.add(total, sums << 8 * (i + j), out=total)
        assert total is not None
        return total

    def _offsets_and_scales(self, x: Quantization, bias: Blob) -> tuple[Array, Array]:
        """Return what each filter adds to its sums, and their scale, for this kind of input."""
        if (last := self._last) is None or last[0] != x:
            scales, offsets = np.float32(x.scale) * self._scales, self._packed_bias
            if offsets is None:
                offsets = conv_fc.integer_bias(np.zeros(1) if bias is None else bias, scales)
            last = self._last = x, offsets - x.zero_point * self._weight_sums, scales
        return last[1:]

    def run(
        self, ctx: Context, op: Op, shape: tuple[int, ...], x: Blob, w: Blob, bias: Blob = None
    ) -> Blob:
        from c2conv.runtime.jit import dnnlowp as loops

        rounded, output = quantized_input(ctx, op, x), output_of(op)
        sums, given = self._sums(ctx, rounded, shape), rounded.quantization
        if output.is_dequantized:
            y = ctx.output(shape, FLOAT32)
            weights, steps = (self._weight_sums, self._scales), (given.scale, given.zero_point)
            rows = y.reshape(sums.shape)
            loops.dequantize_sums(sums, *weights, *steps, flat(bias), self._has_relu, rows)
            return y

        offsets, scales = self._offsets_and_scales(given, bias)
        if output.is_per_batch and conv_fc.takes_range_from_sums(op):
            levels = sums + offsets
            low, high = (float(scales[0] * np.float32(end)) for end in (levels.min(), levels.max()))
            output = replace(output, quantization=output.choice(low, high))
        else:
            output = fitted_output(ctx, op, x, w, *([] if bias is None else [bias]))
        wanted, y = output.quantization, ctx.output(shape, output.dtype)
        rows = y.reshape(sums.shape) if self._is_channels_last else ctx.scratch(sums.shape, y.dtype)
        factors = scales / np.float32(wanted.scale)
        loops.requantize(sums, offsets, factors, wanted.zero_point, output.top, rows)
        if not self._is_channels_last:
            np.moveaxis(y, 1, -1)[...] = rows.reshape(shape[0], *shape[2:], shape[1])
        return finished(ctx, output, y)


def _digits(values: Array, zero_points: Any) -> list[tuple[Array, Any]]:
    """Split integers and their zero points into bytes, the lowest first, as far as any has some."""
    if values.dtype == UINT8:
        return [(values, zero_points)]
    shifts = (0, 8) if max(values.max(), np.max(zero_points)) > 255 else (0,)
    return [((values >> by).astype(UINT8), zero_points >> by & 255) for by in shifts]


def _last_layer(op: Op) -> list[_MobileLayer | _DnnlowpLayer | None]:
    """Make the operator's slot for its packed weights, which later runs reuse."""
    return [None]


@int8(kernel, *conv_fc.PACKERS, aliases=True)
def pack(ctx: Context, op: Op, w: Blob, bias: Blob = None) -> Quantized:
    return conv_fc.packed(op, w, bias)


@int8(kernel, *conv_fc.PLAIN_CONVOLUTIONS, *conv_fc.FULLY_CONNECTED)
@int8(kernel, "ConvTranspose", beats_engines=True)  # onnxruntime computes it in floats
def layer(ctx: Context, op: Op, x: Blob, w: Blob, bias: Blob = None) -> Blob:
    result = checked(op, x, w) if bias is None else checked(op, x, w, bias)
    if 0 in result.shape:
        y, output = ctx.output(result.shape, result.dtype), output_of(op)
        quantization = output.choice(0, 0) if output.is_per_batch else output.quantization
        return y if output.is_dequantized else Quantized(y, quantization)
    last = op.decoded(_last_layer)
    prepared = last[0]
    if prepared is None or not prepared.serves(x, w, bias):
        prepared = last[0] = (_DnnlowpLayer if is_dnnlowp(op) else _MobileLayer)(op, x, w, bias)
    return prepared.run(ctx, op, result.shape, x, w, bias)  # type: ignore[arg-type]
