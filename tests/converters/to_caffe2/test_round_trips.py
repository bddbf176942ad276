"""Caffe2 to ONNX and back keeps the results, and does not grow the net."""

import numpy as np
import pytest

import c2conv
from c2conv.netdef.build import make_fill, make_net, make_op
from tests.converters.to_caffe2.samples import Draw, assert_same, on_onnxruntime

SHAPE = (2, 4, 4, 4)


def exported(nets, shape):
    return c2conv.caffe2_to_onnx(nets[1], nets[0], {"x": (1, shape)})


def native(nets, x):
    return list(c2conv.prepare(nets[1], nets[0], backend="native").run({"x": x}))


def nets_of(ops, weights):
    init_net = make_net([make_fill(name, array) for name, array in weights.items()])
    return init_net, make_net(ops, ["x", *weights], ops[-1].output[:1])


@pytest.mark.parametrize("batch", [2, "batch"])
@pytest.mark.parametrize(("rank", "axis"), [(2, 1), (3, 1), (3, 2), (4, 1), (4, 2), (4, 3)])
def test_an_fc_comes_back_as_an_fc(rank, axis, batch):
    d = Draw(0)
    x = d.floats(*SHAPE[:rank])
    weights = {"w": d.floats(5, 4 ** (rank - axis)), "b": d.floats(5)}
    nets = nets_of([make_op("FC", ["x", "w", "b"], ["y"], axis=axis)], weights)
    back = c2conv.onnx_to_caffe2(exported(nets, (batch, *x.shape[1:])))
    assert [op.type for op in back[1].op] == ["FC"]
    assert_same(native(back, x), native(nets, x))


def random_nets(d):
    ops, weights, names = [], {}, ["x"]

    def weight(*shape, positive=False):
        array = d.floats(*shape) / 2
        weights[name := f"w{len(weights)}"] = abs(array) + 0.5 if positive else array
        return name

    steps = [
        lambda: (d.pick("Relu", "Tanh", "Sigmoid", "Softplus", "Elu", "Swish", "Abs"), [], {}),
        lambda: (d.pick("Add", "Mul", "Sub", "Sum", "Max"), [d.pick(*names)], {}),
        lambda: ("Add", [weight(4)], {"broadcast": 1, "axis": 1}),
        lambda: ("Conv", [weight(4, 2, 3, 3), weight(4)], {"kernel": 3, "pad": 1, "group": 2}),
        lambda: ("Conv", [weight(4, 1, 1, 4), weight(4)], {"kernel": 1, "order": "NHWC"}),
        lambda: (
            d.pick("MaxPool", "AveragePool"),
            [],
            {"kernel": 3, "pad": 1, "order": d.pick("NCHW", "NHWC")},
        ),
        lambda: ("SpatialBN", [weight(4, positive=True) for _ in range(4)], {"is_test": 1}),
        lambda: ("FC", [weight(4, 4), weight(4)], {"axis": 3}),
        lambda: ("Softmax", [], {"axis": d.int(1, 3)}),
        lambda: ("ChannelShuffle", [], {"group": 2}),
        lambda: ("Transpose", [], {"axes": [0, 3, 1, 2]}),
        lambda: ("PRelu", [weight(4)], {}),
    ]
    for index in range(d.int(3, 8)):
        op_type, others, arguments = d.pick(*steps)()
        ops.append(make_op(op_type, [names[-1], *others], [f"t{index}"], **arguments))
        names.append(f"t{index}")
    return nets_of(ops, weights)


@pytest.mark.parametrize("batch", [2, "batch"])
@pytest.mark.parametrize("seed", range(20))
def test_random_nets_agree_everywhere_and_stop_growing(seed, batch):
    d, shape = Draw(seed), (batch, *SHAPE[1:])
    nets, x = random_nets(d), d.floats(*SHAPE)
    expected, model = native(nets, x), exported(nets, shape)
    assert np.isfinite(expected[0]).all()
    assert_same(on_onnxruntime(model, {"x": x}), expected)
    once = c2conv.onnx_to_caffe2(model)
    twice = c2conv.onnx_to_caffe2(exported(once, shape))
    assert_same(native(once, x), expected)
    assert_same(native(twice, x), expected)
    assert len(twice[1].op) == len(once[1].op)
