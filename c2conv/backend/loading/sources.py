"""From files to a model: a dataflow graph, its weights, and what it takes as inputs."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TypeAlias

from c2conv.backend.loading.model import Model
from c2conv.backend.loading.training_nets import inference_net, saved_feeds
from c2conv.backend.loading.value_info import ValueInfo, parse_value_info
from c2conv.backend.loading.weights import Weights, run_init_net
from c2conv.errors import ModelError, UnsupportedError, listed, warn
from c2conv.formats.checkpoints import Checkpoint, read_net_or_checkpoint
from c2conv.formats.folders import only_stores, read_folder
from c2conv.formats.nets import NetSource
from c2conv.netdef.blobs import Blob
from c2conv.netdef.dataflow import Graph, free_blobs, to_ssa, unread_outputs
from c2conv.netdef.net import Net, Op
from c2conv.netdef.schema import NetDef
from c2conv.ops.inference import closed
from c2conv.ops.onnxifi import frozen_blobs
from c2conv.ops.roles import find_placeholders, stored_image_sizes
from c2conv.runtime.registry import has_effect

WeightSource: TypeAlias = NetSource | Mapping[str, Blob]
"""An init net in any of its forms, a checkpoint's path or bytes, or arrays by name."""


def read_sources(
    predict_net: NetSource, init_net: WeightSource | None
) -> tuple[Net, Net | Mapping[str, Blob] | None]:
    init: Net | Mapping[str, Blob] | None = None
    if isinstance(predict_net, str | os.PathLike) and os.path.isdir(predict_net):
        predict, init = read_folder(Path(predict_net), with_init=init_net is None)
    elif isinstance(found := read_net_or_checkpoint(predict_net, "the predict net"), Net):
        predict = found
    else:
        predict, init = found.require_net(), found
    if isinstance(init_net, Mapping):
        init = init_net
    elif init_net is not None:
        init = read_net_or_checkpoint(init_net, "the init net")
    _check_roles(predict, init)
    return predict, init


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
    replica, untrained = "", frozenset[str]()
    # A net that names its outputs, and comes with an init net, is meant to run as it is.
    if isinstance(init, Checkpoint) or not predict.external_outputs:
        asked = [outputs] if isinstance(outputs, str) else outputs or predict.external_outputs
        if derived := inference_net(predict, [*declared, *fed], asked, stored):
            predict, outputs = derived.net, None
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
    graph = whole.pruned(has_effect)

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
    if untrained:
        reasons |= saved_feeds(graph, untrained.intersection(weights.blobs), reasons)
    reasons |= find_placeholders(graph, weights.blobs, reasons, guess=value_info is None)
    for name, reason in stored_image_sizes(graph, weights.blobs).items():
        if not declared:
            reasons.setdefault(name, reason)
        elif name not in reasons:
            warn(f"{name!r} keeps its stored value, though {reason}. Declare it as an input too")
    order = dict.fromkeys([*predict.external_inputs, *free, *graph.sources, *declared])
    return Model(
        net=predict,
        graph=graph,
        output_names=output_names,
        stored=weights.blobs,
        lacking=weights.lacking,
        input_reasons={name: reasons[name] for name in order if name in reasons},
        declared=declared,
        feedable=feedable,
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
