"""Tell a net's inputs from its weights, and find their types, by how the net uses them."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from contextlib import suppress

import numpy as np

from c2conv.errors import OperatorError
from c2conv.netdef.blobs import Blob
from c2conv.netdef.dataflow import Graph, Node
from c2conv.ops.inference import Evaluator, infer_op
from c2conv.ops.registry import SHAPE_RULES
from c2conv.ops.types import Demand, TensorType


def weight_values(graph: Graph) -> set[str]:
    """The values that some operator takes as trained parameters."""
    return {
        name
        for node in graph.nodes
        if (rule := SHAPE_RULES.get(node.op))
        for index, name in enumerate(node.inputs)
        if index in rule.weights
    }


def stored_image_sizes(graph: Graph, stored: Mapping[str, Blob]) -> dict[str, str]:
    """A detector's init net keeps the `im_info` of the image that it was exported with."""
    return {
        name: f"{node.op.place} takes it as the image's size"
        for node in reversed(graph.nodes)
        if (rule := SHAPE_RULES.get(node.op))
        for index, name in enumerate(node.inputs)
        if index in rule.image_sizes and name in stored
    }


def _is_stub(blob: Blob) -> bool:
    """Exporters reserve an input's name with a tensor that is empty or has one element."""
    return isinstance(blob, np.ndarray) and blob.size <= 1


def is_mobile_stub(blob: Blob) -> bool:
    """The stubs that no trained net would hold, wherever it uses them."""
    return _is_stub(blob) and (blob.size == 0 or (blob.shape == (1, 1) and not blob.any()))


def _is_setting(blob: Blob) -> bool:
    """Short vectors of integers are shapes and axes."""
    return (
        isinstance(blob, np.ndarray)
        and blob.dtype.kind == "i"
        and blob.ndim == 1
        and len(blob) <= 8
    )


def find_placeholders(
    graph: Graph, stored: Mapping[str, Blob], fed: Collection[str], *, guess: bool = True
) -> dict[str, str]:
    """The blobs of `stored` that only stand in for inputs, each with the reason to think so.

    A stub is a placeholder where an operator's data would otherwise be constant. A full-size
    tensor in that position could be trained (a first state, a query), so it counts only if the
    net has no other input, and if the caller lets us `guess`.
    """
    weights = weight_values(graph)
    candidates = {name for name in graph.sources if name in stored} - weights - set(fed)
    found = constant_data(graph, {n for n in candidates if _is_stub(stored[n])}, {*fed} - weights)
    for name in graph.sources:
        if name in candidates and is_mobile_stub(stored[name]):
            found.setdefault(name, "the init net fills it with a stub")
    if guess and not found and weights.issuperset(fed):
        found = constant_data(graph, {n for n in candidates if not _is_setting(stored[n])}, set())
    return found


def constant_data(graph: Graph, candidates: set[str], fed: set[str]) -> dict[str, str]:
    """The candidates that lead, through first inputs, to data that depends on no input."""
    found: dict[str, str] = {}
    varying = set(fed)
    origin = {name: name for name in candidates}
    for node in graph.nodes:
        data = _data_inputs(node)
        for name in data:
            if name in origin and name not in varying:
                found.setdefault(origin[name], f"{node.op.place} takes it as data")
                varying.update((name, origin[name]))
        if not varying.isdisjoint(node.inputs):
            varying.update(node.outputs)
        elif node.inputs and node.inputs[0] in origin:
            origin.update(dict.fromkeys(node.outputs, origin[node.inputs[0]]))
    if not fed and not found:
        return {origin[n]: "the outputs start from it" for n in graph.outputs if n in origin}
    return found


def _data_inputs(node: Node) -> list[str]:
    rule = SHAPE_RULES.get(node.op)
    return [name for index, name in enumerate(node.inputs) if rule and index in rule.data]


def find_demands(
    graph: Graph, known: Mapping[str, TensorType], evaluate: Evaluator | None = None
) -> dict[str, Demand]:
    """What the net demands of each source that has no type in `known`.

    One input's type can tell another's (a skip connection), so this goes round a few times.
    """
    unknown = [name for name in graph.sources if name not in known]
    sources = dict(known)
    demands = dict.fromkeys(unknown, Demand())
    for _ in range(3 if unknown else 0):
        wanted = _backward(graph, types_past_errors(graph, sources, evaluate))
        solved = len(sources)
        for name in unknown:
            demand = demands[name] = demands[name].over(wanted.get(name, Demand()))
            if demand.dtype is not None and demand.shape is not None:
                sources[name] = TensorType(demand.dtype, demand.shape)
        if len(sources) in (solved, len(known) + len(unknown)):
            break
    return demands


def types_past_errors(
    graph: Graph, sources: Mapping[str, TensorType], evaluate: Evaluator | None
) -> dict[str, TensorType]:
    """Inference that goes on past errors, since the sources are only guesses so far."""
    types = dict(sources)
    for node in graph.nodes:
        with suppress(OperatorError):
            results = infer_op(node.op, [types.get(name) for name in node.inputs], evaluate)
            types.update((name, t) for name, t in zip(node.outputs, results) if t is not None)
    return types


def _backward(graph: Graph, types: Mapping[str, TensorType]) -> dict[str, Demand]:
    wanted: dict[str, Demand] = {}
    for node in reversed(graph.nodes):
        rule = SHAPE_RULES.get(node.op)
        if rule is None or rule.demands is None or all(name in types for name in node.inputs):
            continue
        result = wanted.get(node.outputs[0], Demand()) if node.outputs else Demand()
        # A malformed operator tells nothing here; inference reports it, with its place.
        with suppress(OperatorError, IndexError):
            demands = rule.demands(node.op, result, [types.get(name) for name in node.inputs])
            for name, demand in zip(node.inputs, demands):
                if demand is not None:
                    wanted[name] = demand.over(wanted.get(name, Demand()))
    return wanted
