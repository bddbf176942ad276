"""Ray Serve, on a real cluster that lives on loopback for the length of one test."""

import asyncio
import importlib.util
import shutil
import tempfile
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from types import SimpleNamespace

import numpy as np
import psutil
import pytest

from c2conv.errors import Error
from c2conv.serving import isolation
from c2conv.serving.ray_app import Replica, build
from c2conv.serving.settings import Settings
from tests.support.servers import Server, row, wait_until, write_scaler
from tests.support.triton import Client

pytestmark = pytest.mark.skipif(not importlib.util.find_spec("ray"), reason="needs the extra ray")

CLIENTS = 60


@pytest.fixture
def cluster(tmp_path):
    scratch = tempfile.mkdtemp(prefix="ray")  # a socket's path must be short
    environment = {
        "RAY_TMPDIR": scratch,
        "RAY_worker_niceness": "0",  # by default, tests that run beside this one starve it
        "RAY_OVERRIDE_RESOURCES": '{"CPU": 2}',
        "RAY_SERVE_REPLICA_AUTOSCALING_METRIC_PUSH_INTERVAL_S": "0.5",
        "RAY_SERVE_HANDLE_AUTOSCALING_METRIC_PUSH_INTERVAL_S": "0.5",
    }
    # The delay keeps requests in progress, which is what Ray scales by, at no cost in CPU.
    flags = "--ray", "--replicas", "1:2", "--max-batch-size", 99, "--max-batch-delay-ms", 500
    folder = write_scaler(tmp_path / "double", 2)
    with Server(folder, *flags, "--backend", "native", environment=environment) as server:
        yield server
        family = descendants(server)
    assert server.process.returncode == 0
    wait_until(lambda: not any(map(is_alive, family)))
    shutil.rmtree(scratch)


def descendants(server):
    return psutil.Process(server.process.pid).children(recursive=True)


def is_alive(process):
    with suppress(psutil.Error):
        return process.status() != psutil.STATUS_ZOMBIE
    return False


def working_replicas(server, seen):
    """The start times of the processes that have answered requests. `seen` collects them."""
    status, text = server.call("/metrics")
    if status == 200 and 'c2conv_rows_total{model="double",version="1"} 0.0' not in text.decode():
        seen.update(line for line in text.splitlines() if line.startswith(b"process_start_time"))
    return len(seen)


def test_it_scales_up_and_outlives_a_killed_replica(cluster):
    with Client(cluster, "http") as client:
        assert client.raw.is_server_ready()
        assert client.ask("get_model_metadata", "double")["inputs"][0]["shape"] == [-1, 4]
        x = np.arange(8, dtype="float32").reshape(2, 4)
        np.testing.assert_array_equal(client.infer("double", {"x": x}).as_numpy("y"), 2 * x)
    assert cluster.call("/v2/models/double/infer", b"{")[0] == 400
    assert b"Try a request" in cluster.call("/")[1]
    for process in descendants(cluster):
        with suppress(psutil.NoSuchProcess):
            assert "dashboard.py" not in " ".join(process.cmdline())
            hosts = {c.laddr.ip for c in process.net_connections() if c.status == "LISTEN"}
            assert hosts <= {"127.0.0.1", "::ffff:127.0.0.1", "::1"}, process.name()

    done, seen = threading.Event(), set()

    def ask(number):
        failures = 0
        while not done.is_set():
            number += CLIENTS
            status, reply = cluster.call("/v2/models/double/infer", row(number))
            failures += status != 200
            assert status >= 500 or reply["outputs"][0]["data"] == [2 * number] * 4
        return failures

    with ThreadPoolExecutor(CLIENTS) as pool:
        askers = [pool.submit(ask, number) for number in range(CLIENTS)]
        try:
            wait_until(lambda: working_replicas(cluster, seen) == 2, pause=0.3)
            next(p for p in descendants(cluster) if p.name().startswith("ray::ServeRepl")).kill()
            wait_until(lambda: working_replicas(cluster, seen) == 3, pause=0.3)
        finally:
            done.set()
    # Only a request that the killed replica held may fail.
    assert max(asker.result() for asker in askers) <= 1


def test_a_replica_fails_its_health_check_once_it_stays_stuck(monkeypatch):
    model, replica = SimpleNamespace(problem="it is stuck"), Replica.__new__(Replica)
    repository = SimpleNamespace(models=lambda: [model])
    replica._service = SimpleNamespace(settings=Settings("m"), repository=repository)
    replica._stuck_since = np.inf
    asyncio.run(replica.check_health())
    monkeypatch.setattr(isolation, "_GRACE_SECONDS", 0)
    with pytest.raises(Error, match="stuck"):
        asyncio.run(replica.check_health())
    model.problem = None
    asyncio.run(replica.check_health())


def test_a_broken_model_is_told_before_a_cluster_starts(cli, tmp_path):
    net = write_scaler(tmp_path, 2) / "predict_net.pb"
    assert (
        "nothing supplies the weights"
        in cli("serve", net, "--ray", "--http-port", 0, code=1).output
    )


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ({}, "needs 'path'"),
        ({"path": "m", "replica": "2"}, "takes only"),
        ({"path": "m", "timeout": "soon"}, "must be JSON"),
        ({"path": "m", "min_replicas": "3", "max_replicas": 2}, "least first"),
        ({"path": "m", "allow_model_control": "true"}, "one replica only"),
    ],
)
def test_the_builder_refuses_wrong_arguments(arguments, cause):
    with pytest.raises(Error, match=cause):
        build(arguments)


@pytest.mark.parametrize("route", ["v2", "a/b", "a b"])
def test_a_route_cannot_hide_those_of_another_server(cli, tmp_path, route):
    assert (
        "--ray-route cannot" in cli("serve", tmp_path, "--ray", "--ray-route", route, code=1).output
    )
