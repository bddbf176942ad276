import numpy as np
import onnx
import pytest
from onnx import numpy_helper

from c2conv.errors import FileError, ModelError
from c2conv.formats.onnx_reader import load_onnx
from c2conv.netdef.build import make_net, make_op

WEIGHTS = np.arange(4, dtype="f4")


def model_of(body="y = Add(x, w)", opset=17):
    model = onnx.parser.parse_model(
        f'<ir_version: 8, opset_import: ["": {opset}]> g (float[4] x) => (float[4] y) {{ {body} }}'
    )
    model.graph.initializer.append(numpy_helper.from_array(WEIGHTS, "w"))
    return model


def saved_with_external_data(folder, location, **entries):
    model = model_of()
    tensor = model.graph.initializer[0]
    tensor.ClearField("raw_data")
    tensor.data_location = tensor.EXTERNAL
    for key, value in {"location": location, **entries}.items():
        tensor.external_data.add(key=key, value=str(value))
    folder.mkdir(exist_ok=True)
    (folder / "model.onnx").write_bytes(model.SerializeToString())
    return folder / "model.onnx"


def weights_of(model):
    return numpy_helper.to_array(model.graph.initializer[0]).tolist()


def test_takes_a_message_bytes_or_a_path(tmp_path):
    model, path = model_of(), tmp_path / "model.bin"
    path.write_bytes(model.SerializeToString())
    for source in (model, str(model).encode(), path.read_bytes(), path, str(path)):
        assert load_onnx(source) == model


def test_reads_external_data_at_its_offset(tmp_path):
    (tmp_path / "data").mkdir()
    (tmp_path / "data/w").write_bytes(b"skip" + WEIGHTS.tobytes() + b"rest")
    path = saved_with_external_data(tmp_path, "data/w", offset=4, length=16)
    assert weights_of(load_onnx(path)) == WEIGHTS.tolist()


def test_follows_links_into_the_store_that_holds_the_model(tmp_path):
    real = saved_with_external_data(tmp_path / "store", "w")
    (tmp_path / "store/blob").write_bytes(WEIGHTS.tobytes())
    (tmp_path / "snapshot").mkdir()
    (tmp_path / "snapshot/model.onnx").symlink_to(real)
    (tmp_path / "snapshot/w").symlink_to(tmp_path / "store/blob")
    assert weights_of(load_onnx(tmp_path / "snapshot/model.onnx")) == WEIGHTS.tolist()


@pytest.mark.parametrize("location", ["../outside", "{root}/outside", "link"])
def test_refuses_external_data_outside_the_folder(tmp_path, location):
    (tmp_path / "outside").write_bytes(WEIGHTS.tobytes())
    path = saved_with_external_data(tmp_path / "model", location.format(root=tmp_path))
    (tmp_path / "model/link").symlink_to(tmp_path / "outside")
    with pytest.raises(FileError, match="outside the model's folder"):
        load_onnx(path)


@pytest.mark.parametrize(
    ("location", "entries", "message"),
    [
        ("gone", {}, "'gone', which is missing"),
        ("w", {"length": 99}, "only 16 bytes"),
        ("w", {"offset": -1}, "only 16 bytes"),
        ("w", {"offset": "many"}, "cannot be read"),
    ],
)
def test_names_bad_external_data(tmp_path, location, entries, message):
    (tmp_path / "w").write_bytes(WEIGHTS.tobytes())
    with pytest.raises(FileError, match=message):
        load_onnx(saved_with_external_data(tmp_path, location, **entries))


def test_external_data_needs_a_path(tmp_path):
    with pytest.raises(FileError, match="give the model's path"):
        load_onnx(saved_with_external_data(tmp_path, "w").read_bytes())


def test_names_what_is_not_a_model(tmp_path):
    net = make_net([make_op("Relu", ["x"], ["y"])], ["x"], ["y"], "net")
    for source, message in [
        (net, "Caffe2 NetDef"),
        (net.SerializeToString(), "Caffe2 NetDef"),
        (str(net).encode(), "Caffe2 NetDef"),
        (model_of().SerializeToString()[:40], "truncated"),
        (b"", "empty"),
        (b"version https://git-lfs.github.com/spec/v1\n", "Git LFS"),
        (tmp_path / "missing.onnx", "cannot read"),
        (7, "not int"),
    ]:
        with pytest.raises(FileError, match=message):
            load_onnx(source)


@pytest.mark.parametrize(
    "body", ["y = Add(x, nothing)", "y = Add(x)", "y = Relu(x) y = Relu(x)", "y = Relu<k = 1>(x)"]
)
def test_refuses_an_invalid_graph(body):
    with pytest.raises(ModelError, match="not valid ONNX"):
        load_onnx(model_of(body))


def test_refuses_an_opset_from_the_future():
    with pytest.raises(ModelError, match="opset 999"):
        load_onnx(model_of(opset=999))
