"""Kernels for tables quantized row by row, in which a code q stands for scale * q + bias."""

from __future__ import annotations

import numpy as np

from c2conv.errors import InvalidError
from c2conv.netdef.blobs import FLOAT16, FLOAT32, FLOAT64, UINT8, Array
from c2conv.netdef.net import Op
from c2conv.netdef.registry import engine_of
from c2conv.ops.quantized import rowwise
from c2conv.ops.quantized.rowwise import DEQUANTIZERS, FAKE_QUANTIZERS, FUSED, QUANTIZERS, FusedRow
from c2conv.runtime.context import Context
from c2conv.runtime.kernels.core.arrays import as_matrix, loop_input
from c2conv.runtime.kernels.sparse.sparse_lengths import sum_bags
from c2conv.runtime.registry import kernel
from c2conv.runtime.threads.budget import team

_BLOCK_ELEMENTS = 1 << 16  # temporaries stay in the cache, however large the table
_LEAST_GREEDY_WORK = 1024  # elements that are worth a thread


def _blocks(rows: int, width: int) -> list[slice]:
    step = max(_BLOCK_ELEMENTS // max(width, 1), 1)
    return [slice(start, start + step) for start in range(0, rows, step)]


def _encode(x: Array, bits: int, row: FusedRow, is_greedy: bool) -> tuple[Array, Array]:
    """Quantize a matrix. Return its codes, one in each byte, and each row's scale and bias."""
    x, top = x.astype(FLOAT32, copy=False), np.float32((1 << bits) - 1)
    low, high = x.min(axis=1, keepdims=True), x.max(axis=1, keepdims=True)
    if is_greedy:
        from c2conv.runtime.jit.greedy_ranges import narrow_ranges

        ends = np.stack([low[:, 0], high[:, 0]])
        narrow_ranges(loop_input(x), bits, ends, team(x.size // _LEAST_GREEDY_WORK))
        low, high = ends[..., None]
    if bits == 8 and not row.has_half_scales:
        scale, inverse = (high - low) / top, top / (high - low + np.float32(1e-8))
    else:
        low = low.astype(FLOAT16).astype(FLOAT32)
        scale = ((high - low) / top).astype(FLOAT16).astype(FLOAT32)
        scale[scale == 0] = 1
        inverse = 1 / scale
    return np.rint((x - low) * inverse).clip(0, top).astype(UINT8), np.hstack([scale, low])


def quantize_rows(
    x: Array, fused: Array, bits: int, row: FusedRow, is_greedy: bool = False
) -> None:
    """Round a matrix to `bits` bits, and fill `fused` with it, in the format `row`."""
    for block in _blocks(*x.shape):
        codes, scales = _encode(x[block], bits, row, is_greedy)
        packed = fused[block, : -row.tail]
        packed[...] = codes[:, :: row.per_byte]
        for i in range(1, row.per_byte):
            packed |= codes[:, i :: row.per_byte] << (i * row.bits)
        fused[block, -row.tail :] = scales.astype(row.scale_dtype).view(UINT8)


def dequantize_rows(fused: Array, y: Array, row: FusedRow) -> None:
    for block in _blocks(*y.shape):
        packed = fused[block, : -row.tail, None]
        codes = (packed >> np.arange(0, 8, row.bits, dtype=UINT8)) & ((1 << row.bits) - 1)
        scales = np.ascontiguousarray(fused[block, -row.tail :]).view(row.scale_dtype)
        scale, bias = np.hsplit(scales.astype(FLOAT64), 2)  # to round once, as Caffe2's FMA does
        y[block] = (codes.reshape(len(codes), -1) * scale + bias).astype(FLOAT32)


def _refuse_nan(x: Array) -> None:
    if np.isnan(x.min(initial=0)):
        raise InvalidError("its input holds NaN, for which there is no code")


def _last_axis_as_rows(x: Array) -> Array:
    return x.reshape(-1, x.shape[-1])


@kernel(*QUANTIZERS, *FAKE_QUANTIZERS)
@kernel(*rowwise.GREEDY_QUANTIZERS, engine=rowwise.GREEDY)
def quantize(ctx: Context, op: Op, x: Array) -> Array:
    fused = ctx.output(rowwise.quantize(op, x).shape, UINT8)
    _refuse_nan(x)
    row = (QUANTIZERS.get(op.type) or FAKE_QUANTIZERS[op.type])[0]
    stored_as = FUSED[8] if op.type in FAKE_QUANTIZERS else row
    is_greedy = engine_of(op) == rowwise.GREEDY
    quantize_rows(_last_axis_as_rows(x), _last_axis_as_rows(fused), row.bits, stored_as, is_greedy)
    return fused


@kernel(*DEQUANTIZERS)
def dequantize(ctx: Context, op: Op, fused: Array) -> Array:
    row, dtype = DEQUANTIZERS[op.type]
    y = ctx.output(rowwise.dequantize(op, fused).shape, dtype)
    dequantize_rows(_last_axis_as_rows(fused), _last_axis_as_rows(y), row)
    return y


@kernel("GatherFused8BitRowwise", beats_engines=True)
def gather(ctx: Context, op: Op, table: Array, indices: Array) -> Array:
    y = ctx.output(rowwise.gather(op, table, indices).shape, FLOAT32)
    return sum_bags(y, table, indices, np.ones(len(indices), np.int32), fused=FUSED[8])


@kernel("FloatToRowwiseQuantized8Bits")
def quantize_unfused(ctx: Context, op: Op, x: Array) -> list[Array]:
    rowwise.quantize_unfused(op, x)
    _refuse_nan(x)
    rows = as_matrix(x)
    low, high = rows.min(axis=1, keepdims=True), rows.max(axis=1, keepdims=True)
    scale = np.where(high - low < 1e-10, np.float32(1), (high - low) / np.float32(255))
    codes = np.floor(((rows - low) * (1 / scale)).astype(FLOAT64) + 0.5)  # ties go up
    return [codes.astype(UINT8).reshape(x.shape), np.hstack([scale, low])]


@kernel("Rowwise8BitQuantizedToFloat")
def dequantize_unfused(ctx: Context, op: Op, codes: Array, scales: Array) -> Array:
    y = ctx.output(rowwise.dequantize_unfused(op, codes, scales).shape, FLOAT32)
    rows = np.multiply(as_matrix(codes), scales[:, :1], out=as_matrix(y))
    rows += scales[:, 1:]
    return y


@kernel("ByteWeightDequant")
def dequantize_bytes(ctx: Context, op: Op, x: Array) -> Array:
    y = ctx.output(rowwise.dequantize_bytes(op, x).shape, FLOAT32)
    low, step = rowwise.byte_grid(op)
    np.multiply(x.ravel()[: y.size].reshape(y.shape), step, out=y)
    y += low
    return y
