"""Checks of memory plans and rewritten nets. They share no logic with the planners."""

from __future__ import annotations

import heapq
from bisect import bisect_left
from collections.abc import Callable, Collection, Sequence

from c2conv.errors import PlanError
from c2conv.netdef.net import Net, Op
from c2conv.runtime.memory.packing import Buffer, Layout


def verify_layout(buffers: Sequence[Buffer], layout: Layout) -> None:
    """Every buffer is inside the block, and no two that are in use together overlap."""
    if len(layout.offsets) != len(buffers):
        raise PlanError(f"{len(buffers)} buffers have {len(layout.offsets)} offsets")
    live: list[tuple[int, int]] = []
    ending: list[tuple[int, tuple[int, int]]] = []
    for buffer, offset in sorted(zip(buffers, layout.offsets), key=lambda pair: pair[0].first):
        while ending and ending[0][0] < buffer.first:
            del live[bisect_left(live, heapq.heappop(ending)[1])]
        span = offset, offset + buffer.size
        if offset < 0 or span[1] > layout.size:
            raise PlanError(f"the buffer at {offset} is outside the arena")
        if not buffer.size:
            continue
        at = bisect_left(live, span)
        if (at and live[at - 1][1] > offset) or (at < len(live) and live[at][0] < span[1]):
            raise PlanError(f"at step {buffer.first}, the buffer at {offset} overlaps a live one")
        live.insert(at, span)
        heapq.heappush(ending, (buffer.last, span))


def verify_rewrite(
    original: Net, rewritten: Net, kept: Collection[str], may_overwrite: Callable[[Op], bool]
) -> None:
    """Run both nets on symbols: each operator must read the results of the same operators.

    The `kept` blobs must be used exactly as before. An operator must work in place where it did,
    and nowhere else, but for its first input and output if it `may_overwrite`.
    """
    if len(original.ops) != len(rewritten.ops):
        raise PlanError("the rewritten net has other operators")
    old: dict[str, object] = {}
    new: dict[str, object] = {}
    for index, (before, after) in enumerate(zip(original.ops, rewritten.ops)):
        if _without_names(before) != _without_names(after):
            raise PlanError(f"{before.place} has changed")
        for a, b in zip(before.inputs + before.outputs, after.inputs + after.outputs):
            if a != b and (a in kept or b in kept):
                raise PlanError(f"{before.place} has {b!r} in the place of {a!r}")
        for a, b in zip(before.inputs, after.inputs):
            if old.get(a, a) != new.get(b, b):
                raise PlanError(f"{before.place} reads another value than {a!r} held")
        changed = {a for a, b in zip(_overwrites(before), _overwrites(after)) if a != b}
        if changed and not (changed == {(0, None)} and _gains_in_place(after, may_overwrite)):
            raise PlanError(f"{before.place} works in place on other blobs than it did")
        if len({*before.outputs}) != len({*after.outputs}):
            raise PlanError(f"{before.place} writes two outputs to one blob")
        for blobs, op in (old, before), (new, after):
            blobs.update((name, (index, position)) for position, name in enumerate(op.outputs))


def _without_names(op: Op) -> tuple[bytes, int, int]:
    proto = op.to_proto()
    del proto.input[:], proto.output[:]
    return proto.SerializeToString(), len(op.inputs), len(op.outputs)


def _overwrites(op: Op) -> list[tuple[int, int | None]]:
    """Each output's position, with that of the input that it overwrites."""
    inputs = {name: position for position, name in enumerate(op.inputs)}
    return [(position, inputs.get(name)) for position, name in enumerate(op.outputs)]


def _gains_in_place(op: Op, may_overwrite: Callable[[Op], bool]) -> bool:
    return _overwrites(op)[0] == (0, 0) and may_overwrite(op)
