import json

import numpy as np

from tests.support import faulty  # noqa: F401
from tests.support.saved import perceptron, save_model


def test_a_converted_file_passes(cli, tmp_path):
    model, path = save_model(tmp_path / "model", *perceptron()), tmp_path / "model.onnx"
    assert "Passed." in cli("caffe2-to-onnx", model, "-o", path, "--verify").stderr
    assert "Passed." in cli("verify", model, "--onnx", path).stdout
    assert "Passed." in cli("verify", path).stdout


def test_a_mismatch_names_the_operator_and_fails(cli, tmp_path):
    model = save_model(tmp_path / "model", *perceptron("TestSkewed"))
    text = cli("verify", model, code=1).stdout
    assert "The first operator that diverges is TestSkewed (operator 2, output 'middle')" in text
    assert "(0.5 of its largest value)" in text
    assert (
        json.loads(cli("verify", model, "--json", code=1).stdout)["divergence"]["place"]["index"]
        == 2
    )
    cli("verify", model, "--atol", 1)


def test_a_wrong_conversion_is_not_written(cli, tmp_path):
    model, path = save_model(tmp_path / "model", *perceptron("TestSkewed")), tmp_path / "out.onnx"
    path.write_text("old")
    assert "TestSkewed" in cli("caffe2-to-onnx", model, "-o", path, "--verify", code=1).stderr
    assert path.read_text() == "old"


def test_saved_outputs_are_checked_on_the_users_inputs(cli, tmp_path):
    model = save_model(tmp_path / "model", *perceptron())
    x, other, saved = (tmp_path / name for name in ("x.npy", "other.npy", "saved.npz"))
    np.save(x, np.ones((3, 4), np.float32))
    np.save(other, np.zeros((3, 4), np.float32))
    cli("run", model, x, "-o", saved, "--backend", "native")
    assert "on your inputs: 'x' float32[3,4]" in cli("verify", model, x, "--expected", saved).stdout
    assert "differs 'y'" in cli("verify", model, other, "--expected", saved, code=1).stdout
