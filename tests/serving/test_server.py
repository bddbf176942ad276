"""The process: its start, its flags and its end."""

import signal
import socket
from concurrent.futures import Future

import numpy as np
import pytest

import c2conv
from c2conv.netdef.build import make_op
from tests.support.servers import Server, answer_of, row, wait_until, write_net, write_scaler
from tests.support.triton import Client


def test_sigterm_drains_both_protocols(tmp_path):
    folder = write_scaler(tmp_path / "model", 2, gated=True)
    with Server(folder, gate=tmp_path / "open") as server, Client(server, "grpc") as client:
        assert server.http.startswith("127.0.0.1:")
        held, over_http = server.hold("model"), server.send("/v2/models/model/infer", row(3))
        over_grpc, inputs = Future(), client.inputs({"x": np.ones((1, 4), "float32")})
        client.raw.async_infer("model", inputs, lambda result, error: over_grpc.set_result(result))
        wait_until(lambda: server.metric("c2conv_queued") == 2)
        server.process.send_signal(signal.SIGTERM)
        server.wait_for("draining")
        wait_until(lambda: not accepts(server.http))
        server.gate.touch()
        assert answer_of(held)[0] == 200
        assert answer_of(over_http)[1]["outputs"][0]["data"] == [6] * 4
        assert over_grpc.result(60).as_numpy("y").tolist() == [[2] * 4]
        assert server.wait() == 0
    assert all(line.startswith('{"time"') for line in server.lines)


def accepts(address):
    host, port = address.split(":")
    with socket.socket() as probe:
        return probe.connect_ex((host, int(port))) == 0


def test_a_run_that_never_ends_holds_neither_its_client_nor_the_exit(tmp_path):
    folder = write_scaler(tmp_path / "model", 2, gated=True)
    flags = "--timeout", 1, "--drain-timeout", 0.1
    with Server(folder, *flags, gate=tmp_path / "open") as server:
        assert answer_of(server.hold("model")) == (
            504,
            {"error": "the request timed out after 1 s"},
        )
        server.process.send_signal(signal.SIGTERM)
        assert server.wait() == 0


def test_a_compiled_model_loads_only_with_leave(cli, tmp_path):
    pytest.importorskip("tvm")
    folder, compiled = write_scaler(tmp_path / "net", 2), tmp_path / "model.c2m"
    c2conv.compile_model(folder, compiled, value_info={"x": ("float32", [1, 4])})
    ports = "--http-port", 0, "--grpc-port", 0
    assert "--allow-machine-code" in cli("serve", compiled, *ports, code=1).output
    with Server(compiled, "--allow-machine-code", "--name", "fast") as server:
        assert server.call("/v2/models/fast/infer", row(4))[1]["outputs"][0]["data"] == [8] * 4


def test_operators_touch_files_only_with_leave(cli, tmp_path):
    saved = tmp_path / "saved.minidb"
    save = make_op("Save", ["x"], [], db=str(saved), db_type="minidb", absolute_path=1)
    folder = write_net(tmp_path / "model", [make_op("Relu", ["x"], ["y"]), save], {})
    assert (
        "--allow-files" in cli("serve", folder, "--http-port", 0, "--grpc-port", 0, code=1).output
    )
    with Server(folder, "--allow-files", "--backend", "native") as server:
        saved.unlink()
        assert server.call("/v2/models/model/infer", row(1))[0] == 200
    assert saved.exists()


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["absent"], "does not exist"),
        (["empty"], "holds no models"),
        (["models", "--name", "one"], "is a repository"),
        (["models/a/1/predict_net.pb"], "nothing supplies the weights"),
        (["models", "--backend", "fast"], "no backend 'fast'"),
        (["models", "--max-queue", "0"], "--max-queue must be more than 0"),
        (["models", "--timeout", "nan"], "--timeout must be more than 0"),
        (["models", "--token", ""], "token must be"),
        (["models/a", "--name", "a/b"], "cannot name a model"),
    ],
)
def test_what_cannot_start_says_why(cli, tmp_path, monkeypatch, arguments, cause):
    monkeypatch.chdir(tmp_path)
    write_scaler(tmp_path / "models/a/1", 1)
    (tmp_path / "empty").mkdir()
    assert cause in cli("serve", *arguments, "--http-port", 0, "--grpc-port", 0, code=1).output


@pytest.mark.parametrize(("taken", "free"), [("http", "grpc"), ("grpc", "http")])
def test_a_port_in_use_is_named(cli, tmp_path, taken, free):
    with socket.create_server(("127.0.0.1", 0)) as other:
        ports = f"--{taken}-port", other.getsockname()[1], f"--{free}-port", 0
        assert f"--{taken}-port" in cli("serve", write_scaler(tmp_path, 1), *ports, code=1).output
