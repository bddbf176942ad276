"""Convert a graph to an ONNX model, operator by operator."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace

import onnx
import onnx_ir as ir

from c2conv.converters.inference import infer_ir_node, tensor_type
from c2conv.converters.to_onnx.builder import Builder
from c2conv.converters.to_onnx.passes import run_passes
from c2conv.converters.to_onnx.registry import (
    DEFAULT_OPSET,
    EXPORT_RULES,
    NEWEST_OPSET,
    OLDEST_OPSET,
    ExportRule,
)
from c2conv.converters.to_onnx.values import Value, onnx_tensor
from c2conv.errors import (
    InvalidError,
    ModelError,
    OperatorError,
    UnsupportedError,
    UnsupportedNetError,
    listed,
)
from c2conv.netdef.blobs import PER_BATCH, Array
from c2conv.netdef.dataflow import Graph, Namer, Node
from c2conv.netdef.net import Net, Op
from c2conv.netdef.registry import as_results
from c2conv.ops.core.inference import Evaluator, Folder, graph_of, infer_op
from c2conv.ops.core.registry import SHAPE_RULES
from c2conv.ops.core.types import TensorType
from c2conv.version import __version__

_ADVICE = (
    "Ask for outputs before them (--outputs), add rules with @c2conv.export_rule, "
    "or run the model with c2conv, which does not need ONNX for every operator "
    "(--allow-custom-ops writes an ONNX file for that)."
)


class Conversion:
    """Converts one graph to ONNX. It goes on past unsupported operators, to report them all."""

    def __init__(
        self,
        graph: Graph,
        sources: Mapping[str, TensorType],
        opset: int = DEFAULT_OPSET,
        evaluate: Evaluator | None = None,
        output_names: Sequence[str] | None = None,
        converts: Callable[[Op], bool] = lambda op: True,
        rule_for: Callable[[Op], ExportRule] | None = None,
    ) -> None:
        """The `sources` that are not constant become the model's inputs, in their order.

        Placement passes `converts`, to have only the types of the operators that stay native.
        It may pass `rule_for`, to use other rules than the registered ones.
        """
        if not OLDEST_OPSET <= opset <= NEWEST_OPSET:
            raise ModelError(f"the opset must be {OLDEST_OPSET} to {NEWEST_OPSET}, not {opset}")
        self._graph = graph
        self._evaluate = evaluate
        self._folder = Folder(evaluate, sources)
        self._rule_for = rule_for or EXPORT_RULES.require
        self._final = set(graph.outputs).difference(*(node.inputs for node in graph.nodes))
        fed = [name for name, tensor in sources.items() if tensor.const is None]
        self._output_names = _output_names(graph, output_names or graph.outputs, fed)
        self._builder = Builder(opset, [*fed, *self._output_names])
        self._builder.inline = self._inline
        self._inputs = {name: self._builder.placeholder(name, sources[name]) for name in fed}
        self._scope = _Scope(self._builder, dict(sources), dict(self._inputs))

        self.problems: dict[Op, OperatorError] = {}
        self.emitted: dict[Op, list[ir.Node]] = {}
        """The ONNX nodes of each converted operator. One in neither table had unknown inputs."""
        for node in graph.nodes:
            first = len(self._builder.nodes)
            try:
                if not converts(node.op) and SHAPE_RULES.get(node.op):
                    self._infer(node, self._scope)
                elif self._convert(node, self._scope, graph.used):
                    self.emitted[node.op] = self._builder.nodes[first:]
            except UnsupportedError as error:
                self.problems[node.op] = error.at(node.op.place)

    @property
    def types(self) -> Mapping[str, TensorType]:
        return self._scope.types

    @property
    def values(self) -> Mapping[str, Value]:
        """The ONNX value of each blob. Outputs get their final names only in `model`."""
        return self._scope.values

    def _infer(self, node: Node, scope: _Scope) -> list[TensorType | None]:
        results = infer_op(node.op, [scope.types.get(name) for name in node.inputs], self._folder)
        scope.types.update((n, t) for n, t in zip(node.outputs, results) if t is not None)
        return results

    def _convert(self, node: Node, scope: _Scope, used: frozenset[str]) -> bool:
        """Emit a node through its rule. Returns False where the type of an input is unknown."""
        g, op = self._builder, node.op
        results = self._infer(node, scope)
        needed = [name in used for name in node.outputs]
        if any(needed) and all(
            t is not None and t.const is not None for t, n in zip(results, needed) if n
        ):
            return True  # inference has folded it into constants
        rule = self._rule_for(op)
        if g.opset < rule.since:
            raise UnsupportedError(f"it needs opset {rule.since} or newer")
        if not all(name in scope.types for name in node.inputs):
            return False

        inputs = [scope.value(name) for name in node.inputs]
        outer = g.blob, g.results, g.needed, g.final
        g.blob, g.results, g.needed = next(iter(op.outputs), op.type), results, needed
        g.final = [scope is self._scope and name in self._final for name in node.outputs]
        first = len(g.nodes)
        try:
            values = as_results(rule.function(g, op, *inputs))
        except OperatorError as error:
            raise error.at(op.place) from None
        finally:
            g.blob, g.results, g.needed, g.final = outer
        if SHAPE_RULES.get(op) is None:
            results = _infer_with_onnx(g.nodes[first:], values, g.opset)
        self._bind(node, values, results, needed, scope, g.nodes[first:])
        return True

    def _bind(
        self,
        node: Node,
        values: Sequence[Value | None],
        results: Sequence[TensorType | None],
        needed: Sequence[bool],
        scope: _Scope,
        emitted: Sequence[ir.Node],
    ) -> None:
        """Check a rule's results against the inferred types, and name them after their blobs."""
        unnamed = {output for onnx_node in emitted for output in onnx_node.outputs}
        for index, (name, blob) in enumerate(zip(node.outputs, node.op.outputs)):
            value = values[index] if index < len(values) else None
            tensor = results[index] if index < len(results) else None
            if not needed[index] or (tensor is not None and tensor.const is not None):
                continue
            if value is None:
                raise UnsupportedError(f"its output {index} has no ONNX form")
            tensor = tensor or value.type
            if tensor is None:
                raise UnsupportedError(f"the rank of its output {index} depends on the data")
            if value.dtype != tensor.dtype:
                raise UnsupportedError(f"its export rule gives {value.dtype}, not {tensor.dtype}")
            if value.onnx in unnamed:
                unnamed.remove(value.onnx)
                value.onnx.name = self._builder.value_names.fresh(blob)
                self._builder.typed(value, tensor)
                origin = node.op, [scope.value(source) for source in node.inputs]
                self._builder.origins.setdefault(value.onnx, origin)
            scope.types[name] = tensor
            scope.values[name] = replace(value, type=tensor)

    def _inline(self, net: Net, blobs: Mapping[str, Value], outputs: Sequence[str]) -> list[Value]:
        """Convert a nested net into the current graph, and return the values of `outputs`."""
        graph = graph_of(net, blobs, outputs).pruned()
        if missing := [name for name in graph.sources if name not in blobs]:
            raise InvalidError(f"its nested net needs {listed(missing)}, which nothing supplies")
        values = {name: blobs[name] for name in graph.sources}
        types = {name: value.type for name, value in values.items() if value.type}
        scope = _Scope(self._builder, types, values)
        for node in graph.nodes:
            try:
                if not self._convert(node, scope, graph.used):
                    raise UnsupportedError("the rank of its input is not known")
            except UnsupportedError as error:
                raise error.at(node.op.place) from None
        return [scope.value(name) for name in graph.outputs]

    def model(self, name: str = "", defaults: Mapping[str, Array] | None = None) -> ir.Model:
        """Build the model, for `run_passes`. It shares its weights with the sources. Call it once.

        An input in `defaults` also becomes an initializer, so it need not be fed.
        """
        if self.problems:
            raise UnsupportedNetError("convert the net to ONNX", [*self.problems.values()], _ADVICE)
        if unknown := [name for name in self._graph.sources if name not in self.types]:
            raise ModelError(f"ONNX cannot hold {listed(unknown)}: only tensors can be exported")
        results = zip(self._output_names, map(self.types.get, self._graph.outputs))
        if lost := [name for name, t in results if t and t.quantization == PER_BATCH]:
            raise ModelError(
                f"an ONNX output cannot carry the scale that DNNLOWP chooses for {listed(lost)} "
                "in each batch: dequantize it in the net, or give its operator a 'Y_scale'"
            )
        g = self._builder
        outputs = self._name_outputs()
        optional = [self._inputs[blob].onnx for blob in defaults or ()]
        for value, array in zip(optional, (defaults or {}).values()):
            value.const_value = onnx_tensor(array)
        domains = {node.domain: 1 for node in g.nodes}
        graph = ir.Graph(
            [value.onnx for value in self._inputs.values()],
            outputs,
            nodes=g.nodes,
            initializers=[*g.constants, *optional],
            opset_imports={**domains, "": g.opset},
            name=name or "net",
        )
        return _as_model(graph)

    def region(self, part: Graph) -> ir.Model:
        """Copy a part of the graph out as a model, whose inputs are its sources but the constants.

        The part is converted anew only where a rule reached across its edge, as one that cancels
        two transposes does, or where its inputs and outputs are not distinct values.
        The model has been through the passes, but for the workarounds, which its engine applies.
        """
        sources = {name: self.types[name] for name in part.sources}
        fed = [name for name, tensor in sources.items() if tensor.const is None]
        ends = [value.onnx for name in (*fed, *part.outputs) if (value := self.values.get(name))]
        nodes = [onnx_node for node in part.nodes for onnx_node in self.emitted.get(node.op, ())]
        inputs, outputs = ends[: len(fed)], ends[len(fed) :]
        read, made = _read_and_made(nodes)
        inside = made.union(inputs)
        constants = [value for value in read if value not in inside]
        if (
            len(set(ends)) < len(fed) + len(part.outputs)
            or not made.issuperset(outputs)
            or any(value.const_value is None for value in constants)
        ):
            anew = Conversion(
                part, sources, self._builder.opset, self._evaluate, rule_for=self._rule_for
            )
            return run_passes(anew.model("region"), faults=())
        opsets = {"": self._builder.opset}
        view = ir.GraphView(
            inputs,
            outputs,
            nodes=nodes,
            initializers=constants,
            opset_imports=opsets,
            name="region",
        )
        return run_passes(_as_model(view.clone()), faults=())

    def _name_outputs(self) -> list[ir.Value]:
        """Name the outputs. An input, a constant or a value that is taken needs an Identity."""
        g = self._builder
        named: dict[str, ir.Value] = {}
        claimed: set[ir.Value] = set()
        for source, name in zip(self._graph.outputs, self._output_names):
            value = self._scope.value(source)
            if name not in named and value.onnx.name != name:
                if value.onnx.producer() is None or value.onnx in claimed:
                    g.blob = name
                    value = g.emit_many("Identity", 1, value)[0]
                value.onnx.name = name
                if source in self.types:  # a custom node's output may have no known type
                    g.typed(value, self.types[source])
            claimed.add(named.setdefault(name, value.onnx))
        return [named[name] for name in self._output_names]


