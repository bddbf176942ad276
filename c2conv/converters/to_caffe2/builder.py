"""The `g` that import rules receive, which builds the net."""

from __future__ import annotations

import itertools
from collections import ChainMap
from collections.abc import Hashable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import numpy as np

from c2conv import limits
from c2conv.budget import Budget, is_view, product_work
from c2conv.converters.inference import Dim, Shape, TensorType
from c2conv.converters.to_caffe2 import inference
from c2conv.converters.to_caffe2.nodes import Node
from c2conv.converters.to_caffe2.registry import Rule, find_rule
from c2conv.converters.to_caffe2.stock import FIRST_INPUT_TYPES, WIDER
from c2conv.converters.to_caffe2.values import Block, Operand, Slot, Step, Value, product
from c2conv.errors import UnsupportedError
from c2conv.netdef.blobs import DATA_TYPES, INT64, Array, DType, dtype_name

_MOST_FOLDED_GROWTH = 1 << 18
"""A node that makes more elements than this, beyond those it reads, runs in the net instead."""


class Builder:
    """A rule adds a Caffe2 operator with `g.emit(...)`, and an ONNX node with `g(...)`.

    The second goes through that node's own rule. On the way, the builder infers its types, folds
    it if its inputs are constant, and reuses the results of an equal node before it.
    """

    def __init__(self) -> None:
        self.block = Block()
        self._results: ChainMap[Hashable, list[Value]] = ChainMap()
        self._sized: ChainMap[str, Value] = ChainMap()
        """For each symbol, a blob that has an axis of that size."""
        self._small_constants: dict[Hashable, Value] = {}
        self._symbols = itertools.count()
        self._nodes = 0
        self._budget = Budget()

    def with_symbols(self, shape: Sequence[Dim]) -> Shape:
        """Give each unknown size a new symbol."""
        return tuple(f"d{next(self._symbols)}" if dim is None else dim for dim in shape)

    def variable(self, dtype: DType | None, shape: Sequence[Dim] | None, name: str = "") -> Value:
        """Make a blob that something outside the current block writes."""
        return self._noting_sizes(Value(self, Slot(name), dtype).shaped(shape))

    def _noting_sizes(self, value: Value) -> Value:
        for dim in value.known_shape or ():
            if isinstance(dim, str):
                self._sized.setdefault(dim, value)
        return value

    def size_of(self, dim: Dim) -> Value | None:
        """Return a size as a scalar, if it is fixed or some blob in scope has an axis of it."""
        if isinstance(dim, int):
            return self.value(dim)
        source = self._sized.get(dim) if dim else None
        return source and source.dim(source.shape.index(dim))

    def weight(self, array: Array) -> Value:
        """Make a constant that the model stores. Weights raise the limit on folded constants."""
        self._budget.add_stored(array.nbytes)
        return Value(self, Slot(constant=array), array.dtype, array.shape)

    def constant(self, array: Array) -> Value:
        value = Value(self, Slot(constant=array), array.dtype, array.shape)
        if array.size > 16 or array.dtype.kind == "O":
            return value
        return self._small_constants.setdefault((array.dtype, array.shape, array.tobytes()), value)

    def value(self, operand: Operand) -> Value:
        """Return an operand as a value. Python's integers and sequences become int64 constants."""
        if isinstance(operand, Value):
            return operand
        return self.constant(np.asarray(operand, INT64 if isinstance(operand, Sequence) else None))

    def vector(self, *parts: Operand) -> Value:
        """Join scalars and vectors into one vector."""
        values = [self.value(part) for part in parts or [()]]
        return self.concat([v if v.rank else v.unsqueeze(0) for v in values], 0)

    def concat(self, values: Sequence[Value], axis: int) -> Value:
        return self("Concat", *values, axis=axis) if len(values) > 1 else values[0]

    def arange(self, count: Operand) -> Value:
        return self("Range", 0, self.value(count).cast(INT64), 1)

    def full(self, shape: Operand, fill: Any, dtype: DType) -> Value:
        return self("ConstantOfShape", shape, value=np.array([fill], dtype))

    def emit(
        self, op_type: str, *inputs: Operand, gives: DType | None = None, **arguments: Any
    ) -> Value:
        """Add a Caffe2 operator with one output, of its first input's type unless `gives`."""
        return self.emit_many(op_type, inputs, [gives], **arguments)[0]

    def emit_many(
        self,
        op_type: str,
        inputs: Sequence[Operand],
        gives: Sequence[DType | None],
        /,
        **arguments: Any,
    ) -> list[Value]:
        values = [self.value(operand) for operand in inputs if operand is not None]
        first = values[0].known_dtype if values else None
        if first is not None and first not in FIRST_INPUT_TYPES[op_type]:
            raise UnsupportedError(f"Caffe2's {op_type} does not take {dtype_name(first)}")
        types = [TensorType(first if dtype is None else dtype) for dtype in gives]
        return self.append(op_type, values, types, arguments)

    def append(
        self,
        op_type: str,
        inputs: Sequence[Value],
        outputs: Sequence[TensorType],
        arguments: dict[str, Any],
        stock: bool = True,
    ) -> list[Value]:
        """Add any operator. One that is not `stock` may use types that Caffe2 lacks."""
        if any(value.members is not None for value in inputs):
            raise UnsupportedError("Caffe2 has no sequences to carry through branches and loops")
        for dtype in [*(v.known_dtype for v in inputs), *(output.dtype for output in outputs)]:
            if stock and dtype is not None and dtype not in DATA_TYPES:
                raise UnsupportedError(f"Caffe2 has no {dtype_name(dtype)} tensors")
        results = [self.variable(*output) for output in outputs]
        step = Step(op_type, inputs, [result.slot for result in results], arguments)
        for result in results:
            result.slot.step = step
        self.block.steps.append(step)
        return results

    @contextmanager
    def nested(self) -> Iterator[Block]:
        """Build a nested net. What it computes is not visible afterwards."""
        outer = self.block, self._results, self._sized
        self.block = Block()
        self._results, self._sized = self._results.new_child(), self._sized.new_child()
        try:
            yield self.block
        finally:
            self.block, self._results, self._sized = outer

    def __call__(self, op_type: str, /, *inputs: Operand, **attributes: Any) -> Value:
        """Convert a node of ONNX's newest opset that has one output."""
        return self.many(1, op_type, *inputs, **attributes)[0]

    def many(self, count: int, op_type: str, /, *inputs: Operand, **attributes: Any) -> list[Value]:
        values = [None if operand is None else self.value(operand) for operand in inputs]
        given = {name: value for name, value in attributes.items() if value is not None}
        return self.convert(Node(op_type, values, given, count))

    def count_node(self) -> None:
        self._nodes += 1
        limits.IMPORT_NODES.check(self._nodes, "the model expands to")

    def convert(self, node: Node) -> list[Value]:
        self.count_node()
        rule = find_rule(node.op_type, node.opset)
        if rule is None:
            raise UnsupportedError("no stock Caffe2 operators compute it")
        key = None if rule.random else _identity(node)
        if key in self._results:
            return self._results[key]
        types = inference.infer(node) if rule.infers else [TensorType()] * node.outputs
        results = self._fold(rule, node, types) or self._apply(rule, node, types)
        if key is not None:
            self._results[key] = results
        return results

    def _fold(self, rule: Rule, node: Node, types: list[TensorType]) -> list[Value] | None:
        """Compute the node's outputs now, if they are empty, fixed sizes or small constants."""
        counts = [None if shape is None else product(shape) for _, shape in types]
        if all(count == 0 for count in counts):
            return [self.constant(np.zeros(np.array(s, int), dtype)) for dtype, s in types]
        if (items := inference.moved_items(node)) and product(items) is not None:
            return [self.constant(np.array(items, INT64).reshape(np.array(types[0].shape, int)))]
        arrays = [value.constant for value in node.inputs if value]
        if not rule.folds or None in counts or any(array is None for array in arrays):
            return None
        given, made = [array for array in arrays if array is not None], sum(filter(None, counts))
        if made > sum(array.size for array in given) + _MOST_FOLDED_GROWTH:
            return None
        size = sum((n or 0) * (t.dtype or INT64).itemsize for n, t in zip(counts, types))
        work = product_work(node.op_type, [array.shape for array in given], made)
        work += sum(array.nbytes for array in given) + size
        self._budget.spend("computing the model's constants", size, work)
        results = inference.evaluate(node, [v.constant if v else None for v in node.inputs])
        if results is None or [r.shape for r in results] != [shape for _, shape in types]:
            return None
        self._budget.refund(sum(r.nbytes for r in results if is_view(r, given)))
        return [self.constant(r.astype(t.dtype, copy=False)) for r, t in zip(results, types)]

    def _apply(self, rule: Rule, node: Node, types: list[TensorType]) -> list[Value]:
        keywords = {name.lower(): value for name, value in node.attributes.items()}
        if unread := sorted(keywords.keys() - rule.keywords):
            raise UnsupportedError(f"the attribute {unread[0]!r} is not supported")
        if "node" in rule.keywords:
            keywords["node"] = node
        inputs = [widened(value) if value and rule.widens else value for value in node.inputs]
        made = rule.convert(self, *inputs, **keywords)
        results = [made] if isinstance(made, Value) else made
        if len(results) < node.outputs:
            raise UnsupportedError(f"its output {len(results)} is not supported")
        results = [self._noting_sizes(_conformed(*pair)) for pair in zip(results, types)]
        if items := inference.moved_items(node):
            results = [self.holding(results[0], items)]
        return results

    def holding(self, value: Value, items: Shape) -> Value:
        """Note the sizes that a value holds, and use an earlier blob that has the same."""
        value = replace(value, items=items)
        if None in items:
            return value
        return self._results.setdefault((value.rank, items), [value])[0]


def widened(value: Value) -> Value:
    return value.cast(WIDER[value.dtype]) if value.known_dtype in WIDER else value


def _conformed(value: Value, wanted: TensorType) -> Value:
    """Cast a rule's result to the inferred type, and add the sizes that only inference knows."""
    shape = value.known_shape
    if shape is None:
        shape = wanted.shape
    elif wanted.shape is not None and len(wanted.shape) == len(shape):
        shape = tuple(
            inferred if isinstance(inferred, int) and not isinstance(own, int) else own
            for own, inferred in zip(shape, wanted.shape)
        )
    value = value.shaped(shape)
    return value if wanted.dtype is None else value.cast(wanted.dtype)


def _identity(node: Node) -> Hashable | None:
    """Return a key that is equal for nodes that compute the same, or None if that is costly."""
    attributes = []
    for name, value in node.attributes.items():
        if callable(value) or (isinstance(value, np.ndarray) and value.size > 1):
            return None
        exact = (
            (value.dtype, value.shape, value.tolist()) if isinstance(value, np.ndarray) else value
        )
        attributes.append((name, repr(exact)))
    slots = tuple(value and value.slot for value in node.inputs)
    return node.op_type, node.opset, node.outputs, slots, tuple(attributes)
