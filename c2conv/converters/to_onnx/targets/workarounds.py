"""Apply a table of a runtime's faults to an ONNX model."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property

import onnx_ir as ir

from c2conv.converters.to_onnx.registry import DEFAULT_OPSET
from c2conv.converters.to_onnx.rewriting import STANDARD_DOMAINS, Rewrite, Rewriter, opset_of
from c2conv.converters.to_onnx.targets.checks import is_checked
from c2conv.converters.to_onnx.targets.magnitudes import Magnitudes
from c2conv.converters.to_onnx.targets.precision import Need, find_needs
from c2conv.errors import UnsupportedError


class Analysis:
    """What is known of a graph's values. Each part is worked out when a fault first asks."""

    def __init__(self, graph: ir.Graph | Sequence[ir.Node], of_outputs: Need) -> None:
        self._graph = graph
        self._of_outputs = of_outputs
        self.opset = opset_of(graph) if isinstance(graph, ir.Graph) else DEFAULT_OPSET

    @cached_property
    def magnitude(self) -> Magnitudes:
        return Magnitudes(self._nodes())

    @cached_property
    def magnitude_if_valid(self) -> Magnitudes:
        """The same for the inputs that pass the model's checks of indices and lengths."""
        return Magnitudes(self._nodes(), is_checked)

    def _nodes(self) -> Iterable[ir.Node]:
        return self._graph.all_nodes() if isinstance(self._graph, ir.Graph) else self._graph

    def need(self, node: ir.Node) -> Need:
        """Return how accurate the node's first output must be."""
        return self._needs[node.outputs[0]]

    @cached_property
    def _needs(self) -> Mapping[ir.Value, Need]:
        if isinstance(self._graph, ir.Graph):
            return find_needs(self._graph, self._of_outputs)
        return defaultdict(lambda: self._of_outputs)


@dataclass(frozen=True)
class Fault:
    """One thing that a runtime gets wrong."""

    name: str
    what: str
    """A sentence about the runtime, for refusals and for the docs."""
    op_types: Sequence[str] = ()
    applies: Callable[[ir.Node, Analysis], bool] = lambda node, analysis: True
    rewrite: Rewrite | None = None
    """Emits nodes that the runtime gets right. Without one, the node cannot run there."""
    settings: Mapping[str, str] = field(default_factory=dict)
    """Session options that avoid the fault, where we are the ones who make the session."""
    lacks_kernel: bool = False
    """Whether the fault is a missing kernel, which a rewrite does without."""


def unavoidable_fault(nodes: Sequence[ir.Node], faults: Iterable[Fault]) -> Fault | None:
    """Return the first fault that one of these nodes meets, and that no rewrite avoids."""
    analysis = Analysis(nodes, Need.CRITICAL)
    for fault in faults:
        if fault.rewrite is None and any(_meets(node, fault, analysis) for node in nodes):
            return fault
    return None


def needs_no_kernel(node: ir.Node, faults: Iterable[Fault]) -> bool:
    """Whether a rewrite will replace this node because the runtime has no kernel for it."""
    return any(
        fault.lacks_kernel and _meets(node, fault, Analysis([node], Need.CRITICAL))
        for fault in faults
    )


def work_around(
    model: ir.Model,
    faults: Iterable[Fault],
    of_outputs: Need,
    tidy: Callable[[ir.Model], None] = lambda model: None,
) -> None:
    """Rewrite the nodes that meet a fault, in the order of the table.

    `tidy` runs after each row that changed the model.
    Raises UnsupportedError for a node that has no rewrite.
    """
    by_type = _by_type(model.graph)
    analysis = Analysis(model.graph, of_outputs)
    for fault in faults:
        candidates = (node for op_type in fault.op_types for node in by_type.get(op_type, ()))
        if found := [node for node in candidates if _meets(node, fault, analysis)]:
            rewriter = Rewriter(model)  # an earlier one may share constants that `tidy` removed
            for node in found:
                _replace(node, fault, rewriter)
            tidy(model)
            by_type, analysis = _by_type(model.graph), Analysis(model.graph, of_outputs)


def _meets(node: ir.Node, fault: Fault, analysis: Analysis) -> bool:
    is_listed = node.op_type in fault.op_types and node.domain in STANDARD_DOMAINS
    return is_listed and fault.applies(node, analysis)


def _by_type(graph: ir.Graph) -> dict[str, list[ir.Node]]:
    nodes = defaultdict(list)
    for node in graph.all_nodes():
        nodes[node.op_type].append(node)
    return nodes


def _replace(node: ir.Node, fault: Fault, rewriter: Rewriter) -> None:
    try:
        if fault.rewrite is None:
            raise UnsupportedError("no other form avoids this")
        rewriter.replace(node, fault.rewrite)
    except UnsupportedError as error:
        place = f"the {node.op_type} that writes {node.outputs[0].name!r}"
        outcome = "cannot run" if fault.lacks_kernel else "would be wrong"
        raise UnsupportedError(f"{place} {outcome}: {fault.what} ({error.cause})") from None
