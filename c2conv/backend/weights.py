"""Get a model's weights by running its init net."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import dataclass, field

from c2conv import limits
from c2conv.errors import ModelError, listed
from c2conv.netdef.blobs import Blob
from c2conv.netdef.dataflow import Graph, Node
from c2conv.netdef.net import Net
from c2conv.ops.inference import graph_of, infer_op
from c2conv.ops.types import TensorType
from c2conv.runtime.context import Context
from c2conv.runtime.executor import call, read_only, require_kernels
from c2conv.runtime.registry import KERNELS

_RANDOM = "the init net holds random fills for them, not trained weights"
_LOADED = "the init net only Loads them, from a database that is not part of it"


@dataclass(frozen=True)
class Weights:
    blobs: dict[str, Blob] = field(default_factory=dict)
    lacking: dict[str, str] = field(default_factory=dict)
    """The blobs that the init net names but does not hold, each with the reason."""


def run_init_net(init: Net, wanted: Collection[str]) -> Weights:
    """Run the part of an init net that makes the `wanted` blobs."""
    written = {name for op in init.ops for name in op.outputs}
    names = [name for name in wanted if name in written]
    graph = graph_of(init, (), names).pruned()
    lacking = _lacking(graph)
    nodes = [node for node in graph.nodes if lacking.keys().isdisjoint(node.outputs)]
    if missing := Graph(tuple(nodes), ()).sources:
        raise ModelError(
            f"the init net reads {listed(missing)}, which nothing fills. "
            "Check that it is this model's init net, and that it is whole"
        )
    require_kernels(nodes, "run the init net")
    values = _run_within_limit(nodes)
    for name in wanted:
        if name not in written and any(op.type == "Load" for op in init.ops):
            lacking[name] = _LOADED
    final = dict(zip(names, graph.outputs))
    return Weights(
        {name: values[value] for name, value in final.items() if values.get(value) is not None},
        {
            name: lacking[final.get(name, name)]
            for name in wanted
            if final.get(name, name) in lacking
        },
    )


def _lacking(graph: Graph) -> dict[str, str]:
    lacking: dict[str, str] = {}
    for node in graph.nodes:
        rule = KERNELS.get(node.op)
        reason = next((lacking[name] for name in node.inputs if name in lacking), None)
        if node.op.type == "Load":
            reason = _LOADED
        elif rule and rule.is_random(node.op):
            reason = _RANDOM
        if reason:
            lacking.update(dict.fromkeys(node.outputs, reason))
    return lacking


def _run_within_limit(nodes: list[Node]) -> dict[str, Blob]:
    """Bound what the operators make out of nothing, in all, before each one runs."""
    values: dict[str, Blob] = {}
    context, generated = Context(), 0
    for node in nodes:
        inputs = [values[name] for name in node.inputs]
        types = [TensorType.of(blob, constant=True) for blob in inputs]
        results = infer_op(node.op, types)
        if not node.op.has("values"):
            made, read = (sum(t.nbytes or 0 for t in side if t) for side in (results, types))
            generated += max(made - read, 0)
            limits.FILL_BYTES.check(generated, f"up to {node.op.place}, the init net's fills need")
        outputs = call(KERNELS.require(node.op).function, context, node.op, inputs)
        values.update(zip(node.outputs, map(read_only, outputs)))
    return values
