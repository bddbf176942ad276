"""The loop that sums bags of rows."""

from __future__ import annotations

from collections.abc import Callable
from functools import cache

import numba
import numpy as np

from c2conv.netdef.blobs import Array, DType
from c2conv.runtime.compiled import jit
from c2conv.runtime.compiled.lanes import add_scaled, prefetch, read_float

_LANES = 16
_ROWS_AHEAD = 16
_CACHE_LINE = 64


@cache
def bag_summer(bits: int, index_dtype: DType, length_dtype: DType) -> Callable[..., bool]:
    """The loop for a table whose items have `bits` bits."""
    scale_bits, per_byte = 32 if bits >= 8 else 16, max(8 // bits, 1)

    def sum_bags(
        table: Array, scales: Array, indices: Array, lengths: Array, weights: Array, sums: Array
    ) -> bool:
        """Returns False, before any stray read, at a bad index or length.

        `table` and `scales` are matrices of bytes with as many rows. A row of `scales` ends in a
        scale and a bias, where the items are codes. `weights` is empty, or like `indices`.
        """
        rows, row_bytes = table.shape
        count, width = len(indices), sums.shape[1]
        whole, scale_at = width - width % _LANES, scales.shape[1] - scale_bits // 4
        start = 0
        for bag in range(len(lengths)):
            length = lengths[bag]
            if length < 0 or length > count - start:
                return False
            for column in range(width):
                sums[bag, column] = 0
            for item in range(start, start + length):
                row, coming = indices[item], indices[min(item + _ROWS_AHEAD, count - 1)]
                if row < 0 or row >= rows:
                    return False
                for byte in range(0, row_bytes, _CACHE_LINE):
                    prefetch(table, coming, byte)
                prefetch(table, coming, row_bytes - 1)
                scale, bias = weights[item] if len(weights) else np.float32(1), np.float32(0)
                if bits <= 8:
                    prefetch(scales, coming, scale_at)
                    bias = scale * read_float(scales, row, scale_at + scale_bits // 8, scale_bits)
                    scale *= read_float(scales, row, scale_at, scale_bits)
                for column in range(0, whole, _LANES):
                    add_scaled(sums, bag, table, row, column, scale, bias, bits, _LANES)
                for column in range(whole, width, per_byte):
                    add_scaled(sums, bag, table, row, column, scale, bias, bits, per_byte)
            start += length
        return start == count

    def given(dtype: DType | type, rank: int) -> object:
        return numba.types.Array(numba.from_dtype(np.dtype(dtype)), rank, "C", readonly=True)

    # One signature, or numba would compile again for each mix of read-only and writable arrays.
    matrix, vectors = (
        given(np.uint8, 2),
        [given(t, 1) for t in (index_dtype, length_dtype, np.float32)],
    )
    signature = (matrix, matrix, *vectors, numba.float32[:, ::1])
    return jit(sum_bags, signature_or_function=[signature])
