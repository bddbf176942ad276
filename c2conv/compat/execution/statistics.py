"""Timers and named counts. They are host operators, since the whole process shares the counts."""

from __future__ import annotations

import math
import threading
import time
from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from c2conv.compat.execution.state import Store
from c2conv.errors import InvalidError
from c2conv.netdef.blobs import FLOAT32, INT64, STRING, Array, Blob
from c2conv.netdef.net import Op
from c2conv.runtime.kernels.core.objects import expect_object

_LARGEST = 2**63 - 1


@dataclass
class StatRegistry:
    counts: Counter[bytes] = field(default_factory=Counter)
    lock: threading.Lock = field(default_factory=threading.Lock)

    def add(self, prefix: bytes, amounts: Mapping[bytes, int]) -> None:
        with self.lock:
            self.counts.update({prefix + key: amount for key, amount in amounts.items()})


_OF_PROCESS = StatRegistry()


def _update(store: Store, op: Op, keys: Array, values: Array, registry: Blob = _OF_PROCESS) -> Any:
    if (keys.dtype, values.dtype, keys.size) != (STRING, INT64, values.size):
        raise InvalidError("it needs strings as keys, and an int64 value for each")
    for key, value in zip(keys.flat, values.flat):
        expect_object(StatRegistry, registry).add(b"", {key: int(value)})
    return ()


def _export(store: Store, op: Op, registry: Blob = _OF_PROCESS) -> list[Array]:
    with expect_object(StatRegistry, registry).lock:
        counts = dict(registry.counts)
        if op.get_bool("reset", True):
            registry.counts.subtract(counts)  # the keys stay
    values = np.array([count % 2**64 for count in counts.values()], np.uint64).view(INT64)
    return [np.array(list(counts), STRING), values, np.full(len(counts), time.time_ns(), INT64)]


def _scaled_to_integer(op: Op, x: Array) -> int:
    if not x.size and not op.has("default_value"):
        raise InvalidError("its input is empty, so it needs the argument 'default_value'")
    value = x.flat[0] if x.size else x.dtype.type(op.get_float("default_value"))
    factor = op.get_int("magnitude_expand", 1)
    if abs(value.item()) < _LARGEST // factor:
        return int((value if x.dtype == FLOAT32 else value.item()) * factor)  # as Caffe2 rounds
    if not op.get_bool("bound"):
        raise InvalidError(f"{value} times {factor} is no int64. Pass bound=True to clip it")
    return 0 if math.isnan(value) else _LARGEST if value > 0 else -_LARGEST - 1


def _first_value(op: Op) -> list[int]:
    """Make the place where a StdDevPut keeps its first value. `op.decoded` keeps one for each."""
    return []


def _put(store: Store, op: Op, x: Array) -> tuple[()]:
    value = _scaled_to_integer(op, x)
    amounts = {b"": value} if op.type == "IncrementPut" else {b"/sum": value, b"/count": 1}
    if op.type == "StdDevPut":
        first = op.decoded(_first_value)
        first[:] = first or [value]
        amounts |= {b"/sumoffset": value - first[0], b"/sumsqoffset": (value - first[0]) ** 2}
    _OF_PROCESS.add(op.get_bytes("stat_name", op.inputs[0].encode()) + b"/stat_value", amounts)
    return ()


def count_iteration(op: Op) -> None:
    """Count a run of an AtomicIter, which is how a reporter sees the speed of training."""
    _OF_PROCESS.add(f"atomic_iter/stats/{op.inputs[1]}".encode(), {b"/num_iter": 1})


@dataclass
class Timer:
    name: bytes
    start: int = field(default_factory=time.monotonic_ns)
    has_ended: bool = False


def _begin_timer(store: Store, op: Op) -> Timer:
    return Timer(op.get_bytes("counter_name", op.outputs[0].encode()))


def _read_timer(store: Store, op: Op, blob: Blob) -> Array:
    timer = expect_object(Timer, blob)
    if timer.has_ended:
        raise InvalidError("the timer has ended already")
    nanoseconds = time.monotonic_ns() - timer.start
    if op.type == "TimerGet":
        return np.array(nanoseconds, INT64)
    timer.has_ended = True
    _OF_PROCESS.add(timer.name + b"/time_ns", {b"/sum": nanoseconds, b"/count": 1})
    return np.array([nanoseconds], INT64)


STATISTICS_OPERATORS: dict[str, Callable[..., Any]] = {
    "StatRegistryCreate": lambda store, op: StatRegistry(),
    "StatRegistryExport": _export,
    "StatRegistryUpdate": _update,
    "TimerBegin": _begin_timer,
    **dict.fromkeys(["TimerEnd", "TimerGet", "TimerGetAndEnd"], _read_timer),
    **dict.fromkeys(["AveragePut", "IncrementPut", "StdDevPut"], _put),
}
