"""Find which integers may be large, by walking forward from a graph's inputs."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from enum import IntEnum

import onnx_ir as ir


class Magnitude(IntEnum):
    """A bound on an integer tensor's elements."""

    SIZE = 0
    """A size, an index or a count. Arithmetic on these gives sizes again."""
    NARROW = 1
    """It fits in 32 bits, but arithmetic may carry it beyond."""
    WIDE = 2
    """It may be a timestamp or a hash."""


def _names(text: str) -> frozenset[str]:
    return frozenset(text.split())


_COUNTING = _names("ArgMax ArgMin NonMaxSuppression NonZero Shape Sign Size")
_WITH_INDEX_OUTPUTS = _names("MaxPool TopK Unique")
# The output holds elements of the first input, or something no larger.
_FROM_FIRST_INPUT = _names(
    """Abs Cast Compress Div Expand Flatten Gather GatherElements GatherND Identity Neg ReduceMax
    ReduceMin Relu Reshape Slice Split Squeeze Tile TopK Transpose Unique Unsqueeze"""
)
_FROM_ANY_INPUT = _names("Clip Concat Max Min Pad Range Where")
_ARITHMETIC = _names("Add CumSum Mul ReduceProd ReduceSum Sub")
_MOST_SIZES = 16  # a longer constant is a table, and not a shape
_LARGEST_SIZE = 1 << 16


class Magnitudes:
    """Maps a value to its Magnitude. An input of the nodes may be as large as its type allows."""

    def __init__(
        self, nodes: Iterable[ir.Node], is_size: Callable[[ir.Value], bool] = lambda value: False
    ) -> None:
        """`is_size` names further values that are known to be small."""
        self._is_size = is_size
        self._found: dict[ir.Value, Magnitude] = {}
        for node in nodes:
            for index, value in enumerate(node.outputs):
                if value.dtype is not None and value.dtype.is_integer():
                    self._found[value] = min(self._of_output(node, index), _of_type(value))

    def __call__(self, value: ir.Value | None) -> Magnitude:
        if value is None or self._is_size(value):
            return Magnitude.SIZE
        if value not in self._found:
            self._found[value] = min(_of_constant(value), _of_type(value))
        return self._found[value]

    def _of_output(self, node: ir.Node, index: int) -> Magnitude:
        op_type = node.op_type
        if op_type in _COUNTING or (op_type in _WITH_INDEX_OUTPUTS and index > 0):
            return Magnitude.SIZE
        if op_type == "Constant":
            return _of_constant(node.outputs[0])
        if op_type == "ConstantOfShape":
            return _of_tensor(node.attributes.get_tensor("value"))
        if op_type in _FROM_FIRST_INPUT:
            return self(node.inputs[0])
        if op_type == "Mod":
            return self(node.inputs[1])
        if op_type in _FROM_ANY_INPUT:
            return max(map(self, node.inputs))
        if op_type in _ARITHMETIC and max(map(self, node.inputs)) == Magnitude.SIZE:
            return Magnitude.SIZE
        return Magnitude.WIDE


def _of_type(value: ir.Value) -> Magnitude:
    dtype = value.dtype
    if dtype == ir.DataType.BOOL:
        return Magnitude.SIZE
    is_narrow = dtype is not None and dtype.is_integer() and dtype.bitwidth <= 32
    return Magnitude.NARROW if is_narrow and dtype != ir.DataType.UINT32 else Magnitude.WIDE


def _of_constant(value: ir.Value) -> Magnitude:
    """An initializer that is also an input may be replaced by any feed."""
    tensor = None if value.is_graph_input() else ir.convenience.get_const_tensor(value)
    return _of_tensor(tensor)


def _of_tensor(tensor: ir.TensorProtocol | None) -> Magnitude:
    if tensor is None or not tensor.dtype.is_integer():
        return Magnitude.WIDE
    array = tensor.numpy()
    largest = max(int(array.max(initial=0)), -int(array.min(initial=0)))
    if largest <= _LARGEST_SIZE and array.size <= _MOST_SIZES:
        return Magnitude.SIZE
    return Magnitude.NARROW if largest < 1 << 31 else Magnitude.WIDE
