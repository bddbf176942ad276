import asyncio

import numpy as np
import onnx
import pytest

from c2conv.errors import ModelError
from c2conv.netdef.build import make_op
from c2conv.serving.layout import Layout
from c2conv.serving.loading import load
from c2conv.serving.settings import Settings
from c2conv.serving.tensors import Request
from tests.support.servers import write_net, write_scaler


@pytest.fixture
def loaded(tmp_path):
    models = []

    def load_folder(config="", **fields):
        (tmp_path / "config.pbtxt").write_text(config)
        settings = Settings(str(tmp_path), **fields)
        models.append(load(Layout(settings).sources("m")[0], settings))
        return models[-1]

    yield load_folder
    for model in models:
        model.scheduler.close()


def write_onnx(folder, text):
    header = '<ir_version: 9, opset_import: ["": 18]>'
    onnx.save(onnx.parser.parse_model(header + text), folder / "model.onnx")


def answer(model, x):
    return asyncio.run(model.infer(Request({"x": x}))).outputs[0].array


@pytest.mark.parametrize(
    ("config", "fields", "size"),
    [
        ("", {}, 32),
        ("", {"max_batch_size": 0}, 0),
        ("max_batch_size: 0", {"max_batch_size": 8}, 0),
        ("max_batch_size: 5", {"max_batch_size": 8}, 5),
        ("", {"value_info": {"x": ("float32", [1, 4])}}, 0),
    ],
)
def test_the_configuration_goes_over_the_flags(loaded, tmp_path, config, fields, size):
    write_scaler(tmp_path, 2)
    assert loaded(config, **fields).config()["max_batch_size"] == size


@pytest.mark.parametrize(("axis", "size"), [(1, 8), (0, 0)])
def test_no_setting_batches_a_model_whose_rows_mix(loaded, tmp_path, axis, size):
    write_onnx(tmp_path, f"g (float[N,3] x) => (float[N,3] y) {{ y = Softmax<axis={axis}>(x) }}")
    assert loaded("max_batch_size: 8").config()["max_batch_size"] == size


@pytest.mark.parametrize("shape", [(2, 2, 2), (40, 4), (0, 4)])
def test_what_no_batch_can_hold_runs_alone(loaded, tmp_path, shape):
    write_scaler(tmp_path, 2)
    x = np.ones(shape, "float32")
    assert answer(loaded(max_batch_delay_ms=1e9), x).tolist() == [[2] * 4] * len(x)


def test_a_configuration_must_agree_with_an_onnx_model(loaded, tmp_path):
    write_onnx(tmp_path, "g (float[N,3] x) => (float[N,3] y) { y = Relu(x) }")
    with pytest.raises(ModelError, match=r"config.pbtxt says float32\[N,4\]"):
        loaded('max_batch_size: 2 input { name: "x" data_type: TYPE_FP32 dims: 4 }')


def test_a_misspelled_setting_is_reported(loaded, tmp_path):
    write_scaler(tmp_path, 2)
    with pytest.warns(UserWarning, match="max_bach_size"):
        loaded("max_bach_size: 4")


def test_a_model_too_large_to_warm_up_still_serves(loaded, tmp_path):
    write_net(tmp_path, [make_op("MaxPool3D", ["x"], ["y"], kernels=[2, 2, 2])], {})
    model = loaded()
    assert not model.description.is_warm
    assert model.status()["example"] == [{"shape": [1] * 5}]
    assert answer(model, np.arange(8, dtype="float32").reshape(1, 1, 2, 2, 2)).item() == 7


def test_tvm_batches_only_when_asked_and_then_in_few_sizes(loaded, tmp_path):
    pytest.importorskip("tvm")
    write_scaler(tmp_path, 2)
    assert "compiles each" in loaded(options={"backend": "tvm"}).description.why_alone
    x = np.arange(12, dtype="float32").reshape(3, 4)
    model = loaded(options={"backend": "tvm"}, max_batch_size=4)
    np.testing.assert_array_equal(answer(model, x), 2 * x)
