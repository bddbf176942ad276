"""Shape rules for the losses of Detectron's own module. Each loss is a single number."""

from __future__ import annotations

from c2conv.errors import InvalidError
from c2conv.netdef.blobs import FLOAT32, INT32
from c2conv.netdef.net import Op
from c2conv.ops.core import arguments, dims
from c2conv.ops.core.dims import Shape
from c2conv.ops.core.layout import is_nhwc
from c2conv.ops.core.registry import shape_rule
from c2conv.ops.core.types import (
    Tensor,
    TensorType,
    check_dtype,
    check_rank,
    check_same_dtype,
    check_tensor,
)


def beta(op: Op) -> float:
    """Return the size of error at which a smooth L1 loss turns from a parabola into a line."""
    if not (value := op.get_float("beta", 1)) > 0:
        raise InvalidError(f"argument 'beta' must be positive, not {value}")
    return value


def anchor_shape(op: Op, logits: Tensor) -> Shape:
    """Return the shape of a focal loss's logits as [image, anchor, class, y, x]."""
    check_tensor(logits, (FLOAT32,), 4, "the logits")
    if is_nhwc(op):
        raise InvalidError("it takes only the order NCHW")
    # Only the softmax has a class for the background.
    classes = arguments.positive(op, "num_classes", 81 if op.type == "SoftmaxFocalLoss" else 80)
    anchors = dims.quotient(logits.shape[1], classes, "the number of channels")
    return logits.shape[0], anchors, classes, *logits.shape[2:]


@shape_rule("SigmoidCrossEntropyLoss")
def sigmoid_cross_entropy(op: Op, logits: TensorType, labels: TensorType) -> TensorType:
    check_dtype(logits, (FLOAT32,), "the logits")
    check_dtype(labels, (INT32,), "the labels")
    dims.same(logits.size, labels.size, "the sizes of the logits and the labels")
    return logits.like(())


@shape_rule("SmoothL1Loss")
def smooth_l1(
    op: Op, x: TensorType, targets: TensorType, inside: TensorType, outside: TensorType
) -> TensorType:
    check_dtype(x, (FLOAT32,))
    check_rank(x, 1, None)
    check_same_dtype(x, targets, inside, outside)
    for other in (targets, inside, outside):
        dims.same(x.size, other.size, "the sizes of its inputs")
    return x.like(())


@shape_rule("SelectSmoothL1Loss")
def select_smooth_l1(
    op: Op, x: TensorType, targets: TensorType, places: TensorType, positives: TensorType
) -> TensorType:
    check_tensor(x, (FLOAT32,), 4)
    check_same_dtype(x, targets, places, positives)
    dims.same(targets.size, places.size, "the sizes of the targets and their places")
    dims.quotient(places.size, 4, "the size of the places")
    dims.same(positives.size, 1, "the size of the count of positives, and 1,")
    return x.like(())


@shape_rule("SigmoidFocalLoss", "SoftmaxFocalLoss")
def focal(
    op: Op, logits: TensorType, labels: TensorType, positives: TensorType
) -> list[TensorType]:
    images, anchors, _, *grid = anchor_shape(op, logits)
    check_dtype(labels, (INT32,), "the labels")
    count = dims.product((images, anchors, *grid))
    dims.same(count, labels.size, "the numbers of anchors and labels")
    dims.same(positives.size, 1, "the size of the count of positives, and 1,")
    probabilities = [logits.like((logits.size,))] if op.type == "SoftmaxFocalLoss" else []
    return [logits.like(()), *probabilities]
