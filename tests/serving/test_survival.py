"""No request and no client ends the server, or blocks it for good."""

import os
import signal
import sys
import threading
from pathlib import Path

import grpc
import numpy as np
import onnx
import psutil
import pytest

from c2conv.netdef.build import make_op
from c2conv.serving import isolation
from c2conv.serving.layout import Layout
from c2conv.serving.refusals import EngineLostError, without_paths
from c2conv.serving.schema import SERVICE, message_class
from c2conv.serving.settings import Settings
from tests.support.servers import Server, answer_of, row, wait_until, write_net, write_scaler

LOOP = """<ir_version: 8, opset_import: ["": 17]>
g (int64[1] n) => (float y) <float zero = {0}, float one = {1}, bool go = {1}> {
    trips = Squeeze(n)
    y = Loop<body = b (int64 i, bool c, float v) => (bool d, float w) {
        d = Identity(c) w = Add(v, one) }>(trips, go, zero) }"""
OUTER_SUM = """<ir_version: 8, opset_import: ["": 17]>
g (float[N,1] a, float[1,M] b) => (float y) { all = Add(a, b) y = ReduceSum<keepdims = 0>(all) }"""
COLLECTING_LOOP = """<ir_version: 8, opset_import: ["": 17]>
g (float[N,1] a, float[1,M] b) => (float y) <bool go = {1}> {
    trips = Size(a)
    all = Loop<body = step (int64 i, bool c) => (bool d, float[1,M] w) {
        d = Identity(c) w = Neg(b) }>(trips, go)
    y = ReduceMax<keepdims = 0>(all) }"""
INFER = f"/{SERVICE.full_name}/ModelInfer"


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    root = tmp_path_factory.mktemp("survival")
    (root / "loop/1").mkdir(parents=True)
    onnx.save(onnx.parser.parse_model(LOOP), root / "loop/1/model.onnx")
    write_scaler(root / "gated/1", 2, gated=True)
    write_net(root / "wide/1", [make_op("Tile", ["x"], ["y"], tiles=1_000_000, axis=0)], {})
    return root


@pytest.fixture(scope="module")
def server(root, tmp_path_factory):
    flags = "--timeout", 2, "--max-body-mb", 1, "--threads", 1, "--allow-model-control"
    gate = tmp_path_factory.mktemp("gate") / "open"
    with Server(root, *flags, "--backend", "onnxruntime", gate=gate) as running:
        yield running
    assert running.process.returncode == 0
    assert not [line for line in running.lines if "Traceback" in line]


def test_a_loop_stops_at_its_deadline(server):
    def count_to(n, **parameters):
        inputs = [{"name": "n", "datatype": "INT64", "shape": [1], "data": [n]}]
        return server.call("/v2/models/loop/infer", {"inputs": inputs, "parameters": parameters})

    assert count_to(10**15, timeout=200_000)[0] == 504
    assert count_to(3)[1]["outputs"][0]["data"] == [3]


def test_a_model_is_not_ready_while_it_is_stuck(server):
    assert answer_of(server.hold("gated"))[0] == 504
    wait_until(lambda: server.call("/v2/models/gated/ready")[0] == 503)
    assert server.call("/v2/health/ready")[0] == 503
    assert "stuck" in server.call("/v2/models/gated/infer", row(1))[1]["error"]
    server.gate.touch()
    wait_until(lambda: server.call("/v2/health/ready")[0] == 200)


def crash(server):
    os.kill(int(server.gate.with_suffix(".pid").read_text()), signal.SIGKILL)


def test_a_crash_costs_only_the_request_in_flight(server):
    held = server.hold("gated")
    waiting = server.send("/v2/models/gated/infer", row(3))
    wait_until(lambda: server.metric("c2conv_queued") == 1)
    crash(server)
    assert answer_of(held)[0] == 503
    assert server.call("/v2/models/loop/ready")[0] == 200
    status, reply = answer_of(waiting)
    assert status == 504 or reply["outputs"][0]["data"] == [6] * 4  # a slow machine may time out
    wait_until(lambda: server.call("/v2/health/ready")[0] == 200)
    assert server.call("/v2/models/gated/infer", row(4))[1]["outputs"][0]["data"] == [8] * 4


