"""Kernels for counters, atomic flags and mutexes."""

from __future__ import annotations

import numpy as np

from c2conv.netdef.blobs import INT32, INT64, Array, Blob, Counter, Flag, Mutex
from c2conv.netdef.net import Op
from c2conv.ops.core.types import check_dtype
from c2conv.runtime.context import Context
from c2conv.runtime.kernels.core.objects import expect_object
from c2conv.runtime.registry import kernel


@kernel("CreateMutex", stateful=True)
def create_mutex(ctx: Context, op: Op) -> Blob:
    """Whoever stores an atomic operator's results holds it from the read to the write."""
    return Mutex()


@kernel("AtomicIter", stateful=True)
def atomic_iterate(ctx: Context, op: Op, mutex: Blob, count: Array) -> Array:
    expect_object(Mutex, mutex)
    check_dtype(count, (INT64,), "the iteration count")
    return np.full(count.shape, count.item() + 1, INT64)


@kernel("AtomicFetchAdd", "AtomicFetchAdd64", stateful=True)
def fetch_add(ctx: Context, op: Op, mutex: Blob, total: Array, term: Array) -> list[Array]:
    expect_object(Mutex, mutex)
    for number in (total, term):
        check_dtype(number, (INT32 if op.type == "AtomicFetchAdd" else INT64,), "the numbers")
    return [total.reshape(()) + term.reshape(()), total.reshape(()).copy()]


@kernel("CreateAtomicBool", stateful=True)
def create_flag(ctx: Context, op: Op) -> Flag:
    return Flag()


@kernel("ConditionalSetAtomicBool", "CheckAtomicBool", stateful=True)
def use_flag(ctx: Context, op: Op, flag: Blob, condition: Array | None = None) -> Array:
    if condition is not None and condition.item():
        expect_object(Flag, flag).is_set = True
    return np.array([expect_object(Flag, flag).is_set])


@kernel("CreateCounter", stateful=True)
def create_counter(ctx: Context, op: Op) -> Counter:
    return Counter(op.get_int("init_count", 0))


@kernel("CountUp", "CountDown", "ResetCounter", "RetrieveCount", "CheckCounterDone", stateful=True)
def count(ctx: Context, op: Op, blob: Blob) -> Array:
    """Each of these operators reports on the count as it was before the operator ran."""
    with (counter := expect_object(Counter, blob)).lock:
        before = counter.count
        counter.count += {"CountUp": 1, "CountDown": -1}.get(op.type, 0)
        if op.type == "ResetCounter":
            counter.count = op.get_int("init_count", 0)
    is_test = op.type in ("CountDown", "CheckCounterDone")
    return np.array(before <= 0) if is_test else np.array(before, INT64)
