"""Tell whether saved detections differ from ours only by the order of equal scores.

Caffe2 leaves that order to C++'s sort, and an int8 detector's scores take at most 256 values.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial

import numpy as np

from c2conv.diagnostics.subjects import Blobs, Subject
from c2conv.errors import Place
from c2conv.netdef.blobs import FLOAT32, Array, Blob
from c2conv.netdef.dataflow import Graph
from c2conv.netdef.net import Op
from c2conv.ops.detection.proposals import GENERATORS
from c2conv.runtime.comparing import Tolerance, compare
from c2conv.runtime.context import Context
from c2conv.runtime.executor import KernelFunction, call, calls_through

_MOST_ORDERS = 64


def explained_by_ties(
    graph: Graph, native: Subject, feeds: Blobs, saved: Blobs, tolerance: Tolerance
) -> Place | None:
    """Return the operator whose ties explain the saved outputs, if there is one.

    The net runs with its proposals' ties in random orders. Each saved detection must come from
    some order, and one that comes from every order must have been saved, within the tolerance.
    """
    after: set[str] = set()
    for node in graph.nodes:
        if node.op.type in GENERATORS or not after.isdisjoint(node.inputs):
            after.update(node.outputs)
    if not (varying := [name for name in graph.outputs if name in after]):
        return None
    tied: list[Place] = []
    random = np.random.default_rng(0)
    missing = certain = None
    for _ in range(_MOST_ORDERS):
        with calls_through(partial(_with_shuffled_ties, random, tied)):
            results = native.values(feeds, graph.outputs)
        # An output without a row for each detection, such as their count, must agree whole.
        by_row = [name for name in varying if _length(saved[name]) == _length(saved[varying[0]])]
        by_row = [name for name in by_row if _length(results[name]) == _length(results[varying[0]])]
        others = [name for name in graph.outputs if name not in by_row]
        if not tied or not _length(saved[varying[0]]):
            return None
        if not all(compare("", results[name], saved[name], tolerance).agrees for name in others):
            continue
        found, recorded = (list(zip(*(blobs[n] for n in by_row))) for blobs in (results, saved))
        if missing is None or certain is None:
            missing = recorded
            certain = [row for row in found if not _is_among(row, recorded, tolerance)]
        missing = [row for row in missing if not _is_among(row, found, tolerance)]
        certain = [row for row in certain if _is_among(row, found, tolerance)]
        if not (missing or certain):
            return tied[0]
    return None


def _length(blob: Blob) -> int | None:
    return len(blob) if isinstance(blob, np.ndarray) and blob.ndim else None


def _is_among(row: Sequence[Array], rows: Sequence[Sequence[Array]], tolerance: Tolerance) -> bool:
    return any(
        all(compare("", np.asarray(a), np.asarray(b), tolerance).agrees for a, b in zip(row, other))
        for other in rows
    )


def _with_shuffled_ties(
    random: np.random.Generator,
    tied: list[Place],
    function: KernelFunction,
    context: Context,
    op: Op,
    inputs: Sequence[Blob],
) -> list[Blob]:
    """Give GenerateProposals the ranks of its scores, and turn those that it keeps back."""
    if op.type not in GENERATORS:
        return call(function, context, op, inputs)
    scores = inputs[0].ravel()
    order = np.lexsort((random.permutation(scores.size), scores))
    if len(np.unique(scores)) < scores.size:
        tied.append(op.place)
    ranks = np.argsort(order).astype(FLOAT32).reshape(inputs[0].shape)
    rois, kept = call(function, context, op, [ranks, *inputs[1:]])
    return [rois, scores[order[kept.astype(np.int64)]]]
