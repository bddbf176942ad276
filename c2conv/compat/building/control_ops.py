"""Build If, While and Do operators from the nets that they run.

Each such net is wrapped in a Do, so a blob that it makes stays local unless it is in the lexical
scope, which is the set of outer blobs that the net may write.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Any

from c2conv.compat.building.operators import BlobReference, full_names
from c2conv.netdef.build import make_net, make_op
from c2conv.netdef.dataflow import free_blobs
from c2conv.netdef.net import Op
from c2conv.netdef.schema import NetDef, OperatorDef


def make_do(
    net: NetDef, reads: Mapping[str, str], writes: Mapping[str, str], scope: str, **arguments: Any
) -> OperatorDef:
    """Make a Do. `reads` and `writes` map outer blobs to their names in `net`."""
    listed, names = [*reads, *writes], {**reads, **writes}
    return make_op(
        "Do",
        [*reads, scope],
        [*writes, scope],
        net=net,
        inner_blobs=list(names.values()),
        outer_blobs_idx=list(map(listed.index, names)),
        **arguments,
    )


def get_external_blob_names(net: Any, lexical_scope: Iterable[object]) -> tuple[set[str], set[str]]:
    """Return the outer blobs that a net reads, and those that it writes."""
    ops = list(map(Op, net.Proto().op))
    reads = set(free_blobs(ops))
    outer = reads.union(map(str, lexical_scope))
    return reads, {name for op in ops for name in op.outputs if name in outer}


def _add_operator(
    net: Any, op_type: str, condition: str, lexical_scope: set[str], **bodies: Any
) -> None:
    inputs, outputs, arguments = [condition], list[str](), {}
    for key, body in bodies.items():
        if body is not None:
            scope = net.CreateScope([], net.NextScopedBlob(f"{net.Name()}/{key}_scope"))
            reads, writes = (
                {name: name for name in sorted(names)}
                for names in get_external_blob_names(body, lexical_scope)
            )
            # Without `reuse_workspace`, a loop would keep a workspace for each of its turns.
            do = make_do(body.Proto(), reads, writes, str(scope), reuse_workspace=True)
            arguments[key] = make_net([do], do.input, do.output, f"{body.Name()}/{key}")
            inputs += do.input
            outputs += do.output
            net.copy_attributes(body)
    blobs = ([BlobReference(name) for name in dict.fromkeys(side)] for side in (inputs, outputs))
    getattr(net, op_type)(*blobs, **arguments)


def add_if_op(
    if_net: Any,
    cond_blob: Any,
    lexical_scope: Iterable[object],
    then_net: Any,
    else_net: Any = None,
) -> None:
    (condition,), outer = full_names(cond_blob), set(map(str, lexical_scope))
    _add_operator(if_net, "If", condition, outer, then_net=then_net, else_net=else_net)


def add_while_op(
    while_net: Any,
    cond_blob: Any,
    lexical_scope: Iterable[object],
    loop_body_net: Any,
    condition_body_net: Any = None,
) -> None:
    """`condition_body_net` runs before each test of `cond_blob`, and must write it."""
    (condition,), outer = full_names(cond_blob), set(map(str, lexical_scope))
    if condition_body_net is not None:
        if not any(condition in op.output for op in condition_body_net.Proto().op):
            raise AssertionError(f"the condition's net does not write {condition!r}")
        if condition not in outer:
            while_net.Const(False, BlobReference(condition))
    bodies = {"loop_net": loop_body_net, "cond_net": condition_body_net}
    _add_operator(while_net, "While", condition, {*outer, condition}, **bodies)


def cond(
    model: Any, cond_blob: Any, external_blobs: Any, then_model: Any, else_model: Any = None
) -> None:
    add_if_op(model.net, cond_blob, external_blobs, then_model.net, else_model and else_model.net)


def loop(
    model: Any, cond_blob: Any, external_blobs: Any, loop_model: Any, cond_model: Any = None
) -> None:
    add_while_op(
        model.net, cond_blob, external_blobs, loop_model.net, cond_model and cond_model.net
    )
