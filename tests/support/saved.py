"""Small models as files, for the tests of commands."""

import numpy as np

from c2conv.netdef.build import make_fill, make_net, make_op


def save_model(folder, ops, weights=None, inputs=("x",), outputs=None):
    """Returns the folder, which the commands take as MODEL."""
    weights = weights or {}
    folder.mkdir(exist_ok=True)
    net = make_net(ops, [*inputs, *weights], outputs or ops[-1].output[:1])
    (folder / "predict_net.pb").write_bytes(net.SerializeToString())
    if weights:
        init = make_net([make_fill(name, array) for name, array in weights.items()])
        (folder / "init_net.pb").write_bytes(init.SerializeToString())
    return folder


def perceptron(middle="Tanh"):
    """Operators and weights: FC, Relu in place, `middle`, FC, Sigmoid, from [N, 4] to [N, 3]."""
    random = np.random.default_rng(0)
    shapes = {"w1": (8, 4), "b1": (8,), "w2": (3, 8), "b2": (3,)}
    ops = [
        make_op("FC", ["x", "w1", "b1"], ["hidden"]),
        make_op("Relu", ["hidden"], ["hidden"]),
        make_op(middle, ["hidden"], ["middle"]),
        make_op("FC", ["middle", "w2", "b2"], ["logits"]),
        make_op("Sigmoid", ["logits"], ["y"]),
    ]
    return ops, {name: random.normal(size=s).astype(np.float32) for name, s in shapes.items()}
