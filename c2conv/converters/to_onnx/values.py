"""The symbolic tensors that export rules compute with. Each operation on one emits ONNX nodes."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cache
from types import EllipsisType
from typing import Any, Protocol, TypeAlias

import numpy as np
import onnx_ir as ir
from numpy.typing import ArrayLike

from c2conv.errors import UnsupportedError
from c2conv.expressions import Expression
from c2conv.netdef.blobs import STRING, Array, DType, Quantization
from c2conv.ops.core.dims import Shape
from c2conv.ops.core.types import TensorType

TO_THE_END = 2**63 - 1
"""The bound with which ONNX's Slice runs to the end of an axis."""

Operand: TypeAlias = "Value | Array | np.generic | float | list[int] | tuple[int, ...] | None"
"""A node's input. A number takes the dtype that its position needs, and a list is int64."""

_Slice: TypeAlias = "slice[int | None, int | None, None]"


class NodeSink(Protocol):
    """The part of the builder that a value needs, to emit its nodes."""

    opset: int

    def constant(self, data: ArrayLike, dtype: DType | None = None, name: str = "") -> Value: ...

    def emit(self, op_type: str, *inputs: Operand, **attributes: Any) -> Value: ...

    def emit_many(
        self, op_type: str, count: int, *inputs: Operand, **attributes: Any
    ) -> list[Value]: ...


