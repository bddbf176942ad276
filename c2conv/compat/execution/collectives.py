"""The operators that move tensors between shards: Allreduce, Broadcast and their relatives.

They open sockets, so like all host operators they run only in a script's own nets. Each takes a
common world, and then one tensor for each of this shard's devices.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from c2conv.compat.execution.gloo import CommonWorld
from c2conv.compat.execution.rendezvous import MpiStore, as_handler, timeout_of
from c2conv.compat.execution.state import Store
from c2conv.errors import InvalidError, UnsupportedError
from c2conv.netdef.blobs import Array, Blob
from c2conv.netdef.net import Op
from c2conv.runtime.kernels.core.objects import expect_object
from c2conv.runtime.kernels.training.nccl import sum_of_devices


def _check_options(op: Op) -> None:
    if op.proto.engine not in ("", "GLOO"):
        raise UnsupportedError(f"the engine {op.proto.engine!r} is not offered. Use GLOO")
    if op.get_str("status_blob", ""):
        raise UnsupportedError("'status_blob' is not offered. Catch the RuntimeError instead")


def _create(store: Store, op: Op, handler: Blob = None) -> CommonWorld:
    _check_options(op)
    rank, size = op.get_int("rank", 0), op.get_int("size")
    if not 0 <= rank < size:
        raise InvalidError(f"with {size} shards the rank must be 0 to {size - 1}, not {rank}")
    if (transport := op.get_str("transport", "tcp")) != "tcp":
        raise UnsupportedError(f"the transport {transport!r} is not offered. Use tcp")
    handler = MpiStore(rank, size) if op.get_bool("mpi_rendezvous") else as_handler(handler)
    world = CommonWorld(rank, size, timeout_of(op))
    world.connect(handler, op.proto.name or "common_world", op.get_str("interface", ""))
    return world


def _clone(store: Store, op: Op, world: Blob) -> CommonWorld:
    """Caffe2 clones a world to run collectives at once. Ours run in turn, and so share it."""
    return expect_object(CommonWorld, world)


def _destroy(store: Store, op: Op, world: Blob) -> CommonWorld:
    expect_object(CommonWorld, world).close()
    return world


def _meet(op: Op, blob: Blob, tensors: Sequence[Array], detail: str = "") -> CommonWorld:
    """Wait until every shard is at the same operator, with tensors of the same type and shape."""
    _check_options(op)
    world = expect_object(CommonWorld, blob)
    if not tensors or not all(isinstance(x, np.ndarray) and not x.dtype.hasobject for x in tensors):
        raise InvalidError("after the common world, its inputs must be tensors of numbers")
    x = tensors[0]
    shape = x.shape[1:] if op.type == "AllgatherRows" else x.shape
    world.agree(f"{op.type} {op.proto.name!r} of {x.dtype}{list(shape)}{detail}")
    return world


def _barrier(store: Store, op: Op, blob: Blob) -> tuple[()]:
    _check_options(op)
    world = expect_object(CommonWorld, blob)
    world.agree("Barrier", timeout_of(op, world.seconds))
    return ()


def _total(world: CommonWorld, tensors: Sequence[Array]) -> Array:
    return world.allreduce(sum_of_devices(tensors)).astype(tensors[0].dtype, copy=False)


def _for_each_device(result: Array, tensors: Sequence[Array]) -> list[Array]:
    return [result, *(result.copy() for _ in tensors[1:])]


def _allreduce(store: Store, op: Op, blob: Blob, *tensors: Array) -> list[Array]:
    return _for_each_device(_total(_meet(op, blob, tensors), tensors), tensors)


def _broadcast(store: Store, op: Op, blob: Blob, *tensors: Array) -> list[Array]:
    root = op.get_int("root", 0)
    world = _meet(op, blob, tensors, f" from shard {root}")
    if not 0 <= root < world.size:
        raise InvalidError(f"argument 'root' must be 0 to {world.size - 1}, not {root}")
    return _for_each_device(world.broadcast(tensors[0], root), tensors)


def _allgather(store: Store, op: Op, blob: Blob, *tensors: Array) -> Array:
    world = _meet(op, blob, tensors, f" on {len(tensors)} devices")
    return world.allgather(np.stack(tensors, dtype=tensors[0].dtype, casting="no")).ravel()


def _allgather_rows(store: Store, op: Op, blob: Blob, rows: Array) -> Array:
    """Concatenate the shards' tensors, whose lengths may differ. Sparse gradients need this."""
    world = _meet(op, blob, [rows])
    lengths = world.allgather(np.array(len(rows), np.int64))
    padded = world.allgather(np.resize(rows, (lengths.max(), *rows.shape[1:])))
    return np.concatenate([part[:length] for part, length in zip(padded, lengths)])


def _reduce_scatter(store: Store, op: Op, blob: Blob, *inputs: Array) -> list[Array]:
    """The last input says how many elements each shard gets. They come first in its outputs."""
    *tensors, counts = inputs
    world = _meet(op, blob, tensors)
    total = _total(world, tensors)
    if counts.shape != (world.size,) or counts.min() < 0 or counts.sum() != total.size:
        raise InvalidError(f"its last input must be {world.size} counts that add to {total.size}")
    return [*_for_each_device(np.roll(total, -counts[: world.rank].sum()), tensors), counts]


COLLECTIVES: dict[str, Callable[..., Any]] = {
    "Allgather": _allgather,
    "AllgatherRows": _allgather_rows,
    "Allreduce": _allreduce,
    "Barrier": _barrier,
    "Broadcast": _broadcast,
    "CloneCommonWorld": _clone,
    "CreateCommonWorld": _create,
    "DestroyCommonWorld": _destroy,
    "ReduceScatter": _reduce_scatter,
}
