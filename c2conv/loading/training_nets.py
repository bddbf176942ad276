"""The inference net inside a training net."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from itertools import takewhile

from c2conv.errors import ModelError, listed, warn
from c2conv.formats.checkpoints import first_replica, replica_of
from c2conv.netdef.build import make_argument, make_net, make_op
from c2conv.netdef.dataflow import Graph, Namer, Node, free_blobs, to_ssa, unread_outputs
from c2conv.netdef.net import Net, Op
from c2conv.netdef.schema import OperatorDef
from c2conv.ops.core.inference import closed
from c2conv.ops.core.roles import weight_values

_DECODERS = ("ImageInput", "VideoInput")
_PLAIN_DEQUEUES = ("DequeueBlobs", "SafeDequeueBlobs")
_READERS = frozenset(
    {*_DECODERS, "TensorProtosDBInput", "TextFileReaderRead", "ReadNextBatch", "ReadRandomBatch"}
    | {*_PLAIN_DEQUEUES, "WeightedSampleDequeueBlobs", "DequeueRebatchingQueue"}
)
_SOFTMAX_LOSSES = ("SoftmaxWithLoss", "SpatialSoftmaxWithLoss")
_CRITERIA = frozenset(
    """Accuracy BernoulliJSD CrossEntropy LabelCrossEntropy MultiClassAccuracy PairWiseLoss
    SelectSmoothL1Loss SigmoidCrossEntropyLoss SigmoidCrossEntropyWithLogits SigmoidFocalLoss
    SmoothL1Loss SoftmaxFocalLoss WeightedSigmoidCrossEntropyWithLogits""".split()  # noqa: SIM905
)
"""Losses and metrics whose first input is the prediction."""
_DISTANCES = ("SquaredL2Distance", "L1Distance")
_FORWARD_GRADIENT_TYPES = ("StopGradient", "ScaleGradient", "ZeroGradient")
_TEST_MODE_INPUTS = {"SpatialBN": 5, "Dropout": 1}


@dataclass(frozen=True)
class InferenceNet:
    net: Net
    inputs: tuple[str, ...]
    """The blobs that a reader made, or at which the net was cut."""
    untrained: frozenset[str]
    """What it reads and training never updated, if it trained: feeds, or constants."""
    replica: str
    """The prefix that was stripped from the blobs' names."""


def _is_backward(op: Op) -> bool:
    """Old nets do not mark their gradient operators."""
    return (
        op.proto.is_gradient_op
        or (op.type.endswith(("Gradient", "Grad")) and op.type not in _FORWARD_GRADIENT_TYPES)
        or any(name.endswith("_autogen_grad") for name in op.outputs)
    )


def reads_data_set(net: Net) -> bool:
    """Whether feeds must take the place of a reader. A net may fill a plain queue by itself."""
    return any(op.type in _READERS and op.type not in _PLAIN_DEQUEUES for op in net.ops)


def inference_net(
    net: Net, inputs: Collection[str], outputs: Sequence[str], stored: Collection[str]
) -> InferenceNet | None:
    """None for a net that neither trains nor reads a data set, or whose gradients are asked for.

    `inputs` are blobs that the caller will feed. With no `outputs`, those are the predictions.
    """
    forward = list(takewhile(lambda op: not _is_backward(op), net.ops))
    readers = [op for op in forward if op.type in _READERS]
    if len(forward) == len(net.ops) and not readers:
        return None
    written = {name for op in forward for name in op.outputs}
    replica = first_replica(written)

    def scoped(name: str) -> str:
        return name if name in written or replica + name not in written else replica + name

    later = {name for op in net.ops[len(forward) :] for name in op.outputs}
    outputs = [scoped(name) for name in outputs]
    if not forward or any(name in later - written for name in outputs):
        return None
    from_readers = [name for op in readers for name in op.outputs]
    ops = closed([op for op in forward if op not in readers], {*stored, *net.external_inputs})
    cuts = [n for n in map(scoped, inputs) if n in written and n not in free_blobs(ops)]
    graph, blobs = _cut(to_ssa(ops, outputs), cuts)
    graph = _needed(Graph(graph.nodes, graph.outputs or _predictions(graph, later, replica)))

    _check_names(graph, blobs, cuts)
    derived = make_net(
        [], [], outputs or [blobs.get(v, v) for v in graph.outputs], net.name or None
    )
    namer = Namer([*blobs.values(), *graph.sources])
    steps = [(n.op.index, op) for n in graph.nodes for op in _for_inference(n, graph, namer)]
    sources = [blobs.get(value, value) for value in graph.sources]
    fed = [name for name in dict.fromkeys([*from_readers, *cuts]) if name in sources]
    order = [*fed, *(name for name in net.external_inputs if name in sources), *sources]
    derived.external_input.extend(dict.fromkeys(order))
    if not _can_strip(replica, [op for _, op in steps], sources):
        replica = ""
    for names in (
        derived.external_input,
        derived.external_output,
        *(side for _, op in steps for side in (op.input, op.output)),
    ):
        names[:] = [name.removeprefix(replica) for name in names]
    result = Net(derived, tuple(Op(op, index) for index, op in steps))
    _report(net, result, readers, [name.removeprefix(replica) for name in cuts], replica)
    untrained = {*sources} - later - weight_values(graph) if later else ()
    return InferenceNet(
        result,
        tuple(name.removeprefix(replica) for name in fed),
        frozenset(name.removeprefix(replica) for name in untrained),
        replica,
    )


def _cut(graph: Graph, cuts: Collection[str]) -> tuple[Graph, dict[str, str]]:
    """The graph without what makes the last values of the blobs `cuts`, and each value's blob."""
    blobs = {v: name for node in graph.nodes for v, name in zip(node.outputs, node.op.outputs)}
    last = {name: value for value, name in blobs.items() if name in cuts}
    nodes = tuple(node for node in graph.nodes if set(node.outputs).isdisjoint(last.values()))
    return Graph(nodes, graph.outputs), blobs


