"""The gradients of If, While and Do.

Each net of the forward operator becomes a Do that keeps the values of every run in a scope of its
own, its tape. The backward pass takes the runs off the tapes in reverse order. Meanwhile it carries
one blob for each outer blob, which holds the gradient of the value that this blob had at that
point. A carried gradient may be a scalar 0, since the shape of an overwritten value is not known.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass
from functools import cache

from c2conv.compat.building.control_ops import make_do
from c2conv.compat.execution.control_flow import NETS
from c2conv.compat.gradients.builder import GradientBuilder
from c2conv.errors import UnsupportedError, listed
from c2conv.netdef.build import make_net, make_op
from c2conv.netdef.dataflow import Namer
from c2conv.netdef.net import Net, Op
from c2conv.netdef.schema import NetDef, OperatorDef
from c2conv.ops.core.inference import closed
from c2conv.ops.core.nested import Block
from c2conv.ops.sequence.control_flow import inner_names

_TAPE = "gradient_tape"


def with_outer_blobs(ops: Iterable[Op], known: Iterable[str]) -> list[Op]:
    """Make each If, While and Do list all that it reads, and the old values that it may keep."""
    defined, result = set(known), []
    for op in ops:
        if op.type in NETS and not op.proto.is_gradient_op:
            (op,) = closed([op], defined)
        defined.update(op.inputs, op.outputs)
        result.append(op)
    return result


@dataclass(frozen=True)
class _Body:
    """A nested net, and the names that it has for the outer blobs."""

    net: Net
    names: dict[str, str]
    writes: list[str]  # by their outer names

    @classmethod
    def of(cls, op: Op, key: str) -> _Body:
        net = op.get_net(key)
        if op.type != "Do" and [inner.type for inner in net.ops] == ["Do"]:
            return cls.of(net.ops[0], "net")
        if op.type == "Do" and op.proto.input[-1].startswith(_TAPE):
            raise UnsupportedError("it has a gradient already. Pass all losses in one call")
        names = inner_names(op) if op.type == "Do" else None
        block = Block.of(net, (*op.inputs, *op.outputs) if names is None else names.values())
        if names is None:
            names = {name: name for name in (*block.reads, *block.writes)}
        if unbound := [name for name in block.reads if name not in names.values()]:
            raise UnsupportedError(f"its gradient cannot reach {listed(unbound)} in an earlier Do")
        return cls(net, names, [outer for outer, inner in names.items() if inner in block.writes])


@dataclass(frozen=True)
class _Reversal:
    """A body that saves what its gradient needs, and one run of that gradient."""

    forward: OperatorDef
    backward: OperatorDef
    reached: list[str]  # the outer blobs whose old values get a gradient


def _reverse(
    g: GradientBuilder, body: _Body, live: Collection[str], carried: Callable[[str], str], tape: str
) -> _Reversal:
    """Differentiate a copy of a body, where the outer blobs in `live` have gradients after it."""
    ops, names = [op.to_proto() for op in body.net.ops], body.names
    fresh = Namer([*names.values(), *(n for op in ops for n in (*op.input, *op.output))]).fresh
    seeds = {outer: fresh(f"{names[outer]}_seed") for outer in body.writes if outer in live}
    last = ops[-1] if ops else None
    inner_seeds = {names[outer]: seed for outer, seed in seeds.items()}
    found = g.add_backward_pass(ops, inner_seeds, outer=names.values())
    count = next((index + 1 for index, op in enumerate(ops) if op is last), 0)
    reached = {outer: found[inner] for outer, inner in names.items() if inner in found}
    if sparse := [outer for outer, gradient in reached.items() if not isinstance(gradient, str)]:
        raise UnsupportedError(f"{listed(sparse)} gets a sparse gradient in it. Use EnsureDense")

    local = {outer: fresh(f"{names[outer]}_outside") for outer in (*seeds, *reached)}
    steps = []
    for outer, seed in seeds.items():
        steps += _widened(make_op("ConstantFill", [names[outer]], [seed], value=0.0), local[outer])
    steps += ops[count:]
    for outer, total in local.items():
        if outer not in reached:
            steps.append(make_op("ConstantFill", [], [total], shape=[], value=0.0))
        elif outer in body.writes:
            steps.append(make_op("Copy", [str(reached[outer])], [total]))
        else:  # Caffe2 cannot add in place where that widens a scalar
            steps.append(make_op("Add", [total, str(reached[outer])], [added := fresh("sum")]))
            steps.append(make_op("Copy", [added], [total]))

    def net_of(ops: list[OperatorDef], suffix: str = "") -> NetDef:
        net = make_net(ops, name=f"{body.net.name}/{tape}{suffix}")
        if body.net.header.HasField("device_option"):
            net.device_option.CopyFrom(body.net.header.device_option)
        return net

    old = [outer for outer in names if outer not in body.writes or outer in g.op.inputs]
    reads, writes = ({outer: names[outer] for outer in side} for side in (old, body.writes))
    forward = make_do(net_of(ops[:count]), reads, writes, tape, copy_external_blobs=True)
    links = {carried(outer): inner for outer, inner in local.items()}
    backward = make_do(net_of(steps, "_grad"), links, links, tape)
    backward.is_gradient_op = True
    return _Reversal(forward, backward, list(reached))


def _widened(zeros: OperatorDef, gradient: str) -> list[OperatorDef]:
    """Return operators that add a carried gradient to the zeros of a fill, which sets its shape."""
    return [zeros, make_op("Add", [zeros.output[0], gradient], zeros.output)]


def control_flow_gradient(g: GradientBuilder) -> None:
    op, fresh = g.op, g.edit_forward_pass()
    bodies = {key: _Body.of(op, key) for key in NETS[op.type] if op.has(key)}
    tapes = {key: fresh(_TAPE) for key in bodies}
    carried = cache(lambda blob: fresh(f"{blob}_carried_grad"))
    given = {blob: g.dy(index) for index, blob in enumerate(op.outputs) if g.upstream(index)}

    # In a loop, a blob that reaches a loss in the next turn needs a gradient in this one too.
    live = dict.fromkeys(given)
    while True:
        parts = {key: _reverse(g, body, live, carried, tapes[key]) for key, body in bodies.items()}
        before = len(live)
        live |= {blob: None for part in parts.values() for blob in part.reached}
        if op.type != "While" or len(live) == before:
            break

    for blob in live:
        if blob in given:
            g.emit("Copy", [given[blob]], [carried(blob)])
        else:
            g.emit("ConstantFill", [], [carried(blob)], shape=[], value=0.0)
    g.before += [make_op("CreateScope", [], [tape]) for tape in tapes.values()]
    _emit_backward(g, parts, [*map(carried, live), *tapes.values()], fresh)
    for index, blob in enumerate(op.inputs):
        if blob in live:
            g.before.append(make_op("Shape", [blob], [shape := fresh(f"{blob}_shape")]))
            zeros = make_op("ConstantFill", [shape], [g.dx(index)], input_as_shape=1, value=0.0)
            for each in _widened(zeros, carried(blob)):
                g.emit(each.type, each.input, each.output).arg.extend(each.arg)
    _replace_bodies(op.proto, {key: part.forward for key, part in parts.items()})


def _emit_backward(
    g: GradientBuilder, parts: dict[str, _Reversal], blobs: list[str], fresh: Callable[[str], str]
) -> None:
    steps, flag = {key: part.backward for key, part in parts.items()}, fresh("gradient_condition")
    if g.op.type == "Do":
        g.ops.append(steps["net"])
    elif g.op.type == "If":
        g.before.append(make_op("Copy", g.op.inputs[:1], [flag]))
        nets = {key: make_net([step], name=fresh(f"{key}_grad")) for key, step in steps.items()}
        g.emit("If", [flag, *blobs], blobs, **nets)
    else:
        # The forward order is cond_net, and then loop_net and cond_net for each turn.
        body = steps.pop("loop_net")
        rest = [*steps.values(), make_op("HasScope", body.input[-1:], [flag])]
        rest[-1].is_gradient_op = True
        g.ops += rest
        g.emit("While", [flag, *blobs], [flag, *blobs], loop_net=make_net([body, *rest], name=flag))


def _replace_bodies(op: OperatorDef, taped: dict[str, OperatorDef]) -> None:
    if op.type == "Do":
        del op.input[:], op.output[:], op.arg[:]
        op.MergeFrom(taped["net"])
        return
    for argument in op.arg:
        if do := taped.get(argument.name):
            argument.n.CopyFrom(make_net([do], name=argument.n.name or do.input[-1]))
            op.input.append(do.input[-1])
            op.output.append(do.input[-1])
