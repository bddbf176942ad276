"""From files to a model: a dataflow graph, its weights, and what it takes as inputs."""

from __future__ import annotations

import math
import os
import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TypeAlias, cast

from c2conv.budget import one_budget
from c2conv.errors import ModelError, UnsupportedError, listed, warn
from c2conv.formats.checkpoints import Checkpoint, read_net_or_checkpoint, replica_of
from c2conv.formats.configured import Configured, is_config
from c2conv.formats.files import PathLike
from c2conv.formats.folders import only_stores, read_folder
from c2conv.formats.nets import NetSource
from c2conv.loading.building import build_net
from c2conv.loading.model import Model
from c2conv.loading.stored_blobs import Evidence, assign_roles
from c2conv.loading.training_nets import inference_net, reads_data_set
from c2conv.loading.value_info import ValueInfo, parse_value_info
from c2conv.loading.weights import Weights, run_init_net
from c2conv.netdef.blobs import Blob
from c2conv.netdef.dataflow import Graph, free_blobs, to_ssa, unread_outputs
from c2conv.netdef.net import Net, Op
from c2conv.netdef.schema import NetDef
from c2conv.ops.core.inference import closed
from c2conv.ops.core.types import TensorType
from c2conv.ops.onnxifi import frozen_blobs
from c2conv.ops.sequence.control_flow import blobs_read_first
from c2conv.ops.sequence.recurrent import trace_output
from c2conv.runtime.registry import KERNELS, has_effect

WeightSource: TypeAlias = NetSource | Mapping[str, Blob]
"""An init net in any of its forms, a checkpoint's path or bytes, or arrays by name."""

_PARAMETER = re.compile(r"[_./](w|b|W|weights?|bias)$")
_TRAINING_AID = re.compile(r"_(momentum|grad|moment(_?[12])?|squared_sum|mean_squares)$")


def read_sources(
    predict_net: NetSource, init_net: WeightSource | None
) -> tuple[Net, Net | Mapping[str, Blob] | None]:
    """Return the predict net and its weights. The net is built if a checkpoint comes alone."""
    is_path = isinstance(predict_net, str | os.PathLike)
    settings = Configured(predict_net if is_path else "")  # type: ignore[arg-type]
    settings = predict_net if isinstance(predict_net, Configured) else settings
    # A YAML config describes the net, so it may stand on either side of its checkpoint.
    if is_config(predict_net):
        return build_net(_weights_of_config(init_net), replace(settings, config=settings.path))
    if is_config(init_net):
        settings, init_net = replace(settings, config=cast(PathLike, init_net)), None

    predict: Net | None
    init: Net | Mapping[str, Blob] | None = None
    if is_path and os.path.isdir(settings.path):
        predict, init = read_folder(Path(settings.path), with_init=init_net is None)
    elif isinstance(found := read_net_or_checkpoint(predict_net, "the predict net"), Net):
        predict = found
    else:
        predict, init = found.predictor.net if found.predictor else None, found
    if predict is None:
        assert isinstance(init, Checkpoint)
        if init_net is None:
            return build_net(init, settings)
        predict = init.require_net()
    settings.refuse_settings()
    if isinstance(init_net, Mapping):
        init = init_net
    elif init_net is not None:
        init = read_net_or_checkpoint(init_net, "the init net")
    _check_roles(predict, init)
    return predict, init


def _weights_of_config(source: WeightSource | None) -> Checkpoint:
    if isinstance(source, Mapping):
        return source if isinstance(source, Checkpoint) else Checkpoint(source, "the weights")
    found = None if source is None else read_net_or_checkpoint(source, "the weights")
    if not isinstance(found, Checkpoint):
        raise ModelError(
            "the model is a YAML config, which needs its checkpoint. Give the .pkl file as the "
            "model, and this file as --config"
        )
    return found


def _check_roles(predict: Net, init: Net | Mapping[str, Blob] | None) -> None:
    if not only_stores(predict) or free_blobs(predict.ops):
        return
    if isinstance(init, Net) and free_blobs(init.ops):
        raise ModelError(
            "the predict net and the init net are swapped: the first only fills blobs, and the "
            "second reads them. Give the predict net first"
        )
    if not predict.external_outputs or (init is None and len(predict.ops) > 1):
        raise ModelError(
            "this is an init net: it only fills blobs, and computes nothing. Give the predict "
            "net first, and this file as its init net (--caffe2-init-net)"
        )


