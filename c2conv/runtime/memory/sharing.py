"""Rename a net's blobs so that values which are never needed at the same time use one blob.

This is the job of Caffe2's memonger. It looks only at what operators read and write, so it works on
training nets as well as predict nets. A "value" is one write to a blob, as in the SSA graph.
"""

from __future__ import annotations

import math
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Hashable, Mapping, Sequence
from dataclasses import dataclass, field

from c2conv.errors import UnsupportedError
from c2conv.netdef.dataflow import Graph, Namer, Node, free_blobs
from c2conv.netdef.net import Net
from c2conv.netdef.schema import NetDef
from c2conv.ops.core import dims
from c2conv.ops.core.types import TensorType
from c2conv.runtime.memory import hazards
from c2conv.runtime.memory.packing import Buffer, live_peak, share
from c2conv.runtime.memory.verifiers import verify_rewrite

_ANCESTOR_WINDOW = 1024  # operators further apart count as parallel, which keeps the work linear


@dataclass(frozen=True)
class Footprint:
    """How many blobs a net writes, and their bytes. Caffe2 keeps each at its largest size."""

    blobs: int
    bytes: int


@dataclass(frozen=True)
class Sharing:
    """A plan for sharing blobs: new names for a net's values, and the memory that they save."""

    net: Net
    graph: Graph
    names: Mapping[str, str]
    """The new blob name of each value that is renamed."""
    kept: frozenset[str]
    before: Footprint
    after: Footprint
    live_peak: int
    """The most bytes that the shared net needs at one operator."""
    is_exact: bool
    """Whether every value that is read had a known size. An unknown size counts as 1."""
    inputs: Mapping[str, TensorType] = field(default_factory=dict)
    """The inputs that the sizes are for."""

    def rewrite(self) -> NetDef:
        """Return the net with the new names, after verifying that it computes the same."""
        proto = self.net.to_proto()
        for op, node in zip(proto.op, self.graph.nodes):
            for listed, values in (op.input, node.inputs), (op.output, node.outputs):
                for position, value in zip(range(len(listed)), values):
                    if value in self.names:
                        listed[position] = self.names[value]
        verify_rewrite(self.net, Net.from_proto(proto), self.kept, hazards.may_overwrite)
        for before, op in zip(self.net.ops, proto.op):
            op.arg.extend(hazards.renaming(before, op))
        return proto


@dataclass(eq=False)
class _Lifetime:
    """The time for which a blob is occupied by a value, and by those that replace it in place."""

    blob: str
    kind: Hashable
    """The device and the dtype, which must be equal to share a blob. None means never share."""
    size: int = 0
    values: list[str] = field(default_factory=list)
    users: list[int] = field(default_factory=list)  # the operators that write or read it, in order

    @property
    def buffer(self) -> Buffer:
        return Buffer(self.size, self.users[0], self.users[-1])


def plan_sharing(
    net: Net,
    graph: Graph,
    types: Mapping[str, TensorType],
    keep: Collection[str] = (),
    in_place: bool = True,
) -> Sharing:
    """Plan which values share blobs.

    Args:
        graph: All of the net's operators, as `graph_of` gives them.
        types: What is known of the graph's values. It may be empty.
        keep: Blobs that anything outside the net uses, besides its external inputs and outputs.
        in_place: Whether elementwise operators may come to overwrite their inputs.
    """
    if not all(isinstance(name, str) for op in net.ops for name in op.proto.output):
        raise UnsupportedError("a blob's name is not UTF-8, so the net cannot be rewritten")
    kinds = _kinds(net, graph, types)
    written = [pair for node in graph.nodes for pair in zip(node.outputs, node.op.outputs)]
    results = set(graph.outputs)
    kept = {*keep, *free_blobs(net.ops), *hazards.pinned_blobs(net)}
    kept.update(blob for value, blob in written if kinds[value] is None or value in results)
    kept.update(_blobs_that_change_kind(graph, kinds))
    sizes = {value: _size(types.get(value)) for value, _ in written}
    kinds |= {value: None for value, blob in written if blob in kept}

    # In a parallel net, an operator may reuse a blob only if it already waits for the last reader.
    waits_for = _dependency_test(graph) if hazards.runs_in_parallel(net) else lambda a, b: True
    lifetimes = _lifetimes(graph, kinds, sizes, waits_for if in_place else None)
    groups = _group_into_blobs([lifetime for lifetime in lifetimes if lifetime.kind], waits_for)
    names = _name_groups(groups, Namer([*kept, *(blob for _, blob in written)]))
    before = _footprint([(blob, sizes[value]) for value, blob in written])
    after = _footprint([(names.get(value, blob), sizes[value]) for value, blob in written])
    if (after.bytes, after.blobs) >= (before.bytes, before.blobs):
        names, after = {}, before  # nothing is gained, so the net stays as it is
    return Sharing(
        net=net,
        graph=graph,
        names=names,
        kept=frozenset(kept),
        before=before,
        after=after,
        live_peak=live_peak([lifetime.buffer for lifetime in lifetimes]),
        is_exact=all(v in types and dims.is_static(types[v].shape) for v in graph.used & {*sizes}),
    )


def _size(tensor: TensorType | None) -> int:
    if tensor is None:
        return 1
    return math.prod(dim for dim in tensor.shape if isinstance(dim, int)) * tensor.dtype.itemsize


