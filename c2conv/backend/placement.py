"""Decide where each operator runs, and keep the reason for each that stays native."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from c2conv.backend.analysis import Analysis, analyze
from c2conv.backend.engines.engine import Engine
from c2conv.backend.options import Options
from c2conv.backend.partition import NATIVE, Region, sweep
from c2conv.backend.partition_verifier import verify_partition
from c2conv.netdef.blobs import PER_BATCH
from c2conv.netdef.dataflow import Graph, Node
from c2conv.netdef.net import Op
from c2conv.ops.core import dims
from c2conv.ops.core.types import TensorType
from c2conv.ops.onnxifi import ONNXIFI
from c2conv.runtime.registry import KERNELS

# A call into an engine costs as much as a few light kernels.
_LEAST_LIGHT_REGION = 3
_HEAVY_PARTS = ("Conv", "Gemm", "MatMul", "Pool", "Normalization", "LRN", "RoiAlign")
_HEAVY_NODES = frozenset({"GRU", "If", "LSTM", "Loop", "RNN", "Resize", "Scan"})
_DISTRIBUTORS = ("DistributeFpnProposals", "CollectAndDistributeFpnRpnProposals")


@dataclass(frozen=True, eq=False)
class Placement:
    """Plain data: where a graph runs, for inputs of certain types."""

    analysis: Analysis
    regions: Sequence[Region]
    reasons: Mapping[Node, str]
    """Why each native node is not on an engine."""
    undecided: frozenset[Node] = frozenset()
    """Nodes whose inputs' ranks only a run can tell. They are placed again then."""


def place(
    graph: Graph,
    sources: Mapping[str, TensorType],
    engines: Sequence[Engine],
    options: Options,
    defer: bool = True,
    typical: Mapping[str, TensorType] | None = None,
    is_for_export: bool = False,
) -> Placement:
    """Analyze a graph for the types of its `sources`, and place it.

    A node whose inputs' ranks are not known waits for a run, or without `defer` is native.
    Where `sources` leave sizes open, `typical` has the types of all values for real inputs.
    Regions that are for export hold only standard ONNX.
    """

    def may_offload(op: Op) -> bool:
        return _reason_to_keep(op, engines, options) is None

    exact_int8 = options.has_exact_int8 and not is_for_export
    analysis = analyze(graph, sources, may_offload if engines else None, exact_int8)
    types = {**analysis.types, **(typical or {})}
    engines = [engine for engine in engines if engine.is_worth_loading(analysis.graph, types)]
    return place_analyzed(analysis, engines, options, defer)


def place_analyzed(
    analysis: Analysis, engines: Sequence[Engine], options: Options, defer: bool = True
) -> Placement:
    """Place a graph whose analysis is at hand, as the tuner does for each of its candidates."""
    graph = analysis.graph
    if not engines or analysis.conversion is None:
        reasons = dict.fromkeys(graph.nodes, "the backend is native")
        return Placement(analysis, [Region(NATIVE, graph)], reasons)

    emitted, problems = analysis.conversion.emitted, analysis.conversion.problems
    opaque = set(graph.sources).difference(analysis.types)
    chosen: dict[Node, str] = {}
    reasons = {}

    def offer(node: Node, candidates: Sequence[Engine]) -> None:
        """Give a node to the first engine that takes it, or record why none does."""
        tensors = [analysis.types.get(name) for name in (*node.inputs, *node.outputs)]
        is_static = all(dims.is_static(tensor.shape) for tensor in tensors if tensor)
        refusals = []
        for engine in candidates:
            if engine.needs_static_shapes and not is_static:
                refusals.append(f"{engine.name} needs sizes that do not depend on the data")
            elif reason := _preference(node.op, engine, options) or engine.rejects(
                emitted[node.op]
            ):
                refusals.append(reason)
            else:
                chosen[node] = engine.name
                return
        chosen.pop(node, None)
        reasons[node] = "; ".join(dict.fromkeys(refusals))

    joins = _joins_of_levels(graph) if options.chooses_placement else set()
    for node in graph.nodes:
        if reason := _reason_to_keep(node.op, engines, options):
            reasons[node] = reason
        elif node in joins:
            reasons[node] = "it joins the RoIs of a pyramid's levels, of which some may have none"
        elif not opaque.isdisjoint(node.inputs):
            reasons[node] = "an input is not a tensor of known rank"
        elif _has_scale_per_batch(node, analysis):
            reasons[node] = "engines do not pass on a scale that is chosen for each batch"
        elif options.fallback and KERNELS.get(node.op) and _has_empty_tensor(node, analysis):
            reasons[node] = "a tensor is empty"
        elif node.op in problems:
            reasons[node] = problems[node.op].cause
        elif node.op not in emitted and defer:
            chosen[node] = engines[-1].name
        elif node.op not in emitted:
            reasons[node] = "the rank of an input is not known: give a shape hint for it"
        else:
            offer(node, engines)

    regions = sweep(graph, chosen, _is_ordered)
    for position, engine in enumerate(engines[:-1], 1):
        idle = [
            node
            for region in regions
            if region.engine == engine.name
            if not engine.is_worth_a_region(region.graph, analysis.types)
            for node in region.graph.nodes
            if node.op in emitted
        ]
        for node in idle:
            offer(node, engines[position:])
        regions = sweep(graph, chosen, _is_ordered) if idle else regions
    if small := [region for region in regions if _is_too_small(region, analysis, options)]:
        for node in (node for region in small for node in region.graph.nodes):
            reasons[node] = "its region is too small to be worth a call to the engine"
            del chosen[node]
        regions = sweep(graph, chosen, _is_ordered)
    verify_partition(graph, regions, chosen, _is_ordered)
    undecided = frozenset(node for node in chosen if node.op not in emitted)
    return Placement(analysis, regions, reasons, undecided)


