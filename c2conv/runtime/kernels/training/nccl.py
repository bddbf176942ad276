"""Kernels for the NCCL operators. All blobs are in host memory, so they are sums and copies."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from c2conv.netdef.blobs import FLOAT16, FLOAT32, Array
from c2conv.netdef.net import Op
from c2conv.ops.training.nccl import check_replicas, check_scattered, root_of
from c2conv.runtime.context import Context
from c2conv.runtime.registry import kernel


def sum_of_devices(tensors: Sequence[Array]) -> Array:
    """Return the sum as a new array. Float16 is added, and returned, as float32."""
    check_replicas(tensors)
    total = tensors[0].astype(FLOAT32 if tensors[0].dtype == FLOAT16 else tensors[0].dtype)
    for tensor in tensors[1:]:
        total += tensor
    return total


@kernel("NCCLAllreduce", "NCCLReduce", "NCCLReduceScatter")
def reduce(ctx: Context, op: Op, *inputs: Array) -> list[Array]:
    total = sum_of_devices(inputs).astype(inputs[0].dtype, copy=False)
    if op.type == "NCCLReduce":
        root_of(op)
        return [total]
    if op.type == "NCCLReduceScatter":
        check_scattered(inputs)
        return [np.array(row) for row in total]
    return [total, *(total.copy() for _ in inputs[1:])]


@kernel("NCCLBroadcast")
def broadcast(ctx: Context, op: Op, *inputs: Array) -> list[Array]:
    return [inputs[root_of(op)].copy() for _ in inputs]


@kernel("NCCLAllGather")
def all_gather(ctx: Context, op: Op, *inputs: Array) -> list[Array]:
    check_replicas(inputs)
    return [np.stack(inputs) for _ in inputs]
