"""Rename, cut and splice the operators of a NetDef, for `Net.Clone` and its relatives."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, MutableSequence
from typing import Any

from c2conv.compat.execution.workspaces import proto_of
from c2conv.netdef.net import Op
from c2conv.netdef.schema import NetDef, OperatorDef

Names = Mapping[str, str]
Remap = Callable[[OperatorDef, str, Names], None]
"""Renames the blobs in an operator's arguments, given the clone's prefix and the new names."""
Version = tuple[str, int]
"""A blob's name, and how often the net has written it."""
Ssa = list[tuple[list[Version], list[Version]]]
"""The inputs and the outputs of each operator."""


def _rename(blobs: MutableSequence[str], names: Names) -> None:
    blobs[:] = [names.get(blob, blob) for blob in blobs]


def rename_blobs(net: NetDef, names: Names, prefix: str, remaps: Mapping[str, Remap]) -> None:
    """Rename blobs in place, in nested nets too. `remaps` handles the types that a script adds."""
    _rename(net.external_input, names)
    _rename(net.external_output, names)
    for op in net.op:
        _rename(op.input, names)
        _rename(op.output, names)
        if op.type in remaps:
            remaps[op.type](op, prefix, names)
        elif names and op.type != "Do":  # the net of a Do has names of its own
            _rename_in_arguments(op, names, prefix, remaps)


def _rename_in_arguments(
    op: OperatorDef, names: Names, prefix: str, remaps: Mapping[str, Remap]
) -> None:
    def renamed(name: bytes) -> bytes:
        return names.get(name.decode(), name.decode()).encode()

    is_recurrent = op.type.startswith("RecurrentNetwork")
    for argument in op.arg:
        if is_recurrent:  # its strings name the blobs that link the step net to the outer net
            argument.strings[:] = [renamed(name) for name in argument.strings]
            if argument.name == "timestep":
                argument.s = renamed(argument.s)
            elif argument.name.endswith("step_net") and argument.s:  # old files hold it as text
                argument.n.CopyFrom(Op(op).get_net(argument.name).to_proto())
                argument.ClearField("s")
        if argument.HasField("n"):
            rename_blobs(argument.n, names, prefix, remaps)


def remap_input(op: OperatorDef, blob_name_remapping: Mapping[Any, Any]) -> None:
    _rename(op.input, {str(old): str(new) for old, new in blob_name_remapping.items()})


def list_externals(net: NetDef) -> None:
    """List as inputs what the operators read from outside, and as outputs what none reads."""
    ssa, _ = get_ssa(net)
    read = dict.fromkeys(version for inputs, _ in ssa for version in inputs)
    read_inside = {name for name, writes in read if writes}
    written = dict.fromkeys(name for op in net.op for name in op.output)
    net.external_input[:] = [name for name, writes in read if not writes]
    net.external_output[:] = [name for name in written if name not in read_inside]


def get_ssa(net: Any, blob_versions: dict[str, int] | None = None) -> tuple[Ssa, dict[str, int]]:
    """Return the versions that each operator reads and writes, and each blob's last version."""
    proto, ssa = proto_of(net), []
    last = {} if blob_versions is None else blob_versions
    for name in proto.external_input:
        last.setdefault(name, 0)
    for op in proto.op:
        inputs = [(name, last.setdefault(name, 0)) for name in op.input]
        last.update({name: last.get(name, 0) + 1 for name in op.output})
        ssa.append((inputs, [(name, last[name]) for name in op.output]))
    return ssa, last


def get_undefined_blobs(ssa: Ssa) -> set[str]:
    return {name for inputs, _ in ssa for name, writes in inputs if not writes}


def get_output_producers(ssa: Ssa) -> dict[Version, int]:
    return {version: index for index, (_, outputs) in enumerate(ssa) for version in outputs}


def get_op_ids_in_path(
    ssa: Ssa, blob_versions: Mapping[str, int], inputs: Iterable[Any], outputs: Iterable[Any]
) -> list[int]:
    """Return the indices of the operators that compute `outputs`, once `inputs` are given."""
    given, wanted = ({(str(b), blob_versions[str(b)]) for b in side} for side in (inputs, outputs))
    wanted -= given
    path = []
    for index, (reads, writes) in reversed(list(enumerate(ssa))):
        if not wanted.isdisjoint(writes):
            wanted.update(set(reads) - given)
            path.append(index)
    return path[::-1]
