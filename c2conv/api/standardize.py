"""Rewrite the Caffe2 operators in an ONNX model as standard nodes."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

import onnx
import onnx_ir as ir
from onnx_ir.passes import common as passes

from c2conv import progress
from c2conv.budget import one_budget
from c2conv.converters import caffe2_nodes
from c2conv.converters.opsets import upgraded
from c2conv.converters.to_caffe2.graph import types_at_caffe2_nodes
from c2conv.converters.to_onnx.driver import Conversion
from c2conv.converters.to_onnx.passes import finish_for, run_passes
from c2conv.converters.to_onnx.registry import DEFAULT_OPSET
from c2conv.converters.to_onnx.rewriting import names_in
from c2conv.converters.to_onnx.targets.catalog import target_named
from c2conv.converters.to_onnx.targets.precision import Need
from c2conv.converters.to_onnx.targets.workarounds import Fault
from c2conv.errors import OperatorError, Place, UnsupportedError, UnsupportedNetError
from c2conv.formats.onnx_reader import OnnxSource, load_onnx
from c2conv.loading.fingerprint import SOURCE_KEY, onnx_fingerprint
from c2conv.loading.onnx_model import without_weight_inputs
from c2conv.netdef.dataflow import Namer
from c2conv.netdef.net import Net
from c2conv.ops.core.arguments import warn_of_unread_arguments
from c2conv.ops.core.inference import graph_of
from c2conv.ops.core.types import TensorType
from c2conv.runtime.executor import evaluate
from c2conv.version import __version__

_DOMAINS = (caffe2_nodes.OWN_DOMAIN, caffe2_nodes.PYTORCH_DOMAIN, caffe2_nodes.ATEN_DOMAIN)
_ADVICE = "`c2conv run` and `c2conv.run_model` need no standard form for Caffe2's operators."


@one_budget()
def standardize(
    model: OnnxSource, opset: int | None = None, target: str | None = None
) -> onnx.ModelProto:
    """Rewrite an ONNX model that holds Caffe2 operators, as Detectron2's do, as standard ONNX.

    Args:
        model: A ModelProto, a file's bytes or a path.
        opset: The result's opset: by default 18, or the model's own if that is newer.
        target: The runtime that will run the model, as for `caffe2_to_onnx`.
    """
    return ir.to_proto(standardized(load_onnx(model), opset, target))


def standardized(
    proto: onnx.ModelProto, opset: int | None = None, target: str | None = None
) -> ir.Model:
    runtime = target_named(target)
    # A target's table applies to the whole model, and the default one only to the new nodes.
    faults = () if target else runtime.faults
    model = without_weight_inputs(proto)
    passes.InlinePass()(model)
    passes.RemoveUnusedNodesPass()(model)
    if opset is None:
        opset = max(model.opset_imports.get("", 0), DEFAULT_OPSET)
    places = _mark_caffe2_nodes(model)
    with progress.task("Converting"):
        types = types_at_caffe2_nodes(ir.to_proto(model), evaluate)
        model = upgraded(model, opset)
        namer = Namer(names_in(model.graph))
        problems = []
        for node in [node for node in model.graph.all_nodes() if node.domain in _DOMAINS]:
            try:
                _replace(node, types.get(node.name or ""), model, opset, namer, faults)
            except OperatorError as error:
                problems.append(OperatorError(error.cause, places[node.name or ""]))
    if problems:
        raise UnsupportedNetError("rewrite the model as standard ONNX", problems, _ADVICE)
    model.opset_imports[""] = opset
    for domain in _DOMAINS:
        model.opset_imports.pop(domain, None)
    needed = onnx.helper.find_min_ir_version_for([onnx.helper.make_opsetid("", opset)])
    model.ir_version = max(model.ir_version, needed)
    passes.RemoveUnusedNodesPass()(model)
    passes.IdentityEliminationPass()(model)
    # A file that c2conv exported keeps the hash of its Caffe2 model.
    model.metadata_props.setdefault(SOURCE_KEY, onnx_fingerprint(proto))
    model.metadata_props["c2conv.version"] = __version__
    return finish_for(runtime, model) if target else model


def _mark_caffe2_nodes(model: ir.Model) -> dict[str, Place]:
    """Give each a name of its own, which finds it again after the change of opset."""
    namer, places = Namer([""]), {}
    for index, node in enumerate(model.graph.all_nodes()):
        if node.op_type == "ATen":
            node.domain = caffe2_nodes.ATEN_DOMAIN
        node.name = namer.fresh(node.name or node.op_type)
        if node.domain in _DOMAINS:
            model.opset_imports.setdefault(node.domain, 1)
            places[node.name] = Place(node.op_type, index, node.outputs[0].name or "")
    return places


def _replace(
    node: ir.Node,
    types: Sequence[TensorType | None] | None,
    model: ir.Model,
    opset: int,
    namer: Namer,
    faults: Sequence[Fault],
) -> None:
    proto = ir.to_proto(node)
    if not caffe2_nodes.is_caffe2_node(proto):
        raise UnsupportedError("of PyTorch's domain, only the ATen operator is known")
    net = caffe2_nodes.net_of(proto, types or ())
    types = caffe2_nodes.kept_inputs(proto, net, types or ())
    used = {
        blob: value
        for blob, value in zip(net.external_output, node.outputs)
        if value.uses() or value.is_graph_output()
    }
    graph = graph_of(Net.from_proto(net), net.external_input, list(used))
    sources = {blob: t for blob, t in zip(net.external_input, types) if t is not None}
    conversion = Conversion(graph, sources, opset, evaluate)
    for problem in conversion.problems.values():
        raise problem
    if not conversion.emitted:
        raise UnsupportedError("the type or rank of its input is unknown")
    # Any node of the model may read the results.
    part = run_passes(conversion.model(), faults, Need.CRITICAL).graph
    warn_of_unread_arguments(step.op for step in graph.nodes)
    present = [value for value in node.inputs if value is not None]
    given = dict(zip(net.external_input, caffe2_nodes.kept_inputs(proto, net, present)))
    inputs = [given[value.name or ""] for value in part.inputs]
    _splice(part, inputs, node, used.values(), model, namer)


def _splice(
    part: ir.Graph,
    inputs: Sequence[ir.Value],
    node: ir.Node,
    used: Iterable[ir.Value],
    model: ir.Model,
    namer: Namer,
) -> None:
    """Move the nodes of `part` to where `node` stands."""
    graph, nodes, outputs = node.graph, list(part), list(part.outputs)
    assert graph is not None
    constants = list(part.initializers.values())
    part.initializers.clear()
    part.outputs.clear()
    inner = [value for body in part.subgraphs() for value in body.inputs]
    inner += [value for step in part.all_nodes() for value in step.outputs]
    for step in part.all_nodes():
        step.name = namer.fresh(step.name or "")
    for value in inner + constants:
        value.name = namer.fresh(value.name or "")
    for constant in constants:
        model.graph.register_initializer(constant)
    ir.convenience.replace_all_uses_with(list(part.inputs), inputs)
    part.remove(nodes)
    graph.insert_before(node, nodes)
    for old, new in zip(used, outputs):
        new.name = old.name
        old.replace_all_uses_with(new, replace_graph_outputs=True)
    for value in inner:  # these names of sizes mean nothing in the rest of the model
        if value.shape is not None:
            value.shape = ir.Shape([d if isinstance(d, int) else None for d in value.shape])
    graph.remove(node, safe=True)
