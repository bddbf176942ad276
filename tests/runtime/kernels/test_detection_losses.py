"""Detectron's losses, which real Caffe2 has only for a GPU.

The expected values come from PyTorch's own loss functions, on the same inputs. The gradients are
checked against central differences, in tests/compat/test_gradients.py.
"""

import numpy as np
import pytest

import c2conv
from c2conv.netdef.build import make_net, make_op

LABELS, THREE = np.int32([1, -1, 0, 2]).reshape(1, 2, 1, 2), np.float32([3])
BINARY = np.int32([1, 0, -1, 1])
PLACES = np.float32([[1, 1, 1, 0], [0, 0, 0, 1]])
FOCUS = {"gamma": 2.0, "alpha": 0.3}


def x(*shape):
    return np.float32(4 * np.sin(np.arange(np.prod(shape)))).reshape(shape)


def run(op_type, inputs, **arguments):
    feeds = {f"x{index}": array for index, array in enumerate(inputs)}
    net = make_net([make_op(op_type, [*feeds], ["y"], **arguments)], feeds, ["y"])
    return c2conv.run_model(net, feeds, backend="native")[0]


HALVES = np.full((2, 3), 0.5, np.float32)


@pytest.mark.parametrize(
    ("op_type", "inputs", "arguments", "expected"),
    [
        ("SigmoidCrossEntropyLoss", [x(4), BINARY], {}, 1.5144),
        ("SigmoidCrossEntropyLoss", [x(4), BINARY], {"normalize": 0}, 4.5432),
        ("SigmoidCrossEntropyLoss", [x(2), np.int32([-1, -1])], {}, 0),
        ("SmoothL1Loss", [x(2, 3), HALVES, HALVES, abs(x(2, 3))], {"beta": 0.7}, 9.6649),
        ("SelectSmoothL1Loss", [x(2, 5, 2, 2), x(2, 4), PLACES, THREE], {"beta": 2.0}, 5.4755),
        ("SelectSmoothL1Loss", [x(2, 5, 2, 2), x(0, 4), PLACES[:0], 0 * THREE], {}, 0),
        ("SigmoidFocalLoss", [x(1, 4, 1, 2), LABELS, THREE], {"num_classes": 2, **FOCUS}, 0.8328),
        ("SoftmaxFocalLoss", [x(1, 6, 1, 2), LABELS, THREE], {"num_classes": 3, **FOCUS}, 1.8649),
    ],
)
def test_loss(op_type, inputs, arguments, expected):
    loss = run(op_type, inputs, scale=0.5, **arguments)
    assert (loss.shape, loss.dtype) == ((), np.float32)
    assert loss == pytest.approx(expected / 2, abs=1e-4)


@pytest.mark.parametrize(("kind", "classes"), [("Sigmoid", 2), ("Softmax", 3)])
def test_a_focal_gradient_is_finite_for_certain_predictions(kind, classes):
    logits = 100 * x(1, 2 * classes, 1, 2)
    inputs = [logits, LABELS, THREE, *[logits.ravel()] * (kind == "Softmax"), THREE]
    gradient = run(f"{kind}FocalLossGradient", inputs, num_classes=classes, gamma=0.5)
    assert np.isfinite(gradient).all()


def test_a_place_or_a_label_out_of_range_is_refused():
    with pytest.raises(c2conv.Error, match="place"):
        run("SelectSmoothL1Loss", [x(2, 4, 2, 2), x(2, 4), PLACES, THREE])
    with pytest.raises(c2conv.Error, match="label"):
        run("SoftmaxFocalLoss", [x(1, 4, 1, 2), LABELS, THREE], num_classes=2)
