import os

import pytest

from c2conv.errors import FileError
from c2conv.serving.layout import Layout
from c2conv.serving.settings import Settings
from tests.support.servers import write_scaler


def found(root, path, **settings):
    layout = Layout(Settings(str(root / path), **settings))
    sources = [source for name in layout.names() for source in layout.sources(name)]
    return [(s.name, s.version, str(s.path.relative_to(root))) for s in sources]


def touch(root, *paths):
    for path in paths:
        (root / path).parent.mkdir(parents=True, exist_ok=True)
        (root / path).touch()


@pytest.mark.parametrize(
    ("files", "path", "expected"),
    [
        (["a/net.onnx"], "a/net.onnx", [("a", "1", "a/net.onnx")]),
        (["a/net.onnx", "a/runs/100/x.pb"], "a", [("a", "1", "a/net.onnx")]),
        (["a/9/model.onnx", "a/10/model.onnx"], "a", [("a", "10", "a/10/model.onnx")]),
        (["a/1/model.onnx", "a/1/old.onnx"], "a/1", [("a", "1", "a/1/model.onnx")]),
        (["r/1/2/model.onnx", "r/README", "r/.git/x"], "r", [("1", "2", "r/1/2/model.onnx")]),
        (["r/a/model.onnx"], "r", [("a", "1", "r/a/model.onnx")]),
    ],
)
def test_names_and_versions(tmp_path, files, path, expected):
    touch(tmp_path, *files)
    assert found(tmp_path, path) == expected


def test_which_of_several_files_is_the_model(tmp_path):
    write_scaler(tmp_path / "a", 1)
    touch(tmp_path, "a/x.onnx", "a/x.c2m")
    assert found(tmp_path, "a")[0][2] == "a"
    assert found(tmp_path, "a", options={"allow_machine_code": True})[0][2] == "a/x.c2m"
    (tmp_path / "a/config.pbtxt").write_text('platform: "onnxruntime_onnx"')
    assert found(tmp_path, "a")[0][2] == "a/x.onnx"
    touch(tmp_path, "a/y.onnx")
    with pytest.raises(FileError, match="several models"):
        found(tmp_path, "a")


@pytest.mark.parametrize("stray", ["r/a/old.onnx", "r/a/old.netdef", "r/old.onnx"])
def test_a_stray_file_hides_no_version(tmp_path, stray):
    touch(tmp_path, "r/a/1/model.onnx", "r/a/2/model.onnx", stray)
    assert found(tmp_path, "r") == [("a", "2", "r/a/2/model.onnx")]


def test_a_numbered_folder_without_a_model_is_no_version(tmp_path):
    touch(tmp_path, "a/net.onnx", "a/0/cat.jpg")
    assert found(tmp_path, "a") == [("a", "1", "a/net.onnx")]


def test_a_pipe_is_refused(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    with pytest.raises(FileError, match="is a pipe"):
        Layout(Settings(str(tmp_path / "pipe")))
