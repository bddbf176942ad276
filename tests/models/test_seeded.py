import numpy as np
import pytest

import c2conv
from c2conv.models.builder import NetBuilder
from c2conv.models.seeded import ARCHITECTURES, build

PUBLISHED_MILLIONS = {
    "alexnet": 61.0,
    "densenet121": 8.0,
    "googlenet": 7.0,
    "mobilenet_v2": 3.5,
    "resnet50": 25.6,
    "squeezenet": 1.24,
    "vgg16": 138.4,
}


@pytest.mark.parametrize("name", ARCHITECTURES)
def test_shapes_fit_and_sizes_are_the_published_ones(name, monkeypatch):
    def zeros(self, *shape, deviation=1):
        return np.broadcast_to(np.float32(0), shape)

    monkeypatch.setattr(NetBuilder, "normal", zeros)
    model = build(name)
    sizes = {key: (array.dtype, array.shape) for key, array in model.inputs.items()}
    (output,) = c2conv.prepare(model.net, model.weights, value_info=sizes).outputs
    assert all(isinstance(size, int) for size in output.shape)
    if name in PUBLISHED_MILLIONS:
        count = sum(array.size for array in model.weights.values())
        assert count / 1e6 == pytest.approx(PUBLISHED_MILLIONS[name], rel=0.03)


def test_a_saved_model_runs_alike_on_tvm_and_native_kernels(tmp_path):
    model = build("squeezenet")
    model.save(tmp_path)
    feeds = dict(np.load(tmp_path / "inputs.npz"))
    (result,) = c2conv.run_model(tmp_path, feeds, backend="tvm", fallback=False)
    (expected,) = c2conv.run_model(model.net, feeds, init_net=model.weights, backend="native")
    assert expected.max() < 0.9
    np.testing.assert_allclose(result, expected, 1e-3, 1e-7)
