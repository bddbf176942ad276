"""Draw nets and plans as pydot graphs, which Graphviz renders with `create_png` or `write_svg`."""

from __future__ import annotations

import itertools
import json
from collections.abc import Callable, Sequence
from typing import Any

from c2conv.compat import missing_from
from c2conv.compat.building.rewriting import Version, get_output_producers, get_ssa
from c2conv.compat.execution.workspaces import proto_of
from c2conv.netdef.schema import ExecutionStep, NetDef, OperatorDef

OP_STYLE = {"shape": "box", "color": "#0F9D58", "style": "filled", "fontcolor": "#FFFFFF"}
BLOB_STYLE = {"shape": "octagon"}

Producer = Callable[..., Any]

__getattr__ = missing_from(__name__)


def _pydot() -> Any:
    try:
        import pydot
    except ImportError:
        raise ImportError("drawing a net needs pydot. Run pip install 'c2conv[draw]'") from None
    return pydot


def _quoted(text: str) -> str:
    """Quote a name, so that Graphviz does not take a colon for a port, or "<" for HTML."""
    return json.dumps(text, ensure_ascii=False)


def _net_and_graph(operators_or_net: Any, name: str | None, rankdir: str) -> tuple[NetDef, Any]:
    source = proto_of(operators_or_net)
    net = source if isinstance(source, NetDef) else NetDef(op=source)
    return net, _pydot().Dot(_quoted(name or net.name or "unnamed"), rankdir=rankdir)


def GetOpNodeProducer(append_output: bool, **kwargs: Any) -> Producer:
    def produce(op: OperatorDef, op_id: int) -> Any:
        title = f"{op.name and op.name + '/'}{op.type} (op#{op_id})"
        lines = [title, *op.output] if append_output else [title]
        return _pydot().Node(_quoted("\n".join(lines)), **kwargs)

    return produce


def GetBlobNodeProducer(**kwargs: Any) -> Producer:
    return lambda node_name, label: _pydot().Node(node_name, label=label, **kwargs)


def GetPydotGraph(
    operators_or_net: Any,
    name: str | None = None,
    rankdir: str = "LR",
    op_node_producer: Producer | None = None,
    blob_node_producer: Producer | None = None,
) -> Any:
    """Draw the operators, and a node for each value that a blob holds."""
    net, graph = _net_and_graph(operators_or_net, name, rankdir)
    op_node = op_node_producer or GetOpNodeProducer(False, **OP_STYLE)
    blob_node = blob_node_producer or GetBlobNodeProducer(**BLOB_STYLE)
    ssa, _ = get_ssa(net)
    values: dict[Version, Any] = {}
    for blob, writes in dict.fromkeys(value for sides in ssa for side in sides for value in side):
        values[blob, writes] = blob_node(_quoted(f"{blob}#{writes}"), label=_quoted(blob))
        graph.add_node(values[blob, writes])
    for index, (inputs, outputs) in enumerate(ssa):
        graph.add_node(node := op_node(net.op[index], index))
        for ends in [(values[v], node) for v in inputs] + [(node, values[v]) for v in outputs]:
            graph.add_edge(_pydot().Edge(*ends))
    return graph


def GetPydotGraphMinimal(
    operators_or_net: Any,
    name: str | None = None,
    rankdir: str = "LR",
    minimal_dependency: bool = False,
    op_node_producer: Producer | None = None,
) -> Any:
    """Draw only the operators. `minimal_dependency` omits the edges that others imply."""
    net, graph = _net_and_graph(operators_or_net, name, rankdir)
    op_node = op_node_producer or GetOpNodeProducer(False, **OP_STYLE)
    nodes = [op_node(op, index) for index, op in enumerate(net.op)]
    ssa, _ = get_ssa(net)
    writers = get_output_producers(ssa)
    ancestors: list[set[int]] = []
    for node, (inputs, _) in zip(nodes, ssa):
        graph.add_node(node)
        parents = {writers[value] for value in inputs if value in writers}
        implied = {index for parent in parents for index in ancestors[parent]}
        ancestors.append(parents | implied if minimal_dependency else set())
        for parent in sorted(parents - implied):
            graph.add_edge(_pydot().Edge(nodes[parent], node))
    return graph


def GetPlanGraph(plan_def: Any, name: str | None = None, rankdir: str = "TB") -> Any:
    """Draw a plan. Solid edges are the order of steps, and dashed ones lead to a step's parts."""
    pydot, plan, numbers = _pydot(), proto_of(plan_def), itertools.count()
    graph = pydot.Dot(_quoted(name or plan.name), rankdir=rankdir)

    def draw(parts: Sequence[ExecutionStep | str], in_turn: bool) -> list[Any]:
        """Draw steps, or the names of nets, and return the nodes that start first."""
        nodes = []
        for part in parts:
            label, style = (part, {}) if isinstance(part, str) else (part.name, OP_STYLE)
            graph.add_node(node := pydot.Node(next(numbers), label=_quoted(label), **style))
            nodes.append(node)
            if not isinstance(part, str):
                for first in draw([*part.network, *part.substep], not part.concurrent_substeps):
                    graph.add_edge(pydot.Edge(node, first, style="dashed"))
        for ends in itertools.pairwise(nodes if in_turn else ()):
            graph.add_edge(pydot.Edge(*ends))
        return nodes[:1] if in_turn else nodes

    draw(plan.execution_step, True)
    return graph
