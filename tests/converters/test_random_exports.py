"""Random operators draw other numbers than Caffe2, so these tests compare distributions."""

import numpy as np
import pytest

import c2conv
from c2conv.netdef.build import make_net, make_op
from tests.support.paths import on_plain_onnxruntime

X = np.tile(np.float32([1, 0, 3, 0]), (8000, 1))


@pytest.mark.parametrize(
    ("op_type", "arguments", "mean", "deviation"),
    [
        ("GaussianFill", {"mean": 1.0, "std": 2.0}, 1, 2),
        ("UniformFill", {"min": -1.0, "max": 5.0}, 2, 3**0.5),
        ("UniformIntFill", {"min": -1, "max": 1}, 0, (2 / 3) ** 0.5),
        ("XavierFill", {}, 0, 0.5),
        ("MSRAFill", {}, 0, 8000**-0.5 * 2**0.5),
        ("WeightedSample", {}, 1.5, 0.75**0.5),
        ("ATen", {"operator": "multinomial", "num_samples": 2, "replacement": 1}, 1.5, 0.75**0.5),
    ],
)
def test_an_export_draws_as_the_kernel_does(op_type, arguments, mean, deviation):
    op = make_op(op_type, ["x"], ["y"], **arguments)
    op.device_option.random_seed = 1
    net = make_net([op], ["x"], ["y"])
    model = c2conv.caffe2_to_onnx(net, None, {"x": (X.dtype, X.shape)})
    (native,), (exported,) = c2conv.run_model(net, X), on_plain_onnxruntime(model, {"x": X})
    assert (exported.dtype, exported.shape) == (native.dtype, native.shape)
    for y in (native, exported):
        np.testing.assert_allclose([y.mean(), y.std()], [mean, deviation], atol=0.04 * deviation)


def test_a_float16_fill_exports():
    net = make_net(
        [make_op("Float16UniformFill", [], ["y"], shape=[8000], min=-1.0, max=5.0)], [], ["y"]
    )
    for (y,) in c2conv.run_model(net, {}), on_plain_onnxruntime(c2conv.caffe2_to_onnx(net), {}):
        assert (y.dtype, y.shape) == (np.float16, (8000,))
        np.testing.assert_allclose([y.min(), y.max(), y.mean(dtype=float)], [-1, 5, 2], atol=0.15)