class _Scope:
    """The types and values of one net. A constant gets its value when something needs it."""

    def __init__(
        self, builder: Builder, types: dict[str, TensorType], values: dict[str, Value]
    ) -> None:
        self._builder = builder
        self.types = types
        self.values = values

    def value(self, name: str) -> Value:
        if name not in self.values:
            g, tensor = self._builder, self.types[name]
            if tensor.const is None:  # from a refused operator, so no model will come of it
                self.values[name] = g.placeholder(g.value_names.fresh(name), tensor)
            else:
                self.values[name] = g.typed(g.constant(tensor.const, name=name), tensor)
        return self.values[name]


def _as_model(graph: ir.Graph) -> ir.Model:
    opset = onnx.helper.make_opsetid("", graph.opset_imports[""])
    ir_version = onnx.helper.find_min_ir_version_for([opset])
    return ir.Model(
        graph, ir_version=ir_version, producer_name="c2conv", producer_version=__version__
    )


def _read_and_made(nodes: Iterable[ir.Node]) -> tuple[dict[ir.Value, None], set[ir.Value]]:
    """The values that these nodes and their bodies read, in order, and those that they define."""
    read: dict[ir.Value, None] = {}
    made: set[ir.Value] = set()
    for node in nodes:
        read.update((value, None) for value in node.inputs if value is not None)
        made.update(node.outputs)
        for attribute in node.attributes.values():
            if attribute.type == ir.AttributeType.GRAPH:
                inner_read, inner_made = _read_and_made(body := attribute.as_graph())
                read |= inner_read
                made.update(inner_made, body.inputs)
    return read, made


