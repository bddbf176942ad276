"""Kernels for the losses of Detectron's own module, and for their gradients.

Each loss is a function that returns its value and its slope, so one pair of kernels serves them
all. A label of -1 marks an anchor or a pixel that does not count.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple, cast

import numpy as np

from c2conv.netdef.blobs import FLOAT32, Array
from c2conv.netdef.net import Op
from c2conv.ops.training import detection_losses as rules
from c2conv.ops.training.gradients import forward_of, gradient_types
from c2conv.runtime.context import Context
from c2conv.runtime.kernels.core.ragged import check_indices
from c2conv.runtime.kernels.nn.activations import sigmoid
from c2conv.runtime.registry import kernel

_IGNORED = -1


class Loss(NamedTuple):
    """The sum of `terms`, over `divisor`. `slopes` are the sum's derivatives by the first input."""

    terms: Array
    slopes: Array
    divisor: float
    other_outputs: tuple[Array, ...] = ()


def _sigmoid_cross_entropy(op: Op, logits: Array, labels: Array) -> Loss:
    labels = labels.reshape(logits.shape).astype(FLOAT32)
    counts = labels != _IGNORED
    terms = np.where(counts, np.logaddexp(logits, 0) - logits * labels, 0)
    divisor = max(int(counts.sum()), 1) if op.get_bool("normalize", True) else 1
    return Loss(terms, np.where(counts, sigmoid(logits) - labels, 0), divisor)


def _huber(op: Op, errors: Array) -> tuple[Array, Array]:
    """Return the smooth L1 loss of each error, and its slope."""
    beta = rules.beta(op)
    slopes = np.clip(errors / beta, -1, 1)
    return slopes * (errors - slopes * beta / 2), slopes


def _smooth_l1(op: Op, x: Array, *others: Array) -> Loss:
    targets, inside, outside = (other.reshape(x.shape) for other in others)
    terms, slopes = _huber(op, (x - targets) * inside)
    return Loss(terms * outside, slopes * inside * outside, max(len(x), 1))


def _select_smooth_l1(op: Op, x: Array, targets: Array, places: Array, positives: Array) -> Loss:
    """A row of `places` is the image, the first of four channels, the row and the column."""
    image, channel, row, column = places.reshape(-1, 4, 1).astype(np.intp).swapaxes(0, 1)
    chosen = image, channel + np.arange(4), row, column
    for indices, size in zip(chosen, x.shape):
        check_indices(indices, size, "place")
    terms, slopes = np.zeros_like(x), np.zeros_like(x)  # a place that is listed twice counts once
    terms[chosen], slopes[chosen] = _huber(op, x[chosen] - targets.reshape(-1, 4))
    return Loss(terms, slopes, max(positives.item(), 1))


def _by_anchor(op: Op, logits: Array, labels: Array) -> tuple[Array, Array, Array]:
    """Return the logits, the labels and the class numbers, with the classes on axis 2."""
    images, anchors, classes, *grid = shape = cast(tuple[int, ...], rules.anchor_shape(op, logits))
    numbers = np.arange(classes).reshape(-1, 1, 1)
    return logits.reshape(shape), labels.reshape(images, anchors, 1, *grid), numbers


def _focus(op: Op, logs: Array, is_object: Array, labels: Array) -> tuple[Array, Array]:
    """Return the focal loss (Lin et al., 2017) of each log p, and its derivative by log p."""
    alpha, gamma = op.get_float("alpha", 0.25), op.get_float("gamma", 1)
    misses = -np.expm1(logs)
    weights = np.where(is_object, alpha, 1 - alpha).astype(FLOAT32) * (labels != _IGNORED)
    weights *= misses**gamma
    # As p nears 1, p log p / (1 - p) nears -1.
    ratios = np.divide(logs * np.exp(logs), misses, out=np.full_like(logs, -1), where=misses > 0)
    return -weights * logs, weights * (gamma * ratios - 1)


def _sigmoid_focal(op: Op, logits: Array, labels: Array, positives: Array) -> Loss:
    logits, labels, numbers = _by_anchor(op, logits, labels)
    is_object = labels == numbers + 1  # the label 0 is the background, which has no logit
    signs = np.where(is_object, 1, -1).astype(FLOAT32)
    terms, slopes = _focus(op, -np.logaddexp(-signs * logits, 0), is_object, labels)
    return Loss(terms, slopes * signs * sigmoid(-signs * logits), max(positives.item(), 1))


def _softmax_focal(op: Op, logits: Array, labels: Array, positives: Array) -> Loss:
    logits, labels, numbers = _by_anchor(op, logits, labels)
    check_indices(labels[labels != _IGNORED], len(numbers), "label")
    logs = logits - logits.max(2, keepdims=True)
    logs -= np.log(np.exp(logs).sum(2, keepdims=True))
    terms, slopes = _focus(op, np.take_along_axis(logs, labels, 2), labels > 0, labels)
    shares = np.exp(logs)
    slopes = slopes * ((labels == numbers) - shares)
    return Loss(terms, slopes, max(positives.item(), 1), (shares.ravel(),))


_LOSSES: dict[str, Callable[..., Loss]] = {
    "SelectSmoothL1Loss": _select_smooth_l1,
    "SigmoidCrossEntropyLoss": _sigmoid_cross_entropy,
    "SigmoidFocalLoss": _sigmoid_focal,
    "SmoothL1Loss": _smooth_l1,
    "SoftmaxFocalLoss": _softmax_focal,
}


@kernel(*_LOSSES)
def loss(ctx: Context, op: Op, *inputs: Array) -> list[Array]:
    terms, _, divisor, others = _LOSSES[op.type](op, *inputs)
    return [np.array(terms.sum() * op.get_float("scale", 1) / divisor, FLOAT32), *others]


@kernel(*gradient_types(*_LOSSES))
def loss_gradient(ctx: Context, op: Op, x: Array, *others: Array) -> Array:
    """Its inputs are those of the loss, then any probabilities, and the loss's gradient."""
    forward, (*inputs, dy) = forward_of(op), others
    inputs = inputs[:2] if forward.type == "SoftmaxFocalLoss" else inputs
    _, slopes, divisor, _ = _LOSSES[forward.type](forward, x, *inputs)
    return slopes.reshape(x.shape) * (dy.item() * forward.get_float("scale", 1) / divisor)