def _predictions(graph: Graph, updated: set[str], replica: str) -> tuple[str, ...]:
    """What the losses and metrics compare with the labels."""
    learned = (updated | weight_values(graph)).intersection(graph.sources)
    found: dict[str, None] = {}
    for node in graph.nodes:
        sides = [name for name in node.inputs if name in learned]
        if sides:
            learned.update(node.outputs)
        if not sides or not node.outputs or replica_of(node.outputs[0]) not in ("", replica):
            continue
        if node.op.type in _SOFTMAX_LOSSES:
            found[node.outputs[0]] = None
        elif node.op.type in _CRITERIA:
            found[node.inputs[0]] = None
        elif node.op.type in _DISTANCES and len(sides) == 1:
            found[sides[0]] = None
    if not found and not updated:  # a test net needs no loss, and ends in its predictions
        read = {name for node in graph.nodes for name in node.inputs}
        last = [name for node in graph.nodes for name in node.outputs[:1] if name not in read]
        last = [name for name in last if replica_of(name) in ("", replica)]
        found = dict.fromkeys([name for name in last if name in learned] or last)
    if not found:
        ends = unread_outputs([node.op for node in graph.nodes])
        raise ModelError(
            "this is a training net, and no known loss tells what it predicts. Its forward pass "
            f"ends in {listed(ends) or 'nothing'}: name the blobs before the loss with --outputs"
        )
    return tuple(found)


def _needed(graph: Graph) -> Graph:
    """Pruned, and without the inputs that only training reads: labels, and a batch's sums."""
    live, nodes = set(graph.outputs), []
    for node in reversed(graph.nodes):
        if not live.isdisjoint(node.outputs):
            is_softmax = node.op.type in _SOFTMAX_LOSSES and live.isdisjoint(node.outputs[1:])
            count = 1 if is_softmax else _TEST_MODE_INPUTS.get(node.op.type)
            nodes.append(Node(node.op, node.inputs[:count], node.outputs))
            live.update(nodes[-1].inputs)
    return Graph(tuple(reversed(nodes)), graph.outputs)


def _check_names(graph: Graph, blobs: Mapping[str, str], cuts: Collection[str]) -> None:
    """Inputs and outputs go by their blobs' names, which must then mean the same values."""
    last = {blobs[value]: value for node in graph.nodes for value in node.outputs}
    reused = [name for name in cuts if name in last]
    reused += [blobs[v] for v in graph.outputs if last.get(blobs.get(v, v), v) != v]
    if reused:
        raise ModelError(
            f"this training net needs several values of the blob {listed(reused)}. "
            "Choose other inputs (--input) or outputs (--outputs)"
        )


def _for_inference(node: Node, graph: Graph, namer: Namer) -> list[OperatorDef]:
    op = node.op.to_proto()
    op.ClearField("device_option")
    needs_only_first = graph.used.isdisjoint(node.outputs[1:])
    if op.type == "StopGradient" and op.input == op.output:
        return []
    if op.type in _SOFTMAX_LOSSES and needs_only_first:
        return _softmax(node.op, namer)
    if op.type in _TEST_MODE_INPUTS or node.op.has("is_test"):
        _set(op, "is_test", 1)
        del op.input[len(node.inputs) :]
        if needs_only_first and op.type in (*_TEST_MODE_INPUTS, "GroupNorm", "RoIPool"):
            del op.output[1:]
    if op.type.startswith("Sparse") and op.type.endswith("DropoutWithReplacement"):
        _set(op, "ratio", 0.0)
    return [op]


def _set(op: OperatorDef, name: str, value: float) -> None:
    others = [argument for argument in op.arg if argument.name != name]
    del op.arg[:]
    op.arg.extend([*others, make_argument(name, value)])


def _softmax(op: Op, namer: Namer) -> list[OperatorDef]:
    x, y = op.inputs[:1], op.outputs[:1]
    if op.type == "SoftmaxWithLoss":
        return [make_op("Softmax", x, y, axis=op.get_int("axis", 1))]
    scores, shares = ([namer.fresh(f"{y[0]}_nhwc")] for _ in range(2))
    return [
        make_op("NCHW2NHWC", x, scores),
        make_op("Softmax", scores, shares, axis=3),
        make_op("NHWC2NCHW", shares, y),
    ]


def _can_strip(replica: str, ops: Sequence[OperatorDef], sources: Sequence[str]) -> bool:
    """Not where names would clash, or where arguments hold names too, as nested nets do."""
    names = {*sources, *(name for op in ops for name in op.output)}
    return (
        all(replica_of(name) in ("", replica) for name in names)
        and len({name.removeprefix(replica) for name in names}) == len(names)
        and not any(replica.encode() in a.SerializeToString() for op in ops for a in op.arg)
    )


def _report(whole: Net, net: Net, readers: Sequence[Op], cuts: Sequence[str], replica: str) -> None:
    notes = [
        f"this net trains or reads a data set. Its inference net has {len(net.ops)} of the "
        f"{len(whole.ops)} operators, in test mode, and returns {listed(net.external_outputs)}"
    ]
    if replica:
        notes.append(f"It is the replica {replica!r}, without that prefix")
    if cuts:
        notes.append(f"It starts at the last value of {listed(cuts)}: what made that is dropped")
    if decoders := [op.type for op in readers if op.type in _DECODERS]:
        notes.append(
            f"Do what {decoders[0]} did before you feed it: BGR, scale, crop, mean and std"
        )
    warn(". ".join(notes))
