"""Both directions, and `standardize`, through the command line."""

from pathlib import Path

import onnx
import pytest

import c2conv
from tests.converters.to_caffe2.samples import Draw, assert_same, on_onnxruntime, parsed

MODEL = """g (float[n, 2, 2] x) => (float[n, 2, 2] y) <float[2, 2] w = {1, 2, 3, 4},
    float[2] b = {5, 6}> { p = MatMul(x, w) s = Add(p, b) y = Tanh(s) }"""
FEEDS = {"x": Draw(0).floats(3, 2, 2)}


@pytest.fixture
def convert(cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    onnx.save(parsed(MODEL), "model.onnx")

    def invoke(*flags, model="model.onnx", net="net.pb", init="init.pb", code=0):
        return cli("onnx-to-caffe2", model, "-o", net, "--init-net-output", init, *flags, code=code)

    return invoke


@pytest.mark.parametrize("suffix", [".pb", ".pbtxt"])
def test_there_and_back(cli, convert, suffix):
    net, init = f"net{suffix}", f"init{suffix}"
    assert "2 operators" in convert(net=net, init=init).stderr
    assert (b'type: "FC"' in Path(net).read_bytes()) == (suffix == ".pbtxt")
    expected = on_onnxruntime(parsed(MODEL), FEEDS)
    assert_same(c2conv.prepare(net, init, "native").run(FEEDS), expected)
    cli("caffe2-to-onnx", net, "--caffe2-init-net", init, "-o", "back.onnx")
    assert_same(on_onnxruntime(onnx.load("back.onnx"), FEEDS), expected)


def test_wrapping_is_asked_for(convert):
    model = parsed("g (float[n, 2, 2] x) => (float[n] y) { y = Det(x) }")
    onnx.save(model, "model.onnx")
    assert "--wrap-unsupported" in convert(code=1).stderr
    assert "1 x Onnxifi" in convert("--wrap-unsupported").stderr
    assert_same(c2conv.prepare("net.pb", "init.pb").run(FEEDS), on_onnxruntime(model, FEEDS))


def test_bad_input_writes_neither_file(convert, tmp_path):
    convert(net="a.pb", init="b.pb")
    Path("cut.onnx").write_bytes(Path("model.onnx").read_bytes()[:60])
    onnx.save(parsed("g (float[2] x) => (y) { y = Relu(nothing) }"), "invalid.onnx")
    before = set(tmp_path.iterdir())
    for arguments, message in [
        ({"model": "a.pb"}, "is a Caffe2 NetDef"),
        ({"model": "cut.onnx"}, "truncated"),
        ({"model": "invalid.onnx"}, "not valid ONNX"),
        ({"model": "absent.onnx"}, "cannot read"),
        ({"init": "absent/init.pb"}, "folder does not exist"),
        ({"init": "net.pb"}, "also another output"),
        ({"init": "model.onnx"}, "one of the inputs"),
        ({"net": "-", "init": "-"}, "only one"),
    ]:
        assert message in convert(**arguments, code=1).stderr
        assert set(tmp_path.iterdir()) == before


def test_standardize(cli, tmp_path):
    source = Path(__file__).parent.parent / "data" / "detector11.onnx"
    assert "opset 19" in cli("standardize", source, "-o", tmp_path / "m.onnx", "--opset", 19).stderr
    model = onnx.load(tmp_path / "m.onnx")
    onnx.checker.check_model(model, full_check=True)
    assert {node.domain for node in model.graph.node} == {""}
    assert "opset" in cli("standardize", source, "-o", tmp_path / "n", "--opset", 3, code=1).stderr
