"""Replace nodes of a finished ONNX model with formulas, as the passes do."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from typing import Any, TypeAlias, TypeVar

import onnx_ir as ir

from c2conv.converters.to_onnx.builder import Builder
from c2conv.converters.to_onnx.registry import DEFAULT_OPSET
from c2conv.converters.to_onnx.values import Value, numpy_dtype
from c2conv.errors import UnsupportedError
from c2conv.netdef.blobs import DType

STANDARD_DOMAINS = ("", "ai.onnx")
_Results = TypeVar("_Results")


class Site:
    """A node that is being replaced, as its rewrite sees it."""

    def __init__(self, g: Builder, node: ir.Node) -> None:
        self.g = g
        self.node = node
        self.op_type = node.op_type

    def input(self, index: int) -> Value:
        return self.value(self.node.inputs[index])

    def value(self, value: ir.Value | None) -> Value:
        if value is None or value.dtype is None:
            raise UnsupportedError("the type of its input is not known")
        return Value(self.g, value, numpy_dtype(value.dtype))

    def has_input(self, index: int) -> bool:
        return index < len(self.node.inputs) and self.node.inputs[index] is not None

    def again(
        self, inputs: Mapping[int, Value], dtype: DType | None = None, **attributes: Any
    ) -> list[Value]:
        """Emit the node once more, with some inputs and attributes replaced.

        `dtype` is that of the outputs, where the new inputs change it.
        """
        node = self.node
        operands = [
            inputs.get(i) or (self.input(i) if self.has_input(i) else None)
            for i in range(max([len(node.inputs), *(i + 1 for i in inputs)]))
        ]
        dtypes = [dtype or numpy_dtype(v.dtype or ir.DataType.FLOAT) for v in node.outputs]
        attributes = {**node.attributes, **attributes}
        return self.g.add_node("", node.op_type, operands, attributes, dtypes)


Rewrite: TypeAlias = Callable[[Site], Value | Sequence[Value]]
"""Emits new nodes, and returns the values that take the place of the node's outputs."""


class Rewriter:
    """Replaces nodes of one model, in nested graphs too. The outputs keep their names."""

    def __init__(self, model: ir.Model) -> None:
        self._main_graph = model.graph

    @cached_property
    def _builder(self) -> Builder:
        names = names_in(self._main_graph)
        return Builder(opset_of(self._main_graph), names, names)

    def replace(self, node: ir.Node, rewrite: Rewrite) -> None:
        assert node.graph is not None
        results = self._emit(node, rewrite, node.graph.insert_before)
        for old, result in zip(node.outputs, [results] if isinstance(results, Value) else results):
            if old.name:  # an optional output that the node left out has no name
                new = result.onnx
                new.name, new.type, new.shape = old.name, old.type or new.type, old.shape
                old.replace_all_uses_with(new, replace_graph_outputs=True)
        node.graph.remove(node, safe=True)

    def emit_before(self, node: ir.Node, formula: Callable[[Site], Value]) -> ir.Value:
        """Add nodes before one that stays, and return their result."""
        assert node.graph is not None
        return self._emit(node, formula, node.graph.insert_before).onnx

    def emit_after(self, value: ir.Value, formula: Callable[[Site], Value]) -> ir.Value:
        """Add nodes after the one that writes `value`, and return their result."""
        node = value.producer()
        assert node is not None
        assert node.graph is not None
        return self._emit(node, formula, node.graph.insert_after).onnx

    def emit_at_end(self, value: ir.Value, formula: Callable[[Site], Value]) -> ir.Value:
        """Like `emit_after`, but the nodes come last in the main graph."""
        node = value.producer()
        assert node is not None
        return self._emit(node, formula, lambda _, nodes: self._main_graph.extend(nodes)).onnx

    def _emit(
        self,
        node: ir.Node,
        formula: Callable[[Site], _Results],
        insert: Callable[[ir.Node, list[ir.Node]], None],
    ) -> _Results:
        g = self._builder
        g.blob = node.outputs[0].name or node.op_type
        results = formula(Site(g, node))
        insert(node, g.nodes)
        for constant in g.constants:
            self._main_graph.register_initializer(constant)
        g.nodes, g.constants = [], []
        return results


def opset_of(graph: ir.Graph) -> int:
    return graph.opset_imports.get("") or graph.opset_imports.get("ai.onnx") or DEFAULT_OPSET


def names_in(graph: ir.Graph) -> list[str]:
    """Return the names of all nodes and values, nested ones too."""
    nodes = list(graph.all_nodes())
    values = [v for g in (graph, *graph.subgraphs()) for v in (*g.inputs, *g.initializers.values())]
    values += [value for node in nodes for value in node.outputs]
    return [node.name or "" for node in nodes] + [value.name or "" for value in values]