def test_a_model_that_cannot_start_again_is_tried_until_it_can(server, root):
    held, net = server.hold("gated"), root / "gated/1/predict_net.pb"
    saved = net.read_bytes()
    net.write_bytes(b"\x12\xff\x01 cut short")
    crash(server)
    assert answer_of(held)[0] == 503
    wait_until(lambda: "cannot start again" in str(server.call("/v2/models/gated/ready")))
    assert server.call("/v2/models/gated/infer", row(1))[0] == 503
    net.write_bytes(saved)
    wait_until(lambda: server.call("/v2/health/ready")[0] == 200)


def test_a_run_that_ignores_its_cancellation_is_killed(tmp_path, monkeypatch):
    monkeypatch.setattr(isolation, "_GRACE_SECONDS", 0)
    settings = Settings(str(write_scaler(tmp_path, 2)), timeout=1, options={"backend": "native"})
    runner = isolation.ProcessRunner(Layout(settings).sources("m")[0], settings)
    feeds = {"x": np.ones((5000, 4), "float32")}  # large enough to travel outside the pickle
    try:
        os.kill(runner._child._process.pid, signal.SIGSTOP)
        with pytest.raises(EngineLostError):
            runner(feeds)
        np.testing.assert_array_equal(runner(feeds)[0], 2 * feeds["x"])
    finally:
        runner.close()


def test_unread_answers_are_limited_and_then_dropped(server):
    path, body = "/v2/models/wide/infer", row(1) | {"parameters": {"binary_data_output": True}}
    unread = server.send(path, body)
    wait_until(lambda: server.metric("c2conv_held_bytes") >= 16e6)
    status, refusal = server.call(path, body)
    assert (status, "unsent answers" in refusal["error"]) == (503, True)
    assert server.call("/v2/models/gated/infer", row(1))[0] == 200
    wait_until(lambda: server.metric("c2conv_held_bytes") == 0)
    unread.close()
    assert len(server.call(path, body)[1]) > 16e6


def grpc_request(model):
    request = message_class("InferRequest")(model_name=model, raw_input_contents=[bytes(16)])
    request.inputs.add(name="x", datatype="FP32", shape=[1, 4])
    return request.SerializeToString()


def test_a_grpc_client_that_answers_pings_but_reads_nothing_is_dropped(server):
    def files():  # all but the sockets, which come and go with the clients
        folder = Path(f"/proc/{server.process.pid}/fd")
        return sum(path.exists() and not path.is_socket() for path in folder.iterdir())

    before = files()
    with grpc.insecure_channel(server.grpc, [("grpc.http2.bdp_probe", 0)]) as channel:
        unread = channel.unary_stream(INFER)(grpc_request("wide"))
        wait_until(lambda: server.metric("c2conv_held_bytes") >= 16e6)
        wait_until(lambda: server.metric("c2conv_held_bytes") == 0)
        with pytest.raises(grpc.RpcError) as caught:
            next(unread)
        assert caught.value.code() == grpc.StatusCode.UNAVAILABLE
    wait_until(lambda: files() <= before)


def test_grpc_calls_that_send_nothing_hold_up_no_other(tmp_path):
    ended = threading.Event()
    with (
        Server(write_scaler(tmp_path / "m", 2), "--backend", "native", "--timeout", 600) as server,
        grpc.insecure_channel(server.grpc) as channel,
    ):
        silent = [channel.stream_unary(INFER).future(iter(ended.wait, True)) for _ in range(40)]
        try:
            for _ in range(3):
                assert channel.unary_unary(INFER)(grpc_request("m"), 60).endswith(bytes(16))
            assert not any(call.done() for call in silent)
        finally:
            ended.set()


@pytest.fixture(scope="module")
def limited(tmp_path_factory):
    root = tmp_path_factory.mktemp("limited")
    for name, text in {"broadcast": OUTER_SUM, "loop": COLLECTING_LOOP}.items():
        (root / name / "1").mkdir(parents=True)
        onnx.save(onnx.parser.parse_model(text), root / name / "1/model.onnx")
    write_net(root / "net/1", [make_op("Add", ["a", "b"], ["y"])], {})
    environment = {"C2CONV_MAX_FILL_BYTES": "100000000"}
    with Server(root, "--max-run-mb", 1024, "--threads", 1, environment=environment) as running:
        yield running
    assert not running.events("engine_lost")


