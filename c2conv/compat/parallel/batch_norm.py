"""Make SpatialBN and its gradient use the statistics of all the devices' batches together."""

from __future__ import annotations

import heapq
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from graphlib import CycleError, TopologicalSorter

from c2conv.compat.parallel.replicas import Replicas
from c2conv.compat.python.core import Net
from c2conv.netdef.build import make_argument, make_op
from c2conv.netdef.net import Op
from c2conv.netdef.schema import OperatorDef
from c2conv.ops.core.inference import closed


def combine_batch_norms(net: Net, replicas: Replicas) -> None:
    """The net holds one device's pass after another, so they have to be interleaved too."""
    proto = net.Proto()
    ops = closed([Op(op, index) for index, op in enumerate(proto.op)], proto.external_input)
    rewritten: list[OperatorDef] = []
    for group in _in_dependency_order(_groups(ops, replicas)):
        protos = [proto.op[op.index] for op in group]
        rewritten += _with_shared_statistics(protos) if len(group) > 1 else protos
    copies = [OperatorDef.FromString(op.SerializeToString()) for op in rewritten]
    proto.op.clear()
    proto.op.extend(copies)


def _saved_mean(op: Op) -> str | None:
    if op.type == "SpatialBN" and not op.get_bool("is_test"):
        return op.outputs[3]
    return op.inputs[3] if op.type == "SpatialBNGradient" else None


def _groups(ops: Sequence[Op], replicas: Replicas) -> list[list[Op]]:
    """Group the devices' copies of each normalization. Any other operator stands alone."""
    groups: dict[object, list[Op]] = defaultdict(list)
    seen: Counter[tuple[str, str]] = Counter()
    for op in ops:
        if mean := _saved_mean(op):
            seen[op.type, mean] += 1
            groups[op.type, replicas.split(mean)[1], seen[op.type, mean]].append(op)
        else:
            groups[op.index].append(op)
    return list(groups.values())


def _in_dependency_order(groups: Sequence[Sequence[Op]]) -> Iterator[Sequence[Op]]:
    """Keep the order of the net, but for the operators that must wait for a whole group."""
    group_of = {op: number for number, group in enumerate(groups) for op in group}
    sorter: TopologicalSorter[int] = TopologicalSorter()
    writers: dict[str, int] = {}
    readers: dict[str, list[int]] = defaultdict(list)
    for op in sorted(group_of, key=lambda op: op.index):
        number = group_of[op]
        earlier = {writers[name] for name in (*op.inputs, *op.outputs) if name in writers}
        earlier.update(reader for name in op.outputs for reader in readers.pop(name, ()))
        sorter.add(number, *(earlier - {number}))
        for name in op.inputs:
            readers[name].append(number)
        writers.update(dict.fromkeys(op.outputs, number))
    try:
        sorter.prepare()
    except CycleError:
        raise ValueError(
            "combine_spatial_bn needs every device to run the same SpatialBNs in the same order"
        ) from None
    ready: list[int] = []
    while sorter.is_active():
        for number in sorter.get_ready():
            heapq.heappush(ready, number)
        yield groups[number := heapq.heappop(ready)]
        sorter.done(number)


def _with_shared_statistics(ops: Sequence[OperatorDef]) -> list[OperatorDef]:
    """Compute each device's two sums per channel, add them up, and hand them to `ops`."""
    local = []
    for op in ops:
        order = Op(op, 0).get_str("order", "NCHW")
        if op.type == "SpatialBN":
            sums = [f"{op.output[3]}_{name}" for name in ("sums", "sumsq")]
            local.append(make_op("ChannelStats", op.input[:1], sums, order=order))
        else:
            x, _, dy, mean, inverse = op.input
            sums = [f"{mean}_{name}" for name in ("scale_sums", "bias_sums")]
            local.append(make_op("ChannelBackpropStats", [x, mean, inverse, dy], sums, order=order))
        local[-1].device_option.CopyFrom(op.device_option)
    totals = [
        make_op("Sum", parts, [f"{parts[0]}_combined"]) for parts in zip(*(s.output for s in local))
    ]
    for total in totals:
        total.device_option.CopyFrom(ops[0].device_option)
    for op in ops:
        op.input.extend(total.output[0] for total in totals)
        op.arg.append(make_argument("num_batches", len(ops)))
    return [*local, *totals, *ops]
