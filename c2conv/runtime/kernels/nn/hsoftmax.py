"""Kernels for hierarchical softmax, a tree in which each node is a softmax over its children."""

from __future__ import annotations

import heapq
from collections import defaultdict, deque
from dataclasses import dataclass, field

import numpy as np

from c2conv import limits
from c2conv.errors import InvalidError
from c2conv.netdef.blobs import FLOAT32, STRING, Array
from c2conv.netdef.net import Op
from c2conv.netdef.schema import TreeProto
from c2conv.ops.core import arguments
from c2conv.ops.core.types import check_rank
from c2conv.ops.nn import hsoftmax
from c2conv.runtime.context import Context
from c2conv.runtime.kernels.core import ragged
from c2conv.runtime.kernels.core.arrays import as_matrix
from c2conv.runtime.registry import kernel


def _paths(op: Op, sample: Array, weights: Array, bias: Array) -> list[tuple[float, bytes]]:
    """List the cost and the name of each node and word that the beam reaches, breadth first."""
    tree, beam = op.decoded(hsoftmax.tree), hsoftmax.beam(op)
    found, pending = [], deque([(tree[0], 0.0)])
    while pending:
        branch, spent = pending.popleft()
        logits = weights[branch.rows] @ sample + bias[branch.rows]
        logits -= logits.max()  # or large logits would swallow the logarithm of the sum
        costs = np.minimum(np.logaddexp.reduce(logits) - logits, hsoftmax.LARGEST_COST)
        for choice in np.flatnonzero(costs < beam):
            found.append((spent + costs[choice], branch.names[choice]))
            if choice < len(branch.children):
                pending.append((tree[branch.children[choice]], spent + costs[choice]))
    return found


@kernel("HSoftmaxSearch")
def search(ctx: Context, op: Op, x: Array, weights: Array, bias: Array) -> tuple[Array, Array]:
    hsoftmax.search(op, x, weights, bias)
    samples, count = x.reshape(-1, weights.shape[1]), hsoftmax.result_count(op)
    names = ctx.filled((len(samples), count), STRING)
    names[...], costs = b"", np.zeros(names.shape, FLOAT32)
    for row, sample in enumerate(samples):
        # Large logits make every step cost 0 or LARGEST_COST, so many paths tie. Caffe2 leaves
        # their order to an unstable sort. Here they keep the tree's order, as in the export.
        best = heapq.nsmallest(count, _paths(op, sample, weights, bias), key=lambda path: path[0])
        for column, path in enumerate(best):
            costs[row, column], names[row, column] = path
    return names, costs


@dataclass(frozen=True)
class Visit:
    """The samples whose paths lead through one node."""

    rows: slice
    """The node's rows of the weights and the bias."""
    samples: Array
    targets: Array
    logits: Array
    """Where HSoftmax's second output holds the logits, as [sample, choice]."""
    probabilities: Array


def visits(op: Op, labels: Array, rows: int) -> list[Visit]:
    """Group the steps of the labels' paths by node, so that each node takes one product."""
    paths, steps, used = op.decoded(hsoftmax.paths), defaultdict(list), 0
    for sample, label in enumerate(labels.ravel().tolist()):
        if label not in paths:
            raise InvalidError(f"the label {label} is not a word of the hierarchy")
        for first, size, target in paths[label]:
            if first + size > rows:
                raise InvalidError(
                    f"the hierarchy needs {first + size} rows of weights, not {rows}"
                )
            steps[first, size].append((sample, target, used))
            used += 2 * size
    limits.FILL_BYTES.check(8 * used, "the labels' paths ask for")
    found = []
    for (first, size), own in steps.items():
        samples, targets, starts = np.array(own).T
        places = starts[:, None] + np.arange(size)
        found.append(Visit(slice(first, first + size), samples, targets, places, places + size))
    return found


@kernel("HSoftmax")
def loss(
    ctx: Context, op: Op, x: Array, weights: Array, bias: Array, labels: Array
) -> tuple[Array, Array]:
    hsoftmax.loss(op, x, weights, bias, labels)
    matrix, nodes = as_matrix(weights), visits(op, labels, len(weights))
    samples, losses = x.reshape(labels.size, matrix.shape[1]), np.zeros(labels.size, FLOAT32)
    saved = ctx.output((sum(2 * visit.logits.size for visit in nodes),), FLOAT32, 1)
    for visit in nodes:
        logits = samples[visit.samples] @ matrix[visit.rows].T + bias[visit.rows]
        shares = np.exp(logits - logits.max(1, keepdims=True))
        shares /= shares.sum(1, keepdims=True)
        saved[visit.logits], saved[visit.probabilities] = logits, shares
        chosen = shares[np.arange(len(shares)), visit.targets]
        np.subtract.at(losses, visit.samples, np.log(chosen.clip(hsoftmax.LEAST_PROBABILITY)))
    return losses, saved


@dataclass(order=True)
class _Subtree:
    """Only the count is compared, and then `heapq` breaks ties as Caffe2's heap does."""

    count: int
    content: int | tuple[_Subtree, _Subtree] = field(compare=False)


@kernel("HuffmanTreeHierarchy")
def huffman_tree(ctx: Context, op: Op, labels: Array) -> Array:
    """Return a serialized TreeProto in which frequent labels have short paths."""
    check_rank(labels, 1, 1, "the labels")
    counts = ragged.count_by_id(labels, arguments.positive(op, "num_classes"))
    heap: list[_Subtree] = []
    for word, count in enumerate(counts.tolist()):
        heapq.heappush(heap, _Subtree(count, word))
    while len(heap) > 1:
        pair = heapq.heappop(heap), heapq.heappop(heap)
        heapq.heappush(heap, _Subtree(pair[0].count + pair[1].count, pair))
    tree, offset = TreeProto(root_node={"offset": 0}), 2
    halves = heap[0].content if isinstance(heap[0].content, tuple) else ()
    pending = [(tree.root_node, side, half) for side, half in enumerate(halves)][::-1]
    while pending:
        parent, side, subtree = pending.pop()
        if isinstance(subtree.content, int):
            parent.word_ids.append(subtree.content)
            offset += side  # Caffe2 skips a row after each word that is a second half
        else:
            node, offset = parent.children.add(offset=offset), offset + 2
            pending += [(node, 1, subtree.content[1]), (node, 0, subtree.content[0])]
    return np.array([tree.SerializeToString()], STRING)