def _joins_of_levels(graph: Graph) -> set[Node]:
    """Find the Concats of what a feature pyramid's levels pool.

    A region with an empty input runs natively, so one level without RoIs would slow a whole head.
    """
    per_level: set[str] = set()
    joins = set()
    for node in graph.nodes:
        reads_level = not per_level.isdisjoint(node.inputs)
        if node.op.type in _DISTRIBUTORS or (reads_level and "RoI" in node.op.type):
            per_level.update(node.outputs)
        elif reads_level and node.op.type == "Concat":
            joins.add(node)
    return joins


def _is_ordered(op: Op) -> bool:
    """Effects must keep their order, and so must draws from one seeded generator."""
    rule = KERNELS.get(op)
    return rule is not None and not rule.is_pure(op)


def _reason_to_keep(op: Op, engines: Sequence[Engine], options: Options) -> str | None:
    """Why an operator stays native whatever the types of its inputs."""
    if op.type in options.keep_native or op.index in options.keep_native:
        return "it is listed to keep native"
    if op.type == ONNXIFI:
        return "it is a region already"
    if _is_ordered(op):
        return "it keeps state or is random"
    if options.chooses_placement and op.type == "If":
        return "its branches are placed on their own"
    preferences = [_preference(op, engine, options) for engine in engines]
    return preferences[0] if all(preferences) else None


def _preference(op: Op, engine: Engine, options: Options) -> str | None:
    is_slower = options.chooses_placement and engine.is_slower_than_native(op)
    return "its native kernel is faster" if is_slower else None


def _has_empty_tensor(node: Node, analysis: Analysis) -> bool:
    """Caffe2 gives empty tensors shapes of its own. Later outputs are often empty by design."""
    main = map(analysis.types.get, (*node.inputs, *node.outputs[:1]))
    return any(t is not None and t.const is None and t.size == 0 for t in main)


def _has_scale_per_batch(node: Node, analysis: Analysis) -> bool:
    tensors = map(analysis.types.get, (*node.inputs, *node.outputs))
    return any(t is not None and t.quantization == PER_BATCH for t in tensors)


def _is_too_small(region: Region, analysis: Analysis, options: Options) -> bool:
    nodes = region.graph.nodes
    if region.engine == NATIVE or len(nodes) >= max(options.min_region_size, _LEAST_LIGHT_REGION):
        return False
    if not all(KERNELS.get(node.op) for node in nodes):
        return False
    if len(nodes) < options.min_region_size:
        return True
    emitted = analysis.conversion.emitted if analysis.conversion else {}
    if not options.chooses_placement or not all(node.op in emitted for node in nodes):
        return False
    op_types = {onnx_node.op_type for node in nodes for onnx_node in emitted[node.op]}
    return not any(t in _HEAVY_NODES or any(p in t for p in _HEAVY_PARTS) for t in op_types)
