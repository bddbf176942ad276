"""The recipes in docs/after-onnx.md, run as they stand there."""

import re
import shlex
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest

from c2conv.models import demo

PAGE = (Path(__file__).parents[1] / "docs/after-onnx.md").read_text()


def run(recipe, cli, tmp_path, monkeypatch):
    """Run the page's commands and a recipe, and return the recipe's variables."""
    monkeypatch.chdir(tmp_path)
    for line in re.findall(r"^c2conv (.*)", PAGE, re.MULTILINE):
        cli(*shlex.split(line))
    exec(re.search(rf"## {recipe}\n.*?```python\n(.*?)```", PAGE, re.DOTALL)[1], names := {})
    return names


@pytest.mark.parametrize(
    ("recipe", "dtype"), [("float16", onnx.TensorProto.FLOAT16), ("int8", onnx.TensorProto.INT8)]
)
def test_a_recipe_keeps_caffe2s_classes(cli, tmp_path, monkeypatch, recipe, dtype):
    run(recipe, cli, tmp_path, monkeypatch)
    path, digits = f"digits-{recipe}.onnx", demo.held_out()
    onnx.checker.check_model(path, full_check=True)
    assert {w.data_type for w in onnx.load(path).graph.initializer if len(w.dims) > 1} == {dtype}
    session = onnxruntime.InferenceSession(path, providers=["CPUExecutionProvider"])
    (found,) = session.run(None, {"pixels": digits.images})
    assert (found.argmax(1) == digits.caffe2_probabilities.argmax(1)).mean() > 0.98


def test_pytorch_starts_from_caffe2s_numbers_and_learns_new_labels(cli, tmp_path, monkeypatch):
    converter = pytest.importorskip("onnx2pytorch")
    names, digits = run("PyTorch", cli, tmp_path, monkeypatch), demo.held_out()
    untrained = converter.ConvertModel(onnx.load("digits-13.onnx")).eval()
    found = untrained(names["torch"].from_numpy(digits.images)).detach().numpy()
    np.testing.assert_allclose(found, digits.caffe2_probabilities, atol=1e-5)
    labels = names["labels"].tolist()
    assert untrained(names["images"]).argmax(1).tolist() != labels
    assert names["module"](names["images"]).argmax(1).tolist() == labels