@dataclass(frozen=True, slots=True, eq=False)
class Value(Expression[Operand]):
    """An ONNX value. Blobs and constants have a `type`; a rule's own results have only a dtype."""

    g: NodeSink
    onnx: ir.Value
    dtype: DType
    type: TensorType | None = None
    transposes: tuple[Value, tuple[int, ...]] | None = None
    """The value and the permutation that this one comes from, if it is a change of layout."""
    batch_scale: tuple[Value, Value] | None = None
    """The scale and the zero point of a quantized value, if they are chosen for each batch."""

    __iter__ = None  # or Python would try to iterate through `__getitem__`

    @property
    def shape(self) -> Shape:
        if self.type is None:
            raise UnsupportedError("the rank of its input is not known before the net runs")
        return self.type.shape

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def const(self) -> Array | None:
        return self.type.const if self.type else None

    @property
    def quantization(self) -> Quantization | None:
        return self.type.quantization if self.type else None

    def require_const(self, what: str) -> Array:
        if self.const is None:
            raise UnsupportedError(f"ONNX needs {what} to be constant")
        return self.const

    def shaped(self, shape: Shape) -> Value:
        """Return the same value with a shape, which the rule knows and nothing checks."""
        return replace(self, type=TensorType(self.dtype, tuple(shape), None, self.const))

    def apply(self, op_type: str, *others: Operand, **attributes: Any) -> Value:
        """Emit a node whose first input is this value. `x + 0` and `x * 1` need no node."""
        is_number = len(others) == 1 and isinstance(others[0], int | float)
        if is_number and others[0] == _NEUTRAL_OPERANDS.get(op_type):
            return self
        return self.g.emit(op_type, self, *others, **attributes)

    def like(self, other: Operand) -> Value:
        if isinstance(other, Value):
            return other
        return self.g.constant(np.asarray(other, self.dtype))

    def where(self, if_true: Operand, if_false: Operand) -> Value:
        """Choose each element by this condition."""
        return self.apply("Where", if_true, if_false)

    def clamp(self, least: Operand, most: Operand) -> Value:
        """Limit the elements to a range. `least` wins where the bounds cross."""
        return self.minimum(most).maximum(least)

    def cast(self, dtype: DType) -> Value:
        if self.dtype == dtype:
            return self
        if self.const is not None and np.can_cast(self.dtype, dtype, "same_kind"):
            return self.g.constant(self.const.astype(dtype))
        result = self.apply("Cast", to=onnx_dtype(dtype))
        return result.shaped(self.shape) if self.type else result

    def __getitem__(self, key: _Slice | tuple[_Slice | EllipsisType, ...]) -> Value:
        """Slice the last axis that the key names: `x[1:]`, `x[:, :-1]` or `x[..., 2:4]`."""
        *leading, cut = key if isinstance(key, tuple) else [key]
        if not isinstance(cut, slice) or cut.step or any(k not in _WHOLE for k in leading):
            raise TypeError("a value is sliced along one axis, with no step; `take` gathers")
        stop = TO_THE_END if cut.stop is None else cut.stop
        axis = next((i - len(leading) for i, k in enumerate(leading) if k is ...), len(leading))
        return self.apply("Slice", [cut.start or 0], [stop], [axis])

    def take(self, indices: Operand, axis: int = 0) -> Value:
        return self.apply("Gather", indices, axis=axis or None)

    def unsqueeze(self, *axes: int) -> Value:
        if axes and self.const is not None:
            name = f"{self.onnx.name}/reshaped"
            return self.g.constant(np.expand_dims(self.const, axes), name=name)
        return self.apply("Unsqueeze", list(axes)) if axes else self

    def squeeze(self, *axes: int) -> Value:
        return self.apply("Squeeze", list(axes)) if axes else self

    def join(self, *others: Operand, axis: int = -1) -> Value:
        """Concatenate, along the last axis by default."""
        return self.apply("Concat", *others, axis=axis) if others else self

    def reduce(self, op_type: str, *axes: int, keepdims: bool = False) -> Value:
        """Reduce the given axes. With no axes, the value stays as it is."""
        if not axes:
            return self
        if op_type == "ReduceSum" or self.g.opset >= 18:
            return self.apply(op_type, list(axes), keepdims=int(keepdims))
        return self.apply(op_type, axes=list(axes), keepdims=int(keepdims))

    def sum(self, *axes: int, keepdims: bool = False) -> Value:
        return self.reduce("ReduceSum", *axes, keepdims=keepdims)

    def axis_size(self, axis: int) -> Value:
        """Measure an axis at run time. The size is an int64 vector of one element."""
        return self.apply("Shape").take([axis])

    def count_up(self) -> Value:
        """Return the vector 0, 1, ..., n - 1, where this value is the int64 vector [n]."""
        return self.g.emit("Range", np.int64(0), self.squeeze(0), 1).shaped((None,))

    def true_positions(self) -> Value:
        """Return the indices at which a vector is true."""
        return self.apply("NonZero").squeeze(0).shaped((None,))

    def top_k(self, k: Operand, largest: bool = True) -> list[Value]:
        """Return the k best values along the last axis, sorted, and their indices.

        Ties go to the lower index.
        """
        if self.type and self.onnx.shape is None:
            self.onnx.shape = ir.Shape(self.shape)  # tells the passes whether there may be no rows
        return self.g.emit_many("TopK", 2, self, k, largest=int(largest))

    def top_up_to(self, limit: int) -> list[Value]:
        """Like `top_k`, for an axis that may be shorter than `limit`. A limit of 0 takes all."""
        size = self.axis_size(-1)
        return self.top_k(size.minimum(limit) if limit else size)

    def sorted(self) -> list[Value]:
        """Return a vector's values in ascending order, and their indices."""
        return self.shaped((None,)).top_k(self.axis_size(0), largest=False)


_NEUTRAL_OPERANDS = {"Add": 0, "Sub": 0, "Mul": 1, "Div": 1}
_WHOLE = (slice(None), ...)


@dataclass(frozen=True)
class Size:
    """The product of some of a value's sizes, which is known only at run time."""

    of: Value
    start: int
    stop: int


Extent: TypeAlias = int | Size | Value
"""A size in a shape that a rule builds. A Value is an int64 vector."""


@cache
def onnx_dtype(dtype: DType) -> ir.DataType:
    return ir.DataType.STRING if dtype == STRING else ir.DataType.from_numpy(dtype)


def numpy_dtype(dtype: ir.DataType) -> DType:
    return STRING if dtype == ir.DataType.STRING else dtype.numpy()


def onnx_tensor(array: Array) -> ir.TensorProtocol:
    """Wrap an array as an ONNX tensor that shares its memory."""
    if array.dtype != STRING:
        return ir.Tensor(array)
    items = array.ravel().tolist()
    try:
        for item in items:
            item.decode()
    except UnicodeDecodeError:
        raise UnsupportedError("ONNX strings are UTF-8, and a constant here is not") from None
    return ir.StringTensor(items, shape=ir.Shape(array.shape))
