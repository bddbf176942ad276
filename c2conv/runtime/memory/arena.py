"""Serve a run's arrays from one reused block, by a plan that an earlier run taught.

A first run records the size of each array that kernels ask for, and when the last view of it
dies. That covers scratch space, views, loops and custom kernels, with nothing to declare. Later
runs check that each array did die before its bytes go to the next, and take the heap if not, so
a plan that stops fitting costs only time.
"""

from __future__ import annotations

import contextlib
import mmap
import threading
import weakref
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from c2conv.netdef.blobs import Array, DType
from c2conv.runtime.memory.packing import Buffer, lay_out, live_peak
from c2conv.runtime.memory.verifiers import verify_layout

LEAST_BYTES = 1 << 16
"""Smaller arrays come from the heap, which recycles them faster than a plan could."""

_ALIGNMENT = 64
_MOST_REQUESTS = 1 << 17  # bounds the record of a long loop
_PLANS_KEPT = 8


@dataclass(frozen=True)
class ArenaPlan:
    """A slot for each request of a run, in order."""

    slots: tuple[tuple[int, int, tuple[int, ...]], ...]
    """Offset (-1 for what outlives the run), size, and the requests that must be dead by then."""
    size: int
    live_peak: int


def plan_arena(sizes: Sequence[int], lasts: Sequence[int | None]) -> ArenaPlan:
    """`lasts` holds, for each request, the last request made while it lived."""
    buffers = [
        Buffer(size + -size % _ALIGNMENT, first, last)
        for first, (size, last) in enumerate(zip(sizes, lasts))
        if last is not None
    ]
    layout = lay_out(buffers)
    verify_layout(buffers, layout)
    offsets = [-1] * len(sizes)
    expired: list[list[int]] = [[] for _ in range(len(sizes) + 1)]
    for buffer, offset in zip(buffers, layout.offsets):
        offsets[buffer.first] = offset
        expired[buffer.last + 1].append(buffer.first)
    slots = tuple(zip(offsets, sizes, map(tuple, expired)))
    return ArenaPlan(slots, layout.size, live_peak(buffers))


class Recording:
    """Allocates from the heap, and notes the lifetimes."""

    def __init__(self) -> None:
        self.sizes: list[int] = []
        self.lasts: list[int | None] = []
        self.watchers: list[weakref.ref[Array]] = []

    def allocate(self, shape: Any, dtype: DType, size: int) -> Array:
        array = np.empty(shape, dtype)
        if len(self.sizes) < _MOST_REQUESTS:
            self.watchers.append(weakref.ref(array, partial(self._note_death, len(self.sizes))))
            self.sizes.append(size)
            self.lasts.append(None)
        return array

    def _note_death(self, request: int, _: object) -> None:
        self.lasts[request] = len(self.sizes) - 1


class Replay:
    """Allocates from a block, for as long as the run keeps to the plan."""

    def __init__(self, plan: ArenaPlan, block: mmap.mmap) -> None:
        self.block = block
        self.has_missed = False
        self._slots = plan.slots
        self._requests = 0
        self._held: dict[int, weakref.ref[Array]] = {}

    def allocate(self, shape: Any, dtype: DType, size: int) -> Array:
        request = self._requests
        self._requests += 1
        if request >= len(self._slots):
            self.has_missed |= request < _MOST_REQUESTS
            return np.empty(shape, dtype)
        offset, room, expired = self._slots[request]
        for earlier in expired:
            if earlier in self._held and self._held[earlier]() is not None:
                self._slots, self.has_missed = (), True
                return np.empty(shape, dtype)
        if offset < 0 or size > room:
            self.has_missed |= offset >= 0
            return np.empty(shape, dtype)
        # The block is no array, so each view of this one has it as its base, and keeps it alive.
        array = np.ndarray(shape, dtype, self.block, offset)
        self._held[request] = weakref.ref(array)
        return array

    def is_block_free(self) -> bool:
        return all(held() is None for held in self._held.values())


@dataclass
class _History:
    """What runs on inputs of one shape have taught."""

    recording: Recording | None = None
    plan: ArenaPlan | None = None
    misses: int = 0
    is_stale: bool = True


class Arenas:
    """The plans and blocks of one executor. Each run in progress has a block to itself."""

    def __init__(self) -> None:
        self._histories: dict[Hashable, _History] = {}
        self._blocks: list[mmap.mmap] = []
        self._lock = threading.Lock()

    def plans(self) -> list[ArenaPlan]:
        with self._lock:
            return [history.plan for history in self._histories.values() if history.plan]

    def begin(self, key: Hashable) -> Recording | Replay:
        """Planning waits for the second run, so that a single run never pays for it."""
        with self._lock:
            history = self._histories.get(key)
            if history and history.recording:
                sizes = history.recording.sizes
                if history.plan and len(history.plan.slots) == len(sizes):  # sizes follow the data
                    sizes = [max(size, slot[1]) for size, slot in zip(sizes, history.plan.slots)]
                history.plan = plan_arena(sizes, history.recording.lasts)
                history.recording, history.is_stale = None, False
            if history is None or history.plan is None or history.is_stale:
                return Recording()
            plan = history.plan
            block = self._blocks.pop() if self._blocks else None
        return Replay(plan, block if block and len(block) >= plan.size else _new_block(plan.size))

    def end(self, key: Hashable, run: Recording | Replay) -> None:
        """Call it while the run's outputs are alive. A block that they are in stays theirs."""
        with self._lock:
            if key not in self._histories and len(self._histories) >= _PLANS_KEPT:
                del self._histories[next(iter(self._histories))]
            history = self._histories.setdefault(key, _History())
            if isinstance(run, Recording):
                run.watchers.clear()
                history.recording = run
                return
            if is_free := run.is_block_free():
                self._blocks.append(run.block)
            if run.has_missed or not is_free:
                # Learn again after 1, 2, 4, ... misses: some nets never repeat themselves.
                history.misses += 1
                history.is_stale |= history.misses.bit_count() == 1


def _new_block(size: int) -> mmap.mmap:
    block = mmap.mmap(-1, max(size, 1), access=mmap.ACCESS_COPY)  # private, also after a fork
    with contextlib.suppress(AttributeError, OSError):
        block.madvise(mmap.MADV_HUGEPAGE)
    return block
