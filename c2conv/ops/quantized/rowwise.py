"""Shape rules for tables quantized row by row, in which a code q stands for scale * q + bias."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from c2conv.errors import InvalidError
from c2conv.netdef.blobs import FLOAT16, FLOAT32, INDICES, UINT8, DType
from c2conv.netdef.net import Op
from c2conv.ops.core import dims
from c2conv.ops.core.dims import Dim
from c2conv.ops.core.registry import fixed_demands, shape_rule
from c2conv.ops.core.types import Demand, Tensor, TensorType, check_dtype, check_rank
from c2conv.ops.sparse.lengths import IDS, row_count, vector_size

BYTE_MATRIX = Demand(UINT8, (None, None))
SCALES = Demand(FLOAT32, (None, 2))
_SOURCES: dict[str, DType] = {"Float": FLOAT32, "Half": FLOAT16}


@dataclass(frozen=True)
class FusedRow:
    """A row of bytes: its codes, lowest bits first, and then its scale and its bias."""

    bits: int
    has_half_scales: bool = False
    """Whether a row of 8 bits has its scale and bias in float16, as narrower rows always do."""

    @property
    def per_byte(self) -> int:
        return 8 // self.bits

    @property
    def scale_dtype(self) -> DType:
        return FLOAT32 if self.bits == 8 and not self.has_half_scales else FLOAT16

    @property
    def tail(self) -> int:
        """The bytes of the scale and the bias."""
        return 2 * self.scale_dtype.itemsize

    def width(self, table: Tensor) -> Dim:
        """Return the number of values in each row of a table."""
        check_dtype(table, (UINT8,), "a quantized table")
        check_rank(table, 1, None, "a quantized table")
        if isinstance(size := table.shape[-1], int) and size <= self.tail:
            raise InvalidError(
                f"a row of {self.bits}-bit codes needs over {self.tail} bytes, not {size}"
            )
        return (size - self.tail) * self.per_byte if isinstance(size, int) else None

    def size(self, width: Dim) -> Dim:
        """Return the number of bytes in a row of `width` values."""
        return dims.total([dims.quotient(width, self.per_byte, "the row's size"), self.tail])


FUSED = {bits: FusedRow(bits) for bits in (8, 4, 2)}
_HALF_SCALES = FusedRow(8, has_half_scales=True)

QUANTIZERS: dict[str, tuple[FusedRow, DType]] = {
    "FloatToFused8BitRowwiseQuantized": (FUSED[8], FLOAT32),
    "HalfFloatToFused8BitRowwiseQuantized": (FUSED[8], FLOAT16),
    "FloatToFused8BitRowwiseQuantizedHalfScaleBias": (_HALF_SCALES, FLOAT32),
    "HalfFloatToFused8BitRowwiseQuantizedHalfScaleBias": (_HALF_SCALES, FLOAT16),
    **{
        f"{name}ToFused{bits}BitRowwiseQuantized": (FUSED[bits], dtype)
        for name, dtype in _SOURCES.items()
        for bits in (4, 2)
    },
}
FAKE_QUANTIZERS = {
    f"{name}ToFused{bits}BitFakeRowwiseQuantized": (FUSED[bits], dtype)
    for name, dtype in _SOURCES.items()
    for bits in (4, 2)
}
"""These round to 4 or 2 bits, and store the result as an 8-bit row."""
GREEDY = "GREEDY"
GREEDY_QUANTIZERS = [name for name in QUANTIZERS | FAKE_QUANTIZERS if "8Bit" not in name]
"""In the engine GREEDY, these clip each row's extremes where that lowers the row's error."""
DEQUANTIZERS: dict[str, tuple[FusedRow, DType]] = {
    "Fused8BitRowwiseQuantizedToFloat": (FUSED[8], FLOAT32),
    "Fused8BitRowwiseQuantizedToHalfFloat": (FUSED[8], FLOAT16),
    "Fused8BitRowwiseQuantizedHalfScaleBiasToFloat": (_HALF_SCALES, FLOAT32),
    # Despite its name, Caffe2 gives float32 here.
    "Fused8BitRowwiseQuantizedHalfScaleBiasToHalfFloat": (_HALF_SCALES, FLOAT32),
    **{
        f"Fused{bits}BitRowwiseQuantizedTo{name}": (FUSED[bits], dtype)
        for name, dtype in _SOURCES.items()
        for bits in (4, 2)
    },
}


@shape_rule(*QUANTIZERS, *FAKE_QUANTIZERS)
@shape_rule(*GREEDY_QUANTIZERS, engine=GREEDY)
def quantize(op: Op, x: Tensor) -> TensorType:
    is_fake = op.type in FAKE_QUANTIZERS
    row, dtype = (FAKE_QUANTIZERS if is_fake else QUANTIZERS)[op.type]
    check_dtype(x, (dtype,))
    check_rank(x, 2 if is_fake else 1, 2 if is_fake else None)
    return TensorType(UINT8, (*x.shape[:-1], (FUSED[8] if is_fake else row).size(x.shape[-1])))


@shape_rule(*DEQUANTIZERS, demands=fixed_demands(BYTE_MATRIX))
def dequantize(op: Op, table: Tensor) -> TensorType:
    row, dtype = DEQUANTIZERS[op.type]
    return TensorType(dtype, (*table.shape[:-1], row.width(table)))


@shape_rule(
    "GatherFused8BitRowwise", demands=fixed_demands(BYTE_MATRIX, IDS), weights=[0], data=[1]
)
def gather(op: Op, table: Tensor, indices: Tensor) -> TensorType:
    check_rank(table, 2, 2, "the table")
    count = vector_size(indices, INDICES, "the indices")
    return TensorType(FLOAT32, (count, FUSED[8].width(table)))


def check_scales(codes: Tensor, scales: Tensor) -> None:
    """Check a table that keeps its scales and biases in a separate matrix."""
    check_dtype(codes, (UINT8,), "a quantized table")
    check_dtype(scales, (FLOAT32,), "the scales and biases")
    dims.same_shape(scales.shape, (row_count(codes), 2), "the scales' shape and [rows,2]")


@shape_rule("FloatToRowwiseQuantized8Bits")
def quantize_unfused(op: Op, x: Tensor) -> list[TensorType]:
    check_dtype(x, (FLOAT32,))
    return [TensorType(UINT8, x.shape), TensorType(FLOAT32, (row_count(x), 2))]


@shape_rule("Rowwise8BitQuantizedToFloat", demands=fixed_demands(BYTE_MATRIX, SCALES))
def dequantize_unfused(op: Op, codes: Tensor, scales: Tensor) -> TensorType:
    check_scales(codes, scales)
    return TensorType(FLOAT32, codes.shape)


def byte_grid(op: Op) -> tuple[np.float32, np.float32]:
    """Return the number that the byte 0 stands for, and the step to the next byte."""
    low, high = np.float32(op.get_float("min", -3.0)), np.float32(op.get_float("max", 3.0))
    return low, (high - low) / np.float32(255)


@shape_rule("ByteWeightDequant", demands=fixed_demands(Demand(UINT8, (None,))))
def dequantize_bytes(op: Op, x: Tensor) -> TensorType:
    check_dtype(x, (UINT8,))
    shape, size = op.get_ints("shape"), dims.product(x.shape)
    if min(shape, default=0) < 0 or (isinstance(size, int) and size < math.prod(shape)):
        raise InvalidError(
            f"its input {dims.show(x.shape)} cannot fill the shape {dims.show(shape)}"
        )
    return TensorType(FLOAT32, shape)
