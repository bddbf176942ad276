"""Loading, replacing and unloading models under a running server."""

import shutil
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from tritonclient.utils import InferenceServerException

from c2conv.netdef.build import make_op
from tests.support.servers import Server, answer_of, row, wait_until, write_net, write_scaler
from tests.support.triton import PROTOCOLS, Client


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    return tmp_path_factory.mktemp("changing")


@pytest.fixture(scope="module")
def server(root, tmp_path_factory):
    gate = tmp_path_factory.mktemp("gate") / "open"
    with Server(root, "--allow-model-control", "--threads", 1, gate=gate) as running:
        yield running


@pytest.fixture
def folder(root):
    yield root / "model"
    shutil.rmtree(root / "model")


def test_a_new_version_drops_no_request(server, client, folder):
    write_scaler(folder / "1", 1)
    client.raw.load_model("model")
    seen, done = set(), threading.Event()

    def ask(protocol):
        factors = []
        with Client(server, protocol) as own:
            while not done.is_set():
                factors.append(own.scale_of("model"))
                seen.add((protocol, factors[-1]))
        return factors

    with ThreadPoolExecutor(4) as pool:
        askers = [pool.submit(ask, protocol) for protocol in PROTOCOLS * 2]
        try:
            for version in 2, 3, 10:
                write_scaler(folder / str(version), version)
                client.raw.load_model("model")
                wanted = {(protocol, version) for protocol in PROTOCOLS}
                wait_until(lambda wanted=wanted: wanted <= seen or any(a.done() for a in askers))
        finally:
            done.set()
    for asker in askers:
        assert asker.result() == sorted(asker.result())
    assert client.ask("get_model_metadata", "model")["versions"] == ["10"]


def test_an_unloaded_model_answers_what_it_had_accepted(server, client, folder):
    write_scaler(folder / "1", 2, gated=True)
    client.raw.load_model("model")
    held, waiting = server.hold("model"), server.send("/v2/models/model/infer", row(5))
    wait_until(lambda: server.metric("c2conv_queued", model="model") == 1)
    client.raw.unload_model("model")
    with pytest.raises(InferenceServerException, match="it was unloaded"):
        client.scale_of("model")
    server.gate.touch()
    assert answer_of(held)[0] == 200
    assert answer_of(waiting)[1]["outputs"][0]["data"] == [10] * 4


def cut_short(version):
    (version / "init_net.pb").write_bytes((version / "init_net.pb").read_bytes()[:-9])


def mismatched(version):
    weights = {"w": np.ones((4, 4), "float32"), "b": np.ones(3, "float32")}
    write_net(version, [make_op("FC", ["x", "w", "b"], ["y"])], weights)


def configured(text):
    return lambda version: (version.parent / "config.pbtxt").write_text(text)


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (cut_short, "truncated"),
        (mismatched, "outputs and biases"),
        (lambda version: (version / "init_net.pb").unlink(), "nothing supplies the weights"),
        (lambda version: write_net(version, [make_op("Odd", ["x"], ["y"])], {}), "Odd"),
        (configured("max_batch_size: many"), "config.pbtxt is malformed"),
        (configured("input { data_type: 2147483648 }"), "config.pbtxt is malformed"),
        (configured('input [{ name: "z" dims: [4] }]'), "no blob named 'z'"),
        (configured("sequence_batching { oldest {} }"), "sequence_batching"),
        (configured("version_policy { specific { versions: 7 } }"), r"versions \[7\]"),
        (configured('default_model_filename: "../1/predict_net.pb"'), "missing"),
    ],
)
def test_a_failed_load_leaves_the_old_version(client, folder, damage, cause):
    write_scaler(folder / "1", 1)
    client.raw.load_model("model")
    damage(write_scaler(folder / "2", 2))
    with pytest.raises(InferenceServerException, match=cause):
        client.raw.load_model("model")
    assert client.scale_of("model") == 1


def test_several_versions_side_by_side(client, folder):
    for version in 1, 2, 3:
        write_scaler(folder / str(version), version)
    (folder / "config.pbtxt").write_text("version_policy { latest { num_versions: 2 } }")
    client.raw.load_model("model")
    assert [client.scale_of("model", model_version=v) for v in ("", "2", "3")] == [3, 2, 3]
    assert not client.raw.is_model_ready("model", "1")


def test_a_load_never_leaves_the_repository(client, folder, tmp_path):
    outside = write_scaler(tmp_path / "outside/1", 9)
    for name in "..", f"../{tmp_path.name}/outside", str(outside), ".":
        with pytest.raises(InferenceServerException, match=r"no model|not found"):
            client.raw.load_model(name)
    folder.symlink_to(outside.parent)
    with pytest.raises(InferenceServerException, match="outside the repository"):
        client.raw.load_model("model")
    folder.unlink()
    (write_scaler(folder / "1", 1) / "init_net.pb").unlink()
    (folder / "1/init_net.pb").symlink_to(outside / "init_net.pb")
    with pytest.raises(InferenceServerException, match="outside the repository"):
        client.raw.load_model("model")
    with pytest.raises(InferenceServerException, match="takes no config"):
        client.raw.load_model("model", config="{}")