def grow(server, model, size):
    """Send two vectors, from which the model makes `size` squared floats."""
    shapes = {"a": [size, 1], "b": [1, size]}
    inputs = [
        {"name": name, "datatype": "FP32", "shape": shape, "data": [1] * size}
        for name, shape in shapes.items()
    ]
    return server.call(f"/v2/models/{model}/infer", {"inputs": inputs})


def resident_bytes(server):
    return sum(p.memory_info().rss for p in psutil.Process(server.process.pid).children(True))


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux holds the limit")
@pytest.mark.parametrize(("model", "small"), [("broadcast", 2), ("loop", -1), ("net", 2)])
def test_a_run_cannot_grow_past_the_limit(limited, model, small):
    usual = resident_bytes(limited)
    status, refusal = grow(limited, model, 30_000)
    assert (status, "--max-run-mb" in refusal["error"]) == (413, True)
    assert resident_bytes(limited) < usual + 3e8
    assert grow(limited, model, 1)[1]["outputs"][0]["data"] == [small]
    assert grow(limited, model, 1500)[0] == 200


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux holds the limit")
def test_an_idle_model_gives_back_what_a_large_run_took(limited):
    usual = resident_bytes(limited)
    assert grow(limited, "broadcast", 12_000)[0] == 200
    wait_until(lambda: resident_bytes(limited) < usual + 1e8, pause=0.3)
    assert grow(limited, "broadcast", 1)[1]["outputs"][0]["data"] == [2]


def test_an_answer_has_a_limit_and_a_lower_one_as_json(limited):
    assert "C2CONV_MAX_FILL_BYTES" in grow(limited, "net", 5100)[1]["error"]
    assert "binary data" in grow(limited, "net", 2000)[1]["error"]


def test_a_broken_model_keeps_the_server_from_being_ready_and_shows_no_path(server, root):
    (root / "bad/1").mkdir(parents=True)
    (root / "bad/1/model.onnx").write_bytes(b"junk")
    error = server.call("/v2/repository/models/bad/load", {})[1]["error"]
    assert "model.onnx" in error
    assert root.name not in error + str(server.call("/status"))
    assert server.call("/v2/health/ready")[0] == 503
    assert server.call("/v2/health/started")[0] == 200
    server.call("/v2/repository/models/bad/unload", {})
    assert server.call("/v2/health/ready")[0] == 200


def test_only_paths_are_shortened(tmp_path):
    message = f"'{tmp_path}/my models/a.pb' and {tmp_path}/b.pb: no '/layer1/Conv', 1 / 2 or a/b"
    assert without_paths(message) == "'a.pb' and b.pb: no '/layer1/Conv', 1 / 2 or a/b"


@pytest.mark.parametrize("mode", [(), ("--in-process",)])
def test_sigterm_exits_with_0_while_a_replaced_version_runs(tmp_path, mode):
    write_scaler(tmp_path / "models/m/1", 2, gated=True)
    flags = "--allow-model-control", "--drain-timeout", 0.1, "--backend", "native"
    with Server(tmp_path / "models", *flags, *mode, gate=tmp_path / "open") as server:
        held = server.hold("m")
        for _ in range(2):  # nor does the old version hold up the next load
            assert server.call("/v2/repository/models/m/load", {})[0] == 200
        server.process.send_signal(signal.SIGTERM)
        assert server.wait() == 0
        held.close()


def test_a_script_that_registers_a_kernel_needs_no_main_guard(tmp_path):
    script = (
        "import c2conv.cli\nc2conv.kernel('Twice')(lambda ctx, op, x: 2 * x)\nc2conv.cli.main()"
    )
    (tmp_path / "script.py").write_text(script)
    write_net(tmp_path / "twice", [make_op("Twice", ["x"], ["y"])], {})
    flags, environment = ("--input", "x:float32[N,4]"), {"PYTHONPATH": str(tmp_path)}
    with Server(tmp_path / "twice", *flags, environment=environment, module="script") as server:
        assert server.call("/v2/models/twice/infer", row(3))[1]["outputs"][0]["data"] == [6] * 4
