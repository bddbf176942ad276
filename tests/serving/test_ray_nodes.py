"""Ray Serve on a head and two workers, each in a network namespace with no route out."""

import http.client
import importlib.util
import shutil
import subprocess
import sys
import tempfile
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from pathlib import Path
from types import SimpleNamespace

import psutil
import pytest

from tests.support.hosts import SUBNET, closed_network, ip
from tests.support.servers import Server, row, wait_until, write_scaler

pytestmark = pytest.mark.skipif(not importlib.util.find_spec("ray"), reason="needs the extra ray")

CLIENTS = 8
START_NODE = """
from ray.scripts.scripts import main
from c2conv.serving.ray_cluster import without_metadata_query
with without_metadata_query():
    main()
"""
# Every Python of the cluster imports this. It notes, and stops, any attempt to reach another host.
GUARD = """
import socket, sys

def guard(event, arguments):
    if event == "socket.getaddrinfo":
        host = arguments[0]
    elif event == "socket.connect" and isinstance(arguments[1], tuple):
        host = arguments[1][0]
    else:
        return
    host = host.decode() if isinstance(host, bytes) else host
    own = None, "", "localhost", "0.0.0.0", "::", "::1", socket.gethostname()
    if host not in own and not host.startswith(("127.", {subnet!r})):
        with open({log!r}, "a") as log:
            print(host, sys.argv[0], file=log)
        raise OSError("the test's network is closed")

sys.addaudithook(guard)
"""


@pytest.fixture(scope="module")
def cluster():
    with ExitStack() as cleanup:
        scratch = Path(tempfile.mkdtemp(prefix="ray"))  # a socket's path must be short
        cleanup.callback(shutil.rmtree, scratch)
        nodes = []
        cleanup.callback(lambda: [node.wait() for node in nodes])
        head, *workers = cleanup.enter_context(closed_network(3))
        (models := scratch / "models").mkdir()
        (attempts := scratch / "attempts").touch()
        (scratch / "sitecustomize.py").write_text(GUARD.format(subnet=SUBNET, log=str(attempts)))
        variables = {
            "PYTHONPATH": scratch,
            "RAY_TMPDIR": scratch,
            "RAY_USAGE_STATS_ENABLED": 0,
            "RAY_worker_niceness": 0,  # by default, tests that run beside this one starve it
            "RAY_enable_worker_prestart": 0,
        }
        env = ["env", *(f"{name}={value}" for name, value in variables.items())]
        address = f"{head.address}:6379"

        def start_node(host, *flags, inside=()):
            flags += "--block", "--disable-usage-stats", f"--node-ip-address={host.address}"
            flags += (f"--object-store-memory={80 << 20}",)
            command = [*host.prefix, *inside, *env, sys.executable, "-uc", START_NODE, "start"]
            with (log := scratch / f"{host.name}.log").open("w") as file:
                node = subprocess.Popen([*command, *flags], stdout=file, stderr=file)
            nodes.append(node)
            wait_until(lambda: "runtime started" in log.read_text() or node.poll() is not None, 0.2)
            assert node.poll() is None, log.read_text()

        def serve(name, factor, *flags):
            flags += "--ray", "--ray-address", address, "--backend", "native"
            folder = write_scaler(models / name, factor)
            return Server(folder, *flags, "--http-port", 8000, prefix=[*head.prefix, *env])

        start_node(head, "--head", "--num-cpus=0", "--include-dashboard=false")
        for worker in workers:  # an empty folder hides the models from them
            hiding = "sh", "-c", 'mount -t tmpfs none "$0" && exec "$@"', models
            start_node(worker, f"--address={address}", "--num-cpus=2", inside=hiding)
        with head.entered(), serve("double", 2, "--replicas", 2) as server:
            yield SimpleNamespace(server=server, workers=workers, serve=serve)
        assert server.process.returncode == 0
        assert attempts.read_text() == ""


def replicas_on(host):
    found = []
    for pid in ip("netns", "pids", host.name).split():
        with suppress(psutil.Error):
            found += [pid] * psutil.Process(int(pid)).name().startswith("ray::ServeRepl")
    return found


def answer(server, model, number):
    status, reply = server.call(f"/v2/models/{model}/infer", row(number))
    return reply["outputs"][0]["data"][0] if status == 200 else (status, reply)


def test_a_second_server_does_not_replace_the_first(cluster):
    intruder = cluster.serve("triple", 3)
    assert intruder.wait() == 1
    assert "--ray-route" in intruder.lines[-1], "".join(intruder.lines)
    with cluster.serve("triple", 3, "--ray-route", "second") as second:
        assert second.http == "127.0.0.1:8000/second"
        assert (answer(cluster.server, "double", 5), answer(second, "triple", 5)) == (10, 15)
        second.process.kill()
    # A server that was killed leaves its application behind, and the next one takes its place.
    with cluster.serve("tenfold", 10, "--ray-route", "second") as third:
        wait_until(lambda: answer(third, "tenfold", 5) == 50, 0.2)
    assert third.process.returncode == 0
    assert answer(cluster.server, "double", 6) == 12


def test_service_is_back_after_a_worker_is_lost_under_load(cluster):
    server, (lost, left) = cluster.server, cluster.workers
    wait_until(lambda: [len(replicas_on(host)) for host in (lost, left)] == [1, 1], 0.5)
    done, answered, failed = threading.Event(), [[] for _ in range(CLIENTS)], []

    def ask(client):
        number = client
        while not done.wait(0.2):
            number += CLIENTS
            try:
                result = answer(server, "double", number)
            except (OSError, http.client.HTTPException) as error:
                result = 599, error
            if isinstance(result, tuple):
                assert result[0] >= 500, result
                failed.append(time.monotonic())
            else:
                assert result == 2 * number
                answered[client].append(time.monotonic())

    def all_are_answered(since, times=10):
        return all(sum(when > since for when in each) >= times for each in answered)

    def answering_replicas(seen):
        """Each replica has its own metrics, with the start time of its process."""
        lines = server.call("/metrics")[1].splitlines()
        seen.update(line for line in lines if line.startswith(b"process_start_time"))
        return len(seen)

    with ThreadPoolExecutor(CLIENTS) as pool:
        askers = [pool.submit(ask, client) for client in range(CLIENTS)]
        try:
            wait_until(lambda: all_are_answered(0), 0.2)
            assert not failed
            loss = time.monotonic()
            lost.lose_power()
            # The lost replica has been given up once its replacement starts.
            wait_until(lambda: len(replicas_on(left)) == 2, 0.5)
            seen = set()
            wait_until(lambda: answering_replicas(seen) == 2, 0.2)
            restored = time.monotonic()
            wait_until(lambda: all_are_answered(restored), 0.2)
        finally:
            done.set()
    for asker in askers:
        asker.result()
    resumed = max(next(when for when in each if when > restored) for each in answered)
    print(f"Two replicas after {restored - loss:.0f} s, every client after {resumed - loss:.0f} s")
    print(f"{sum(map(len, answered))} right answers and {len(failed)} errors")
    print("Errors came after", [round(when - loss) for when in failed], "s")
