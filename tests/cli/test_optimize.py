import json

import numpy as np
import pytest

import c2conv
from c2conv.netdef.build import make_op
from tests.support.saved import perceptron, save_model

X = np.linspace(-1, 1, 20, dtype=np.float32).reshape(5, 4)


@pytest.fixture
def model(tmp_path):
    return save_model(tmp_path / "model", *perceptron())


@pytest.mark.parametrize("name", ["shared.pb", "shared.pbtxt"])
def test_the_saved_net_has_fewer_blobs_and_the_same_output(cli, model, tmp_path, name):
    assert "with blobs shared" in cli("optimize", model, "-o", tmp_path / name).stdout
    net = c2conv.load_net(tmp_path / name)
    assert len({blob for op in net.op for blob in op.output}) == 3
    shared = c2conv.run_model(net, X, init_net=model / "init_net.pb")
    np.testing.assert_array_equal(shared["y"], c2conv.run_model(model, X)["y"])


def test_the_report_counts_bytes_at_the_declared_size(cli, model):
    result = cli("optimize", model, "--input", "x:float32[10,4]", "--json")
    assert json.loads(result.stdout)["memory"] == {
        "inputs": {"x": "float32[10,4]"},
        "before": {"blobs": 4, "bytes": 40 * (8 + 8 + 3 + 3)},
        "after": {"blobs": 3, "bytes": 40 * (8 + 3 + 3)},
        "live_peak_bytes": 40 * (8 + 3),
        "is_exact": True,
    }


def test_inspect_shows_the_same_memory(cli, model):
    reports = [json.loads(cli(name, model, "--json").stdout) for name in ("inspect", "optimize")]
    assert reports[0]["memory"] == reports[1]["memory"]
    assert "with blobs shared" in cli("inspect", model).stdout


def test_blobs_can_be_kept(cli, model, tmp_path):
    cli("optimize", model, "--dont-share-blobs", "hidden,middle", "-o", tmp_path / "out.pb")
    written = [op.output[0] for op in c2conv.load_net(tmp_path / "out.pb").op]
    assert written[:3] == ["hidden", "hidden", "middle"]


def test_asked_outputs_become_the_nets_own(cli, model, tmp_path):
    cli("optimize", model, "--outputs", "middle", "-o", tmp_path / "out.pb")
    assert c2conv.load_net(tmp_path / "out.pb").external_output == ["middle"]


def test_bad_arguments_leave_the_files_alone(cli, model):
    before = (model / "predict_net.pb").read_bytes()
    assert (
        "one of the inputs" in cli("optimize", model, "-o", model / "predict_net.pb", code=1).output
    )
    assert "no blob 'nope'" in cli("optimize", model, "--dont-share-blobs", "nope", code=1).output
    assert (model / "predict_net.pb").read_bytes() == before


@pytest.fixture
def recommender(tmp_path):
    table = np.random.default_rng(0).uniform(-1, 1, (50, 32)).astype(np.float32)
    lookup = make_op("SparseLengthsSum", ["table", "ids", "lengths"], ["y"])
    return save_model(tmp_path / "model", [lookup], {"table": table}, ["ids", "lengths"])


@pytest.mark.parametrize(("bits", "size"), [(8, 2000), (4, 1000)])
def test_quantized_tables_are_saved_and_reported(cli, recommender, tmp_path, bits, size):
    net, init = tmp_path / "net.pb", tmp_path / "init.pb"
    command = ["optimize", recommender, "--quantize-embeddings", bits]
    assert "largest error" in cli(*command).stdout
    result = cli(*command, "-o", net, "--init-net-output", init, "--json")
    (table,) = json.loads(result.stdout)["tables"]
    assert (table["name"], table["bytes_before"], table["bytes_after"]) == ("table", 6400, size)
    feeds = [np.arange(50), np.ones(50, np.int32)]
    before, after = (
        c2conv.run_model(recommender, feeds),
        c2conv.run_model(net, feeds, init_net=init),
    )
    assert np.abs(after["y"] - before["y"]).max() == pytest.approx(table["largest_error"], 1e-3)


@pytest.mark.parametrize(
    "flags", [["--quantize-embeddings", 8, "-o"], ["--init-net-output"]], ids=str
)
def test_one_of_two_nets_is_never_written_alone(cli, recommender, tmp_path, flags):
    result = cli("optimize", recommender, *flags, tmp_path / "out.pb", code=1)
    assert "--init-net-output" in result.output
    assert not (tmp_path / "out.pb").exists()
