"""Kernels that keep the latest, or a random sample, of the rows or tensors that pass through."""

from __future__ import annotations

import itertools
from dataclasses import dataclass, field

import numpy as np

from c2conv.errors import InvalidError
from c2conv.formats.saved_objects import Map
from c2conv.netdef.blobs import INT32, INT64, Array, Blob
from c2conv.netdef.net import Op
from c2conv.ops.core import arguments
from c2conv.ops.core.types import check_rank
from c2conv.ops.sparse import dataset
from c2conv.runtime.context import Context
from c2conv.runtime.kernels.data.records import concatenated
from c2conv.runtime.registry import kernel

ROW_COLLECTORS = ("LastNWindowCollector", "ReservoirSampling")
"""Their first input may be a blob that was never written. A mutex among their inputs is held."""


def _kept_rows(op: Op, kept: Array | None, rows: Array) -> Array:
    """Return what was collected so far. An empty tensor takes its type from the new rows."""
    check_rank(rows, 1, None, "the data")
    if kept is None or not kept.size:
        return rows[:0]
    dataset.append(op, kept, rows)
    return kept


def _resized(kept: Array, size: int) -> Array:
    result = np.zeros((size, *kept.shape[1:]), kept.dtype)
    result[: len(kept)] = kept[:size]
    return result


@kernel("LastNWindowCollector", stateful=True, droppable=True)
def last_n_window(
    ctx: Context,
    op: Op,
    window: Array | None,
    cursor: Array,
    rows: Array,
    mutex: Blob = None,
    visited: Array | None = None,
) -> list[Array]:
    """The window is a ring, and `cursor` is the place in it for the next row."""
    window, most = _kept_rows(op, window, rows), arguments.positive(op, "num_to_collect")
    first = cursor.item() if len(window) and len(rows) <= most else 0
    if not 0 <= first <= min(len(window), most - 1):
        raise InvalidError(f"its cursor, {first}, is outside the window of {len(window)} rows")
    latest, result = rows[-most:], _resized(window, min(most, len(window) + len(rows)))
    result[(first + np.arange(len(latest))) % most] = latest
    results = [result, np.array((first + len(latest)) % most, INT32)]
    if visited is not None:
        results.append(np.full_like(visited, len(rows) + (visited.item() if len(window) else 0)))
    return results


def _sampled_place(random: np.random.Generator, seen: int, most: int) -> int:
    """Choose the place of one more item in a uniform sample. `most` or more means to drop it."""
    return seen if seen < most else int(random.integers(seen + 1))


@kernel("ReservoirSampling", stateful=True, droppable=True, random=True)
def reservoir_sampling(
    ctx: Context,
    op: Op,
    reservoir: Array | None,
    visited: Array,
    rows: Array,
    mutex: Blob,
    ids: Array | None = None,
    places: Blob = None,
    owners: Array | None = None,
) -> list[Blob]:
    """With `ids`, a row whose id is in the reservoir, or earlier in the batch, is passed over.

    `places` then maps each id in the reservoir to its row, and `owners` lists the rows' ids.
    """
    reservoir, most = _kept_rows(op, reservoir, rows), arguments.positive(op, "num_to_collect")
    seen, fresh = visited.item() if len(reservoir) else 0, np.arange(len(rows))
    if ids is not None:
        if ids.shape != rows.shape[:1] or not isinstance(places, Map) or owners is None:
            raise InvalidError("it needs an id for each row, a map, and the ids in the reservoir")
        owners = owners[: len(reservoir)].astype(INT64)
        fresh = np.sort(np.unique(ids, return_index=True)[1])
        fresh = fresh[~np.isin(ids[fresh], owners)]
    if min(seen, most) != len(reservoir):
        raise InvalidError(f"the reservoir has {len(reservoir)} rows after {seen} were visited")
    random, size = ctx.generator(op), min(most, seen + len(fresh))
    chosen = {_sampled_place(random, seen + n, most): row for n, row in enumerate(fresh.tolist())}
    targets = [place for place in chosen if place < most]
    sources = [chosen[place] for place in targets]
    reservoir = _resized(reservoir, size)
    reservoir[targets] = rows[sources]
    results = [reservoir, np.full_like(visited, seen + len(fresh))]
    if ids is None or owners is None:
        return results
    owners = _resized(owners, size)
    owners[targets] = ids[sources]
    return [*results, Map.of(owners, np.arange(size, dtype=INT32)), owners]


@dataclass(eq=False)
class TensorVector:
    tensors: list[Array] = field(default_factory=list)


def _tensors_in(vector: Blob) -> list[Array]:
    if not isinstance(vector, TensorVector):
        raise InvalidError(f"it needs a CreateTensorVector's output, not {type(vector).__name__}")
    return vector.tensors


@kernel("CreateTensorVector", stateful=True, droppable=True)
def create_vector(ctx: Context, op: Op) -> TensorVector:
    return TensorVector()


@kernel("TensorVectorSize", stateful=True, droppable=True)
def vector_size(ctx: Context, op: Op, vector: Blob) -> Array:
    return np.array(len(_tensors_in(vector)), INT32)


@kernel("ConcatTensorVector", stateful=True, droppable=True)
def concat_vector(ctx: Context, op: Op, vector: Blob) -> Array:
    if not (tensors := _tensors_in(vector)):
        raise InvalidError("the vector is empty")
    return concatenated(tensors)


def _visits(op: Op) -> itertools.count[int]:
    """Count a CollectTensor's runs. As in Caffe2, each created net counts from 0."""
    return itertools.count()


@kernel("CollectTensor", stateful=True, droppable=True, random=True)
def collect_tensor(ctx: Context, op: Op, *inputs: Blob) -> tuple[Blob, ...]:
    """Its inputs are vectors, and then a tensor for each. All are sampled at the same runs."""
    vectors, tensors = inputs[: len(op.outputs)], inputs[len(op.outputs) :]
    if len(vectors) != len(tensors):
        raise InvalidError(f"it has {len(tensors)} tensors for {len(vectors)} vectors")
    most = arguments.positive(op, "num_to_collect")
    if (place := _sampled_place(ctx.generator(op), next(op.decoded(_visits)), most)) < most:
        for vector, tensor in zip(vectors, tensors):
            _tensors_in(vector)[place : place + 1] = [tensor.copy()]
    return vectors
