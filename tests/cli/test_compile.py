import json

import numpy as np
import pytest

from c2conv.netdef.build import make_fill, make_net
from tests.support.small_cnn import small_cnn

SIZES = "--input", "data:float32[1,16,12,12]"


@pytest.fixture
def folder(tmp_path):
    net, weights, data = small_cnn()
    init_net = make_net(make_fill(name, array) for name, array in weights.items())
    (tmp_path / "predict_net.pb").write_bytes(net.SerializeToString())
    (tmp_path / "init_net.pb").write_bytes(init_net.SerializeToString())
    np.save(tmp_path / "data.npy", data)
    return tmp_path


def test_compiles_what_run_then_loads(cli, folder):
    report = json.loads(cli("compile", folder, *SIZES, "-o", folder / "m.c2m", "--json").stdout)
    assert (report["compiled_operators"], report["stored_operators"]) == (4, 0)
    assert report["bytes"] == (folder / "m.c2m").stat().st_size
    run = "run", folder / "m.c2m", folder / "data.npy"
    assert "--allow-machine-code" in cli(*run, code=1).stderr
    assert "scores" in cli(*run, "--allow-machine-code").stdout


def test_builds_for_cuda_without_a_gpu(cli, folder):
    result = cli("compile", folder, *SIZES, "--target", "cuda", "-o", folder / "m.c2m")
    assert "for cuda: 4 operators" in result.stdout
    assert b".entry kernel" in (folder / "m.c2m").read_bytes()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([], "--input 'data:float32[1,16,224,224]'"),
        ([*SIZES, "--target", "z80"], "there is no target 'z80'"),
        ([*SIZES, "--target", "cuda", "--tune-seconds", 5], "cannot run cuda"),
    ],
)
def test_errors_leave_no_file(cli, folder, arguments, message):
    assert message in cli("compile", folder, *arguments, "-o", folder / "m.c2m", code=1).stderr
    assert not (folder / "m.c2m").exists()