@one_budget()
def load_model(
    predict_net: NetSource,
    init_net: WeightSource | None = None,
    value_info: ValueInfo | None = None,
    outputs: Sequence[str] | None = None,
) -> Model:
    """`value_info` declares inputs; `outputs` replaces the net's own."""
    declared = parse_value_info(value_info)
    predict, init = read_sources(predict_net, init_net)
    stored = (
        {n for op in init.ops for n in op.outputs} if isinstance(init, Net) else {*(init or ())}
    )
    predictor = init.predictor if isinstance(init, Checkpoint) else None
    listed_inputs = predictor.inputs if predictor and predictor.net is predict else ()
    fed = dict.fromkeys(listed_inputs, "the predictor lists it")
    replica, untrained, is_whole = "", frozenset[str](), not outputs
    # A net that names its outputs, and comes with an init net, is meant to run as it is, if it can.
    if isinstance(init, Checkpoint) or not predict.external_outputs or reads_data_set(predict):
        asked = [outputs] if isinstance(outputs, str) else outputs or predict.external_outputs
        if derived := inference_net(predict, [*declared, *fed], asked, stored):
            predict, outputs, is_whole = derived.net, None, False
            replica, untrained = derived.replica, derived.untrained
            declared = {name.removeprefix(replica): d for name, d in declared.items()}
            fed = {name.removeprefix(replica): reason for name, reason in fed.items()}
            fed = dict.fromkeys(derived.inputs, "training read it from its data set") | fed
            stored = {name.removeprefix(replica) for name in stored}
    outer = stored.union(predict.external_inputs)
    ops = closed(predict.ops, outer.union(declared))
    free = free_blobs(ops)
    output_names = _output_names(predict, ops, outer, outputs)
    whole = to_ssa(ops, output_names)
    _check_aliases(whole)
    last_values = {b: v for node in whole.nodes for b, v in zip(node.op.outputs, node.outputs)}
    carried = blobs_read_first(ops, output_names).intersection(last_values)
    updates = {
        name: last_values[name]
        for name in free
        if name in carried and (name in stored or (isinstance(init, Mapping) and name in init))
    }
    graph, updates = _with_updates(whole, updates, is_whole)

    feedable = frozenset(outer.union(free) - frozen_blobs(ops))
    if unknown := [name for name in declared if name not in feedable]:
        candidates = [name for name in graph.sources if name not in stored]
        raise ModelError(
            f"the net reads no blob named {listed(unknown)}. "
            f"It reads {listed(candidates or graph.sources)}: correct the input's name"
        )
    weights = _weights(init, graph.sources, replica)

    reasons = {name: reason for name, reason in fed.items() if name in graph.sources}
    reasons |= dict.fromkeys(declared, "it was declared")
    for name in graph.sources:
        if name not in weights.blobs:
            reasons.setdefault(name, weights.lacking.get(name, "no init net fills it"))
    init_ops = init.ops if isinstance(init, Net) else ()
    names_all = bool(stored) and not any(op.type == "Load" for op in init_ops)
    undecided = Model(
        net=predict,
        graph=graph,
        output_names=output_names,
        stored=weights.blobs,
        lacking=weights.lacking,
        input_reasons=reasons,
        declared=declared,
        feedable=feedable,
        absent=frozenset(graph.sources if names_all else ()) - stored - weights.blobs.keys(),
    )
    freed = {value for node in whole.nodes if node.op.type == "Free" for value in node.outputs}
    evidence = Evidence(
        rewritten=[name for name in updates if TensorType.of(weights.blobs.get(name))],
        only_updated={n for n, value in updates.items() if value not in whole.used | freed},
        constant_filled={n for op in init_ops if op.type == "ConstantFill" for n in op.outputs},
        untrained=untrained,
        is_checkpoint=isinstance(init, Checkpoint),
        may_guess=value_info is None,
    )
    model = assign_roles(undecided, evidence)
    model = _with_state(model, whole, {name: updates[name] for name in model.state}, is_whole)
    if model.state and any(op.type == "Alias" for op in ops):
        _check_aliases(to_ssa([*ops, *ops], output_names))  # an alias lasts into the next run
    if is_whole and not predict.external_outputs:
        _warn_of_unused_weights(ops, init, model.output_names)

    order = dict.fromkeys([*predict.external_inputs, *free, *graph.sources, *declared])
    needed = {*model.graph.sources, *declared}
    reasons, optional = (
        {name: each[name] for name in order if name in each and name in needed}
        for each in (model.input_reasons, model.optional)
    )
    reasons |= dict.fromkeys(model.state, "it is state: the net reads it, then overwrites it")
    return replace(model, input_reasons=reasons, optional=optional)


def _with_updates(
    whole: Graph, updates: Mapping[str, str], keep_all: bool
) -> tuple[Graph, dict[str, str]]:
    """The pruned graph, with the operators that compute the blobs' next values.

    The updates that can reach an output in a later run are always kept. `keep_all` keeps the others
    too, except those of collectors, which would keep the net from being exported.
    """
    collecting = (n for n in whole.nodes if (rule := KERNELS.get(n.op)) and rule.droppable)
    collected = {value for node in collecting for value in node.outputs}
    kept = {name: value for name, value in updates.items() if keep_all and value not in collected}
    while True:
        graph = Graph(whole.nodes, (*whole.outputs, *kept.values())).pruned(has_effect)
        needed = {name: value for name, value in updates.items() if name in graph.sources}
        if needed == kept:
            return Graph(graph.nodes, whole.outputs), kept
        kept = needed


