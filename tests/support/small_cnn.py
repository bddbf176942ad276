"""A small seeded Caffe2 model, as nets and weights, for tests of compiling and tuning."""

import numpy as np

from c2conv.netdef.build import make_net, make_op

SHAPE = (1, 16, 12, 12)
VALUE_INFO = {"data": ("float32", SHAPE)}


def small_cnn(*more_ops, outputs=("scores",), seed=0):
    """The net, its weights and an input. `more_ops` may read the blob "scores"."""
    random = np.random.default_rng(seed)
    shapes = {"w": (16, 16, 3, 3), "b": (16,), "fc_w": (10, 16), "fc_b": (10,), "data": SHAPE}
    weights = {name: random.normal(0, 0.2, shape).astype("f4") for name, shape in shapes.items()}
    ops = [
        make_op("Conv", ["data", "w", "b"], ["x"], kernel=3, pad=1),
        make_op("Relu", ["x"], ["x"]),
        make_op("AveragePool", ["x"], ["pooled"], global_pooling=1),
        make_op("FC", ["pooled", "fc_w", "fc_b"], ["scores"]),
    ]
    data = weights.pop("data")
    return make_net([*ops, *more_ops], ["data"], outputs), weights, data
