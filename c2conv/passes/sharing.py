"""Plan how a net's blobs can be shared, from its inputs' types or from shape hints."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace

from c2conv.budget import one_budget
from c2conv.errors import ModelError, listed
from c2conv.formats.nets import NetSource
from c2conv.loading.hints import ShapeHints, load_hinted
from c2conv.loading.model import Model
from c2conv.loading.samples import sample_types
from c2conv.loading.sources import WeightSource, read_sources
from c2conv.netdef.net import Net
from c2conv.netdef.schema import NetDef
from c2conv.ops.core.inference import graph_of, infer
from c2conv.ops.core.roles import types_past_errors
from c2conv.ops.core.types import TensorType
from c2conv.runtime.executor import evaluate
from c2conv.runtime.memory.sharing import Sharing, plan_sharing


@one_budget()
def plan_memonger(
    predict_net: NetSource,
    init_net: WeightSource | None = None,
    shape_hints: ShapeHints | None = None,
    dont_share_blobs: Collection[str] = (),
    outputs: Sequence[str] | None = None,
) -> Sharing:
    predict, init = read_sources(predict_net, init_net)
    model, hinted = load_hinted(predict, init, shape_hints, outputs)
    keep = [dont_share_blobs] if isinstance(dont_share_blobs, str) else [*dont_share_blobs]
    blobs = {name for op in predict.ops for name in op.inputs + op.outputs}
    if unknown := [name for name in keep if name not in blobs and name not in model.feedable]:
        raise ModelError(f"the net has no blob {listed(unknown)} to keep. Correct the name")
    if shape_hints:
        infer(model.graph, model.source_types | hinted, evaluate)  # reports hints that do not fit
    untrained = _untrained_types(model, init) if isinstance(init, Net) else {}
    return sharing_of(model, untrained | hinted, keep)


def sharing_of(
    model: Model, known: Mapping[str, TensorType] | None = None, keep: Collection[str] = ()
) -> Sharing:
    """How a model's blobs can be shared, and its memory before and after.

    Sizes that the inputs leave open are usual ones, at a batch of 1. `known` adds to the types
    that the model knows.
    """
    header = NetDef()  # it lists the outputs, since sharing changes which blobs nothing reads
    header.CopyFrom(model.net.header)
    if model.net.external_outputs != model.own_outputs:
        header.external_output[:] = model.own_outputs
    net = replace(model.net, header=header)
    graph = graph_of(net, model.feedable, model.output_names)
    sized = {name: t for name, t in sample_types(model).items() if name in model.source_types}
    types = types_past_errors(graph, {**model.source_types, **sized, **(known or {})}, evaluate)
    sharing = plan_sharing(net, graph, types, model.feedable.union(keep))
    return replace(sharing, inputs={name: types[name] for name in sized})


def _untrained_types(model: Model, init: Net) -> dict[str, TensorType]:
    """Random fills hold no weights, but they do tell their shapes."""
    names = [name for name in model.missing_weights if name in model.lacking]
    graph = graph_of(init, (), names).pruned()
    types = types_past_errors(graph, {}, None)
    return {name: types[value] for name, value in zip(names, graph.outputs) if value in types}