def _with_state(model: Model, whole: Graph, updates: Mapping[str, str], keep_all: bool) -> Model:
    """The model that returns the next values of its state, after its own outputs."""
    graph, updates = _with_updates(whole, updates, keep_all)
    added = {name: value for name, value in updates.items() if name not in model.output_names}
    graph = Graph(graph.nodes, (*graph.outputs, *added.values()))
    return replace(
        model,
        graph=graph,
        output_names=(*model.output_names, *added),
        stored={name: model.stored[name] for name in graph.sources if name in model.stored},
        state=tuple(updates),
        added_outputs=len(added),
    )


def _warn_of_unused_weights(
    ops: Sequence[Op], init: Net | Mapping[str, Blob] | None, outputs: Collection[str]
) -> None:
    """A binary net lists its outputs last, so one that is cut after an operator still parses."""
    used = {name for op in ops for name in (*op.inputs, *op.outputs)}
    if isinstance(init, Net):
        used.update(name for op in init.ops for name in op.inputs)
        fills = [op for op in init.ops if op.has("values") and math.prod(op.get_ints("shape")) > 1]
        names = [name for op in fills for name in op.outputs if not _TRAINING_AID.search(name)]
    else:  # a checkpoint also holds activations and the optimizer's state, so only names tell
        used = {name.removeprefix(replica_of(name)) for name in used}
        names = [n.removeprefix(replica_of(n)) for n in init or () if _PARAMETER.search(n)]
    if unused := [name for name in dict.fromkeys(names) if name not in used]:
        warn(
            f"no operator reads the weights {listed(unused)}, and the net names no outputs: it "
            f"ends in {listed(outputs)}. Is it cut short? If not, name the outputs (--outputs)"
        )


def _weights(init: Net | Mapping[str, Blob] | None, wanted: Sequence[str], replica: str) -> Weights:
    """`replica` is a prefix that the net's blobs lost, and that the stored ones may have."""
    names = {each: name for name in wanted for each in (name, replica + name)}
    if isinstance(init, Net):
        found = run_init_net(init, names)
    elif isinstance(init, Checkpoint):
        setup = init.predictor.init_net if init.predictor else Net(NetDef(), ())
        found = run_init_net(setup, [replica + name for name in wanted], init)
        rest = [name for name in wanted if replica + name not in found.blobs]
        found.blobs.update((name, init[name]) for name in rest if name in init)
        absent = [name for name in rest if name not in init]
        found.lacking.update(dict.fromkeys(absent, f"{init.label} has no such blobs"))
    else:
        found = Weights({name: init[name] for name in names if init and name in init})
    return Weights(
        {names[name]: blob for name, blob in found.blobs.items()},
        {names[name]: reason for name, reason in found.lacking.items()},
    )


def _output_names(
    net: Net, ops: Sequence[Op], outer: set[str], asked: Sequence[str] | None
) -> tuple[str, ...]:
    names = tuple([asked] if isinstance(asked, str) else asked or _listed_outputs(net, ops))
    known = outer.union(*(op.inputs + op.outputs for op in ops))
    if unknown := [name for name in names if name not in known]:
        raise ModelError(
            f"no operator writes the output {listed(unknown)}. Is the net cut short? "
            f"It ends in {listed(unread_outputs(ops)) or 'nothing'}: name outputs with --outputs"
        )
    if not (names := names or unread_outputs(ops)):
        raise ModelError("the net has no operators with outputs. Give the model's predict net")
    return names


def _listed_outputs(net: Net, ops: Sequence[Op]) -> list[str]:
    """Caffe2's mobile exporter lists all that nothing reads, even a mask that is never set."""
    writers = {name: op for op in ops for name in op.outputs}
    unset = [
        name
        for name in net.external_outputs
        if (op := writers.get(name)) and op.type == "Dropout" and op.get_bool("is_test")
        if name != op.outputs[0]
    ]
    if unset:
        warn(f"the output {listed(unset)} is left out: Dropout sets no mask under is_test")
    # It also lists what a recurrent operator keeps for its gradient, which is not a tensor.
    unset += [name for op in ops if op.type == "RecurrentNetwork" for name in trace_output(op)]
    return [name for name in net.external_outputs if name not in unset]


def _check_aliases(graph: Graph) -> None:
    """Caffe2's Alias shares storage, so writing one name changes the other. Our values don't."""
    last_read = {name: index for index, node in enumerate(graph.nodes) for name in node.inputs}
    last_read |= dict.fromkeys(graph.outputs, len(graph.nodes))
    sharing: dict[str, dict[str, str]] = {}  # for a blob, the blobs and values on its storage
    for index, node in enumerate(graph.nodes):
        op = node.op
        for blob in op.outputs if sharing else ():
            group = sharing.pop(blob, {})
            group.pop(blob, None)
            stale = [name for name, value in group.items() if last_read.get(value, -1) > index]
            if stale and op.type != "Alias":
                raise UnsupportedError(
                    f"it overwrites {blob!r} while its alias {stale[0]!r} is still to be read. "
                    "Replace the Alias with a Copy, or give this output a new name",
                    op.place,
                )
        if op.type == "Alias" and op.inputs and op.outputs:
            group = sharing.setdefault(op.inputs[0], {op.inputs[0]: node.inputs[0]})
            group[op.outputs[0]] = node.outputs[0]
            sharing[op.outputs[0]] = group