def _output_names(graph: Graph, wanted: Sequence[str], inputs: Sequence[str]) -> list[str]:
    """An output that overwrites an input leaves the name to the input."""
    namer, taken = Namer([*inputs, *wanted]), {"", *inputs}
    names = {
        name: namer.fresh(f"{name}_out") if name in taken and value != name else name
        for value, name in zip(graph.outputs, wanted)
    }
    return [names[name] for name in wanted]


def _infer_with_onnx(
    nodes: Sequence[ir.Node], values: Sequence[Value], opset: int
) -> list[TensorType | None]:
    """Infer the types of a custom operator's outputs, since it has no shape rule."""
    inferred: dict[str, onnx.TypeProto] = {}
    for node in nodes:
        with contextlib.suppress(InvalidError):  # the types stay unknown, which `_bind` reports
            names = [str(output.name) for output in node.outputs]
            inferred.update(zip(names, infer_ir_node(node, opset, inferred)))
    types: dict[str | None, TensorType] = {}
    for name, (dtype, shape) in zip(inferred, map(tensor_type, inferred.values())):
        if dtype is not None and shape is not None:
            types[name] = TensorType(dtype, tuple(d if isinstance(d, int) else None for d in shape))
    return [value.type or types.get(value.onnx.name) for value in values]
