"""Kernels for Copy, Alias and the other operators that return their input unchanged."""

from __future__ import annotations

from c2conv.netdef.blobs import Blob
from c2conv.netdef.net import Op
from c2conv.ops.tensor.copy import COPIES, check_coupled
from c2conv.runtime.context import Context
from c2conv.runtime.registry import kernel


@kernel(*COPIES, "AliasWithName", aliases=True)
def copy(ctx: Context, op: Op, x: Blob, device_of: Blob = None) -> tuple[Blob]:
    return (x,)


@kernel("DataCouple", "AsyncNetBarrier", aliases=True)
def data_couple(ctx: Context, op: Op, *inputs: Blob) -> tuple[Blob, ...]:
    check_coupled(op)
    return inputs
