"""Shape rules for Histogram, SelfBinningHistogram and Quantile."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from c2conv import limits
from c2conv.errors import InvalidError
from c2conv.netdef.blobs import FLOAT32, FLOAT64, INT64, Array, DType
from c2conv.netdef.net import Op
from c2conv.ops.core.registry import shape_rule
from c2conv.ops.core.types import Tensor, TensorType, check_dtype, check_same_dtype

HEADROOM = 1.0001
"""SelfBinningHistogram stretches its range by this, so that the last edge is above all."""


def bin_edges(op: Op) -> Array:
    edges = op.get_float_array("bin_edges")
    if len(edges) < 2 or not (edges[1:] > edges[:-1]).all():
        raise InvalidError("argument 'bin_edges' must hold two or more numbers that increase")
    return edges


@dataclass(frozen=True)
class Binning:
    bins: int
    of_magnitudes: bool
    least_logarithmic_edge: float | None
    """None where the bins are equally wide."""

    def fractions(self, dtype: DType) -> Array:
        """Return each edge's position in the range, from 0 to 1."""
        return np.arange(self.bins + 1, dtype=dtype) / self.bins


def binning(op: Op) -> Binning:
    bins, spacing = op.get_int("num_bins", 0), op.get_str("bin_spacing", "linear")
    least = float(np.float32(op.get_float("logspace_start", 1e-24)))
    if bins < 1 or not least > 0:
        raise InvalidError("the arguments 'num_bins' and 'logspace_start' must be positive")
    if spacing not in ("linear", "logarithmic"):
        raise InvalidError(f"argument 'bin_spacing' must be linear or logarithmic, not {spacing!r}")
    limits.FILL_BYTES.check(bins * INT64.itemsize, "a histogram asks for")
    return Binning(bins, op.get_bool("abs"), None if spacing == "linear" else least)


@shape_rule("Histogram")
def histogram(op: Op, first: Tensor, *others: Tensor) -> TensorType:
    check_dtype(first, (FLOAT32, FLOAT64))
    check_same_dtype(first, *others)
    return TensorType(INT64, (len(bin_edges(op)) - 1,))


@shape_rule("SelfBinningHistogram")
def self_binning_histogram(op: Op, first: Tensor, *others: Tensor) -> tuple[TensorType, TensorType]:
    check_dtype(first, (FLOAT32, FLOAT64))
    check_same_dtype(first, *others)
    shape = (binning(op).bins + 1,)
    return TensorType(first.dtype, shape), TensorType(INT64, shape)


@shape_rule("Quantile")
def quantile(op: Op, first: Tensor, *others: Tensor) -> TensorType:
    check_dtype(first, (FLOAT32, FLOAT64))
    check_same_dtype(first, *others)
    if not (0 <= op.get_float("quantile") <= 1 and op.get_float("tol", 1e-3) > 0):
        raise InvalidError("argument 'quantile' must be 0 to 1, and 'tol' must be positive")
    if all(0 in tensor.shape for tensor in (first, *others)):
        raise InvalidError("its inputs are all empty")
    return TensorType(first.dtype, (1,))
