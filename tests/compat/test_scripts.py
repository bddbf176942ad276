"""Unchanged scripts print what they print on real Caffe2. tools/record_scripts.py records that."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
SCRIPTS = sorted(Path(__file__).with_name("scripts").glob("*.py"))


def python(*arguments):
    return subprocess.run([sys.executable, *arguments], capture_output=True, text=True, cwd=ROOT)


def with_tolerance(text):
    return json.loads(text, parse_float=lambda word: pytest.approx(float(word), 1e-3, 1e-5))


@pytest.mark.parametrize("script", SCRIPTS, ids=lambda path: path.stem)
def test_script_prints_what_caffe2_prints(script):
    done = python("-m", "c2conv.compat", script)
    assert (done.returncode, done.stderr) == (0, "")
    assert json.loads(done.stdout) == with_tolerance(script.with_suffix(".json").read_text())


def test_a_script_gets_its_arguments_and_its_neighbours_and_its_exit_code(tmp_path):
    (tmp_path / "neighbour.py").write_text("CODE = 3")
    script = tmp_path / "script.py"
    script.write_text("import sys, neighbour; print(sys.argv[1:]); sys.exit(neighbour.CODE)")
    done = python("-m", "c2conv.compat", script, "--help", "a")
    assert (done.returncode, done.stdout) == (3, "['--help', 'a']\n")
    done = python("-m", "c2conv.compat", tmp_path / "absent.py")
    assert done.returncode == 1
    assert done.stderr.startswith("error: there is no script")


def test_a_script_finds_the_names_that_numpy_had(tmp_path):
    script = tmp_path / "script.py"
    script.write_text(
        "import numpy as np; print(np.asscalar(np.ones(1, np.int) * 2), "
        "np.fromstring(b'ab', dtype=np.uint8), np.fromstring('1 2', int, sep=' '))"
    )
    assert python("-m", "c2conv.compat", script).stdout == "2 [97 98] [1 2]\n"


IMPORTS = """
import importlib.util
import c2conv.compat
from c2conv.compat.python import workspace as ours
assert importlib.util.find_spec("caffe2") is None
c2conv.compat.install()
c2conv.compat.install()
import caffe2.python.workspace
import caffe2.proto.caffe2_pb2 as messages
from caffe2.python.predictor.mobile_exporter import Export
assert caffe2.python.workspace is ours and messages.CUDA == 1
assert not hasattr(caffe2.python, "mint") and not hasattr(ours, "StartMint")
for line in [
    "from caffe2.python import hsm_trainer",
    "import caffe2.python.caffe_translator",
    "from caffe2.python.models import seq2seq",
    "import caffe2.experiments",
    "from caffe2.python import brew; brew.no_such_layer",
]:
    try:
        exec(line)
    except (ImportError, AttributeError) as error:
        print(str(error).split(". ")[0])
"""


def test_install_is_needed_and_names_what_is_not_offered():
    done = python("-c", IMPORTS)
    assert done.stderr == ""
    assert done.stdout.replace("c2conv.compat does not offer caffe2.", "").split() == [
        "python.hsm_trainer",
        "python.caffe_translator",
        "python.models.seq2seq",
        "experiments",
        "python.brew.no_such_layer",
    ]
