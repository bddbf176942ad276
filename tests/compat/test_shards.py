"""Several processes train together, over the loopback interface."""

import json
import signal
import subprocess
import sys
import threading
from importlib import metadata

import numpy as np
import pytest

import c2conv
from c2conv.compat.execution.collectives import COLLECTIVES
from c2conv.compat.execution.rendezvous import STORE_OPERATORS
from c2conv.compat.python import core, workspace
from c2conv.compat.python import data_parallel_model as dpm
from tests.support import parallel

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="they name the interface 'lo'")


def run_shards(scenario, size, store):
    """Return each shard's exit code, output and errors."""
    command = [sys.executable, "-m", parallel.__name__, scenario]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    shards = [subprocess.Popen([*command, str(r), str(size), store], **pipes) for r in range(size)]
    try:
        printed = [shard.communicate(timeout=200) for shard in shards]
    finally:
        for shard in shards:
            shard.kill()
    return [(shard.returncode, *texts) for shard, texts in zip(shards, printed)]


def results_of(scenario, size, store):
    ends = run_shards(scenario, size, str(store))
    assert [(code, errors) for code, _, errors in ends] == [(0, "")] * size
    return [json.loads(output) for _, output, _ in ends]


@pytest.fixture
def redis_port():
    from fakeredis import TcpFakeServer

    with TcpFakeServer(("127.0.0.1", 0)) as server:
        server.daemon_threads, server.block_on_close = True, False
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield server.server_address[1]
        server.shutdown()


def test_two_shards_on_halves_of_each_batch_end_with_the_weights_of_one_process(tmp_path):
    first, second = results_of("training", 2, tmp_path / "store")
    assert first == second
    assert first.pop("loaded") == [7, 7, 7]
    whole = parallel.train(parallel.build([0]))
    bmuf = {"parallelize": dpm.Parallelize_CPU_BMUF, "param_update_builder_fun": parallel.plain_sgd}
    blocks = parallel.train(parallel.build([0, 1, 2, 3], **bmuf))
    for kind, found in first.items():
        for name, (expected, *_) in (blocks if kind == "bmuf" else whole).items():
            for copy in found[name]:
                np.testing.assert_allclose(copy, expected, 1e-4, 1e-6, err_msg=f"{kind} {name}")
    assert [path.name for path in tmp_path.rglob("*")] == ["store"]


def test_shards_meet_through_mpi(tmp_path, monkeypatch):
    for name in ("FI_TCP_IFACE", "FI_SOCKETS_IFACE", "UCX_NET_DEVICES"):
        monkeypatch.setenv(name, "lo")
    files = {file.name: file.locate() for file in metadata.files("mpich")}
    monkeypatch.setenv("MPI4PY_LIBMPI", str(files["libmpi.so.12"]))
    where = ["-n", "2", "-launcher", "fork", "-hosts", "127.0.0.1", "-iface", "lo"]
    shard = [sys.executable, "-m", parallel.__name__, "under_mpi", "0", "2", tmp_path]
    subprocess.run([files["mpiexec"], *where, *shard], check=True, timeout=200)
    first, second = (json.loads((tmp_path / rank).read_text()) for rank in "01")
    assert first == second
    for name, expected in parallel.train(parallel.build([0])).items():
        np.testing.assert_allclose(first[name], expected, 1e-4, 1e-6, err_msg=name)


def test_a_shard_that_is_killed_ends_the_others_with_an_error(tmp_path):
    first, killed, last = run_shards("dying", 3, str(tmp_path))
    assert killed[0] == -signal.SIGKILL
    for code, _, errors in (first, last):
        assert code == 1
        assert "another shard has ended" in errors
        assert "Timed out" not in errors


def test_collectives_of_shards_that_met_through_redis(redis_port):
    for rank, found in enumerate(results_of("collectives", 3, redis_port)):
        assert "float32[1]" in found["mismatch"]
        assert "float32[2]" in found.pop("mismatch")
        assert found == {
            "sum": [[63, 69, 75]] * 2,
            "half": [[30, 33, 36]],
            "broadcast": [[True] * 3],
            "gather": [[0, 2, 10, 12, 20, 22]],
            "scatter": 30 + 3 * rank,
            "barrier": [],
        }


def run(op_type, inputs, outputs, **arguments):
    workspace.RunOperatorOnce(core.CreateOperator(op_type, inputs, outputs, **arguments))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({}, "no shard set the key 'common_world/1' within 0.05 s"),
        ({"rank": 2}, "the rank must be 0 to 1, not 2"),
        ({"transport": "ibverbs"}, "the transport 'ibverbs' is not offered"),
        ({"interface": "absent0"}, "the interface 'absent0' has no address"),
        ({"engine": "MPI"}, "the engine 'MPI' is not offered"),
    ],
)
def test_a_rendezvous_that_fails_says_why_and_leaves_no_key(tmp_path, arguments, message):
    parallel.open_store(str(tmp_path))
    settings = {"size": 2, "rank": 0, "interface": "lo", "timeout_ms": 50} | arguments
    with pytest.raises(RuntimeError, match=message):
        run("CreateCommonWorld", "kv", "world", **settings)
    assert list(tmp_path.iterdir()) == []


def test_without_an_interface_a_shard_listens_on_its_hosts_address(tmp_path, monkeypatch):
    monkeypatch.setattr("socket.gethostname", lambda: "127.0.0.1")
    parallel.open_store(str(tmp_path))
    run("CreateCommonWorld", "kv", "first", size=1)
    run("CloneCommonWorld", "first", "world")
    assert parallel.run("Allreduce", np.arange(2), np.arange(2)) == [[0, 2]]
    run("DestroyCommonWorld", "world", "world")
    assert "its connections are closed" in parallel.run("Barrier", outputs=0)


def test_a_rank_that_is_taken_is_refused(tmp_path):
    parallel.open_store(str(tmp_path))
    workspace.FeedBlob("x", np.zeros(1, "float32"))
    run("StoreSet", ["kv", "x"], [], blob_name="common_world/0")
    with pytest.raises(RuntimeError, match="two shards have this rank"):
        run("CreateCommonWorld", "kv", "world", size=2, rank=0, interface="lo")
    assert len(list(tmp_path.iterdir())) == 1


def test_stores_hold_blobs_and_counters(tmp_path, redis_port):
    workspace.FeedBlob("x", np.arange(6).reshape(2, 3))
    for store in (tmp_path, redis_port):
        parallel.open_store(str(store))
        with pytest.raises(RuntimeError, match="no shard set the key 'x'"):
            run("StoreWait", "kv", [], blob_names=["x"], timeout_ms=1)
        run("StoreSet", ["kv", "x"], [])
        run("StoreWait", "kv", [], blob_names=["x"])
        run("StoreGet", "kv", "y", blob_name="x")
        assert workspace.FetchBlob("y").tolist() == [[0, 1, 2], [3, 4, 5]]
    for _ in range(2):
        run("StoreAdd", "kv", "n", blob_name="count", add_value=4)
    assert workspace.FetchBlob("n").tolist() == [8]


@pytest.mark.parametrize("op_type", [*COLLECTIVES, *STORE_OPERATORS])
def test_a_model_cannot_reach_a_store_or_another_process(tmp_path, op_type):
    net = core.Net("model")
    getattr(net, op_type)(net.Relu("x"), "y", path=str(tmp_path / "store"))
    with c2conv.allow_files(tmp_path), pytest.raises(c2conv.Error, match=op_type):
        c2conv.prepare(net.Proto()).run(np.ones(1, "float32"))
    assert list(tmp_path.iterdir()) == []
