"""Kernels for the losses and metrics that judge a ranking."""

from __future__ import annotations

import threading
from dataclasses import dataclass, field

import numpy as np

from c2conv import limits
from c2conv.netdef.blobs import FLOAT32, Array
from c2conv.netdef.net import Op
from c2conv.ops.core import arguments, dims
from c2conv.ops.core.types import check_rank
from c2conv.runtime.context import Context
from c2conv.runtime.kernels.core import ragged
from c2conv.runtime.kernels.nn.activations import sigmoid
from c2conv.runtime.registry import kernel


def _discounts(values: Array) -> Array:
    """Return what each item counts for, at its place in the order of falling values."""
    return 1 / np.log2(2 + np.argsort(np.argsort(-values, kind="stable")))


@kernel("LambdaRankNdcg")
def lambda_rank(
    ctx: Context, op: Op, scores: Array, relevance: Array, lengths: Array
) -> list[Array]:
    """Return each session's loss, and LambdaRank's pull on each score (Burges, 2010)."""
    check_rank(scores, 1, 1, "the scores")
    ragged.check_lengths(lengths, len(scores))
    limits.FILL_BYTES.check(8 * int(lengths.max(initial=0)) ** 2, "a session's pairs ask for")
    is_ndcg = op.get_bool("use_ndcg_as_loss")
    is_linear = not op.get_bool("use_exp_gain", True) and is_ndcg
    normalizes = op.get_bool("use_idcg_normalization", True)
    losses, pulls = np.zeros(lengths.size, scores.dtype), np.zeros_like(scores)
    for session, (start, length) in enumerate(zip(ragged.starts_of(lengths), lengths)):
        items = slice(start, start + length)
        own, wanted = scores[items], relevance.reshape(scores.shape)[items]
        if np.abs(wanted).sum() < 1e-6:
            continue
        gains, discounts = wanted if is_linear else np.exp2(wanted), _discounts(own)
        ideal = float(gains @ _discounts(wanted))
        # A pair weighs as much as swapping it would change the discounted gain.
        swaps = np.abs((discounts[:, None] - discounts) * (gains[:, None] - gains))
        signs = np.sign(wanted[:, None] - wanted)
        leads = signs * (own[:, None] - own)
        loss = ideal - gains @ discounts if is_ndcg else np.sum(swaps * np.logaddexp(-leads, 0))
        scale = 1 / max(ideal, 1e-5) if normalizes else 1
        losses[session] = scale * loss
        pulls[items] = -scale * (swaps * signs * sigmoid(-leads)).sum(1)
    return [losses, pulls]


@kernel("LambdaRankNdcgGradient")
def lambda_rank_gradient(
    ctx: Context, op: Op, scores: Array, lengths: Array, pulls: Array, dy: Array
) -> Array:
    return pulls * dy.reshape(lengths.shape)[ragged.segment_ids(lengths, len(pulls))]


@dataclass
class _Examples:
    """The scores and labels that an APMeter has kept, as [2, example, class]."""

    kept: Array | None = None
    lock: threading.Lock = field(default_factory=threading.Lock)


def _examples_of(op: Op) -> _Examples:
    return _Examples()


@kernel("APMeter", stateful=True)
def average_precision(ctx: Context, op: Op, scores: Array, labels: Array) -> Array:
    """Return each class's average precision, over this run's examples and earlier ones."""
    check_rank(scores, 2, 2, "the scores")
    dims.same_shape(scores.shape, labels.shape)
    examples, both = op.decoded(_examples_of), np.stack([scores, labels])
    with examples.lock:
        if examples.kept is not None:
            both = np.concatenate([examples.kept, both], axis=1)
        both = both[:, -arguments.positive(op, "buffer_size", 1000) :]
        # Caffe2 keeps them in this order, so a full buffer drops its highest scores first.
        order = np.argsort(-both[:1], axis=1, kind="stable")
        examples.kept = both = np.take_along_axis(both, order, axis=1)
    hits, precisions = both[1] == 1, both[1].cumsum(0) / np.arange(1, both.shape[1] + 1)[:, None]
    return ((hits * precisions).sum(0) / np.maximum(hits.sum(0), 1)).astype(FLOAT32)