def _kinds(net: Net, graph: Graph, types: Mapping[str, TensorType]) -> dict[str, Hashable]:
    """Find each value's device and dtype, or None where they are not certain.

    If an input's dtype is unknown, the input's name stands in for it. Values that inherit that
    dtype can then still share with each other.
    """
    dtypes: dict[str, Hashable] = {name: name for name in graph.sources}
    dtypes |= {name: (t.dtype.str, t.quantization is None) for name, t in types.items()}
    kinds: dict[str, Hashable] = {}
    for node in graph.nodes:
        device = hazards.device_of(node.op, net)
        for position, value in enumerate(node.outputs):
            if value not in dtypes and hazards.keeps_dtype(node.op, position):
                dtypes[value] = dtypes.get(node.inputs[0], node.inputs[0])
            # An accelerator's operators leave some outputs, such as Concat's sizes, on the host.
            may_be_on_host = device[0] and value in types and types[value].dtype.kind != "f"
            is_known = dtypes.get(value) is not None and not may_be_on_host
            kinds[value] = (device, dtypes[value]) if is_known else None
    return kinds


def _blobs_that_change_kind(graph: Graph, kinds: Mapping[str, Hashable]) -> set[str]:
    """Find the blobs that an operator writes twice, or changes in place to another kind."""
    found: set[str] = set()
    for node in graph.nodes:
        read = dict(zip(node.op.inputs, node.inputs))
        found.update(blob for blob, count in Counter(node.op.outputs).items() if count > 1)
        for blob, value in zip(node.op.outputs, node.outputs):
            if blob in read and kinds.get(read[blob]) != kinds[value]:
                found.add(blob)
    return found


def _dependency_test(graph: Graph) -> Callable[[int, int], bool]:
    """Return a function that tells whether an operator depends on an earlier one's result."""
    writer: dict[str, int] = {}
    masks: list[int] = []  # bit d is set if the operator d places earlier is an ancestor
    for index, node in enumerate(graph.nodes):
        mask = 1
        for parent in {writer[name] for name in node.inputs if name in writer}:
            if index - parent < _ANCESTOR_WINDOW:
                mask |= masks[parent] << (index - parent)
        masks.append(mask & ((1 << _ANCESTOR_WINDOW) - 1))
        writer.update(dict.fromkeys(node.outputs, index))
    return lambda earlier, later: bool(masks[later] >> (later - earlier) & 1)


def _lifetimes(
    graph: Graph,
    kinds: Mapping[str, Hashable],
    sizes: Mapping[str, int],
    waits_for: Callable[[int, int], bool] | None,
) -> list[_Lifetime]:
    """Group the values into lifetimes.

    Where it is safe, an elementwise operator's output joins its input's lifetime, which makes the
    operator work in place. Pass None for `waits_for` to turn that off.
    """
    last_read = {name: index for index, node in enumerate(graph.nodes) for name in node.inputs}
    lifetime_of: dict[str, _Lifetime] = {}

    def can_overwrite(node: Node, index: int) -> bool:
        first = node.inputs[0]
        return bool(
            waits_for
            and kinds.get(first)
            and kinds[first] == kinds[node.outputs[0]]
            and last_read[first] == index
            and node.inputs.count(first) == 1
            and all(waits_for(user, index) for user in lifetime_of[first].users)
        )

    for index, node in enumerate(graph.nodes):
        for name in node.inputs:
            if name in lifetime_of:
                lifetime_of[name].users.append(index)
        read = dict(zip(node.op.inputs, node.inputs))
        for blob, value in zip(node.op.outputs, node.outputs):
            replaced = read.get(blob)
            if replaced is None and hazards.may_overwrite(node.op) and can_overwrite(node, index):
                replaced = node.inputs[0]
            lifetime = lifetime_of.get(replaced or "") or _Lifetime(blob, kinds[value])
            lifetime.size = max(lifetime.size, sizes[value])
            lifetime.values.append(value)
            lifetime.users.append(index)
            lifetime_of[value] = lifetime
    return list(dict.fromkeys(lifetime_of.values()))


def _group_into_blobs(
    lifetimes: Sequence[_Lifetime], waits_for: Callable[[int, int], bool]
) -> list[list[_Lifetime]]:
    """Split the lifetimes into groups that can take turns in one blob."""
    by_kind: dict[Hashable, list[_Lifetime]] = defaultdict(list)
    for lifetime in lifetimes:
        by_kind[lifetime.kind].append(lifetime)

    def groups_of(alike: Sequence[_Lifetime]) -> list[list[_Lifetime]]:
        def may_reuse(a: int, b: int) -> bool:
            return all(waits_for(user, alike[b].users[0]) for user in reversed(alike[a].users))

        return [[alike[i] for i in g] for g in share([t.buffer for t in alike], may_reuse)]

    return [group for alike in by_kind.values() for group in groups_of(alike)]


def _name_groups(groups: Sequence[Sequence[_Lifetime]], namer: Namer) -> dict[str, str]:
    """Name each group after its first blob, so that it stays in that blob's name scope."""
    names: dict[str, str] = {}
    claimed: set[str] = set()
    for group in groups:
        values = [value for lifetime in group for value in lifetime.values]
        name = group[0].blob
        if len(values) > 1 or name in claimed:
            name = namer.fresh(f"{name}_shared")
        claimed.add(name)
        names.update(dict.fromkeys(values, name))
    return names


def _footprint(writes: Sequence[tuple[str, int]]) -> Footprint:
    largest: dict[str, int] = defaultdict(int)
    for blob, size in writes:
        largest[blob] = max(largest[blob], size)
    return Footprint(len(largest), sum(largest.values()))
