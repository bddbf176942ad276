"""Joins an operator and the elementwise operators after it, to run in one pass."""

from __future__ import annotations

from collections.abc import Callable

from c2conv.backend.tvm.graph import Graph, Node
from c2conv.backend.tvm.kernels.loops import Loops
from c2conv.backend.tvm.operators import RULES, Call

_LONGEST = 32


def chain_from(
    graph: Graph, node: Node, is_ready: Callable[[str], bool]
) -> tuple[Loops, list[Node], list[str]]:
    """The kernel, the nodes that it stands for, and its operands."""
    first, nodes = Call.of(node, graph), [node]
    rest: list[tuple[int, Call]] = []
    operands = first.operands(node)
    while len(node.outputs) == 1 and (reader := graph.only_reader(node.outputs[0])):
        result = node.outputs[0]
        others = [name for name in reader.inputs if name and name != result]
        if not (
            len(rest) < _LONGEST
            and reader.op in RULES
            and RULES[reader.op].elementwise
            and graph.types[reader.outputs[0]].shape == graph.types[result].shape
            and all(name in graph.constants or is_ready(name) for name in others)
        ):
            break
        node, call = reader, Call.of(reader, graph)
        rest.append((call.operands(node).index(result), call))
        operands += others
        nodes.append(node)
    return Loops(first, tuple(rest)), nodes, operands
