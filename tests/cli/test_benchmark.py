import json

import pytest

import c2conv
from c2conv.models import demo
from c2conv.netdef.build import make_op
from tests.support.saved import perceptron, save_model


@pytest.fixture
def model(tmp_path):
    return save_model(tmp_path / "model", *perceptron())


def test_each_backend_is_measured_and_traced(cli, model, tmp_path):
    flags = ["--backend", "native,onnxruntime", "--keep-native", "Tanh", "--runs", 3, "--batch", 7]
    result = cli("benchmark", model, *flags, "--trace", tmp_path / "trace.json", "--json")
    report = json.loads(result.stdout)
    assert report["inputs"] == {"x": "float32[7,4]"}
    steps = {name: sorted(s["type"] for s in b["steps"]) for name, b in report["backends"].items()}
    assert steps == {
        "native": ["FC", "FC", "Relu", "Sigmoid", "Tanh", "run"],
        "onnxruntime": ["Tanh", "region", "region", "run"],
    }
    for backend in report["backends"].values():
        assert backend["runs"] == 3
        assert 0 < backend["latency_ms"]["p50"] <= backend["latency_ms"]["p99"]
        assert backend["peak_memory_bytes"] > 1e7
    events = json.loads((tmp_path / "trace.json").read_text())["traceEvents"]
    assert [e["args"]["name"] for e in events if e["ph"] == "M"] == ["native", "onnxruntime"]
    assert sum(e["ph"] == "X" for e in events) == 3 * (6 + 4)


def test_a_backend_that_cannot_run_the_model_leaves_the_others_their_rows(cli, tmp_path):
    model = save_model(tmp_path / "model", [make_op("Dropout", ["x"], ["y", "mask"], is_test=0)])
    flags = ["--backend", "onnxruntime,native", "--no-fallback", "--runs", 2, "--profile"]
    result = cli("benchmark", model, *flags, code=1)
    assert "native: the slowest steps" in result.stdout
    assert "on onnxruntime: cannot run all of the net" in result.stderr


def test_an_onnx_model_gets_an_image_size_that_fits(cli, tmp_path):
    (tmp_path / "m.onnx").write_bytes(c2conv.caffe2_to_onnx(demo.FOLDER).SerializeToString())
    result = cli("benchmark", tmp_path / "m.onnx", "--backend", "auto", "--runs", 1)
    assert "On 'image' float32[1,1,8,8]" in result.stdout


def test_a_misspelt_backend_is_refused_before_any_timing(cli, model):
    assert "no backend 'ort'" in cli("benchmark", model, "--backend", "native,ort", code=1).stderr


@pytest.mark.parametrize("seconds", ["nan", "inf", "-1"])
def test_a_time_that_never_ends_is_refused(cli, model, seconds):
    assert "0 seconds or more" in cli("benchmark", model, "--seconds", seconds, code=1).stderr
