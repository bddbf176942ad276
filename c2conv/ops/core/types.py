"""What is known of a value before the net runs."""

from __future__ import annotations

import math
from dataclasses import dataclass, field
from typing import Protocol

import numpy as np

from c2conv.errors import InvalidError
from c2conv.netdef.blobs import PER_BATCH, Array, Blob, DType, Quantization, Quantized, dtype_name
from c2conv.ops.core import dims
from c2conv.ops.core.dims import Dim, Shape


class Tensor(Protocol):
    """An array, a TensorType or an exported value, so that one check serves all three."""

    @property
    def dtype(self) -> DType: ...

    @property
    def shape(self) -> Shape: ...


@dataclass(frozen=True, slots=True)
class TensorType:
    """A dtype and a rank, with as many sizes as are known. `const` holds a constant's elements."""

    dtype: DType
    shape: Shape
    quantization: Quantization | None = None
    const: Array | None = field(default=None, compare=False, repr=False)

    @staticmethod
    def of(blob: Blob, *, constant: bool = False) -> TensorType | None:
        """Return the type of a blob, or None for an opaque object."""
        quantization = None
        if isinstance(blob, Quantized):
            blob, quantization = blob.values, blob.quantization
        if not isinstance(blob, np.ndarray):
            return None
        return TensorType(blob.dtype, blob.shape, quantization, blob if constant else None)

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> Dim:
        return dims.product(self.shape)

    @property
    def nbytes(self) -> int | None:
        return math.prod(self.shape) * self.dtype.itemsize if dims.is_static(self.shape) else None

    def like(self, shape: Shape | None = None, dtype: DType | None = None) -> TensorType:
        """Return an unquantized, non-constant type with this shape and dtype, or the given ones."""
        return TensorType(
            self.dtype if dtype is None else dtype, self.shape if shape is None else tuple(shape)
        )

    def holding(self, array: Array) -> Blob:
        """Wrap an array as a blob of this type, with its scale and zero point if it has them."""
        assert self.quantization != PER_BATCH, "only the kernel knows this tensor's scale"
        return Quantized(array, self.quantization) if self.quantization else array

    def __str__(self) -> str:
        return dtype_name(self.dtype) + dims.show(self.shape)


@dataclass(frozen=True)
class Demand:
    """The dtype and shape that an operator expects of an input. An unknown part is None.

    A size that may vary is a name (N, H, W) or None.
    """

    dtype: DType | None = None
    shape: Shape | None = None

    def over(self, other: Demand) -> Demand:
        """Merge two demands. This one wins, and `other` fills in what this one leaves unknown."""
        shape = other.shape if self.shape is None else self.shape
        if shape and other.shape and len(shape) == len(other.shape):
            shape = tuple(
                b if a is None or (isinstance(b, int) and not isinstance(a, int)) else a
                for a, b in zip(shape, other.shape)
            )
        return Demand(other.dtype if self.dtype is None else self.dtype, shape)


def check_dtype(tensor: Tensor, allowed: tuple[DType, ...], what: str = "its input") -> None:
    if tensor.dtype not in allowed:
        names = " or ".join(dtype_name(dtype) for dtype in allowed)
        raise InvalidError(f"{what} must be {names}, not {dtype_name(tensor.dtype)}")


def check_same_dtype(first: Tensor, *others: Tensor | None) -> None:
    for other in others:
        if other is not None and other.dtype != first.dtype:
            raise InvalidError(
                "its inputs must have one dtype, "
                f"not {dtype_name(first.dtype)} and {dtype_name(other.dtype)}"
            )


def check_rank(tensor: Tensor, least: int, most: int | None, what: str = "its input") -> None:
    rank = len(tensor.shape)
    if rank < least or (most is not None and rank > most):
        bound = least if least == most else f"{least} to {most}" if most else f"{least} or more"
        raise InvalidError(f"{what} must have rank {bound}, not {dims.show(tensor.shape)}")


def check_tensor(
    tensor: Tensor, dtypes: tuple[DType, ...], rank: int, what: str = "its input"
) -> None:
    check_dtype(tensor, dtypes, what)
    check_rank(tensor, rank, rank, what)
