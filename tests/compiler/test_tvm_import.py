"""The default backend compiles inside its caller's process, and must leave that as it was."""

import os
import subprocess
import sys

import pytest

PRELUDE = """
import sys, numpy as np, c2conv
def run():
    weights = {"w": np.ones((512, 512), "f"), "b": np.ones(512, "f")}
    model = c2conv.prepare(b'op { type: "FC" input: ["x", "w", "b"] output: "y" }', weights)
    assert (model.run(np.ones((2, 512), "f"))[0] == 513).all()
"""


def run_python(tmp_path, script):
    environment = os.environ | {"C2CONV_CACHE": str(tmp_path / "cache")}
    source = f"{PRELUDE}sys.path.insert(0, {str(tmp_path)!r})\n{script}"
    done = subprocess.run([sys.executable, "-Bc", source], env=environment, capture_output=True)
    assert (done.returncode, done.stderr) == (0, b"")


def test_compiling_imports_no_torch_and_installs_no_hooks(tmp_path):
    (tmp_path / "torch.py").touch()
    script = """
def caught():
    return [line for line in open("/proc/self/status") if line.startswith("SigCgt")]
before = caught()
run()
assert "tvm" in sys.modules and "torch" not in sys.modules
assert sys.excepthook is sys.__excepthook__ and caught() == before
import torch
"""
    run_python(tmp_path, script)


def test_a_broken_tvm_leaves_the_model_to_onnxruntime(tmp_path):
    (tmp_path / "tvm.py").write_text("raise OSError('libtvm.so: cannot open shared object file')")
    run_python(tmp_path, "run()")


@pytest.mark.parametrize(
    "obstacle",
    [
        "import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (100, 100))",
        "import tempfile; tempfile.tempdir = '/proc/nowhere'",
    ],
)
def test_a_run_needs_no_room_on_disk(tmp_path, obstacle):
    run_python(tmp_path, f"{obstacle}\nrun()")


def test_a_mock_of_torch_does_not_disturb_compiled_code(tmp_path):
    script = """
from unittest.mock import MagicMock
mock = sys.modules["torch"] = MagicMock()
run()
assert "tvm" in sys.modules and sys.modules["torch"] is mock
"""
    run_python(tmp_path, script)
