"""`c2conv serve` as a real process on loopback, and models to give it.

Run as a module, this is the command line with one more operator: Gate, which holds a run for as
long as a test wants, so that no test depends on timing.
"""

import http.client
import json
import os
import signal
import subprocess
import sys
import threading
import time
from pathlib import Path

import numpy as np
from prometheus_client.parser import text_string_to_metric_families

import c2conv
from c2conv.cli import main
from c2conv.netdef.build import make_fill, make_net, make_op
from c2conv.runtime.registry import KERNELS

ROOT = Path(__file__).resolve().parents[2]
PATIENCE = 90
HELD = 1000.0  # Gate holds a run whose input starts with this or more


def wait_until(condition, pause=0.01):
    deadline = time.monotonic() + PATIENCE
    while not (result := condition()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(pause)
    return result


def write_net(folder, ops, weights, outputs=("y",), names=("predict_net.pb", "init_net.pb")):
    folder.mkdir(parents=True, exist_ok=True)
    (folder / names[0]).write_bytes(make_net(ops, outputs=outputs).SerializeToString())
    if weights:
        fills = [make_fill(name, array) for name, array in weights.items()]
        (folder / names[1]).write_bytes(make_net(fills).SerializeToString())
    return folder


def write_scaler(folder, factor, gated=False, **options):
    """y = factor * x, for rows of four."""
    weights = {"w": np.eye(4, dtype="float32") * factor, "b": np.zeros(4, "float32")}
    ops = [make_op("FC", ["x", "w", "b"], ["y"])] + [make_op("Gate", ["y"], ["y"])] * gated
    return write_net(folder, ops, weights, **options)


def write_case(folder, case):
    folder.mkdir(parents=True)
    (folder / "predict_net.pb").write_bytes(case.net)
    if case.init:
        (folder / "init_net.pb").write_bytes(case.init)


def row(value):
    return {"inputs": [{"name": "x", "datatype": "FP32", "shape": [1, 4], "data": [value] * 4}]}


class Server:
    def __init__(self, path, *flags, gate=None, environment=None, module="c2conv", prefix=()):
        """`prefix` is a command that runs the server, such as `ip netns exec NAME`."""
        module = __name__ if gate else module
        ports = ["--http-port", 0, "--grpc-port", 0]
        self.gate = gate
        self.process = subprocess.Popen(
            [*prefix, sys.executable, "-m", module, "serve", *map(str, [path, *ports, *flags])],
            cwd=ROOT,
            env={**os.environ, "GATE": str(gate), **(environment or {})},
            stderr=subprocess.PIPE,
            text=True,
        )
        self.lines = []
        self._reader = threading.Thread(target=self._read_log, daemon=True)
        self._reader.start()

    def _read_log(self):
        with self.process.stderr as lines:
            for line in lines:
                self.lines.append(line)

    def events(self, name):
        events = (json.loads(line) for line in list(self.lines) if line.startswith('{"time"'))
        return [event for event in events if event["event"] == name]

    def wait_for(self, name):
        wait_until(lambda: self.events(name) or not self._reader.is_alive())
        assert self.events(name), "".join(self.lines)
        return self.events(name)[0]

    def __enter__(self):
        try:
            self.ready = self.wait_for("ready")
        except BaseException:
            self.stop()
            raise
        self.http, self.grpc = self.ready["http"].removeprefix("http://"), self.ready.get("grpc")
        return self

    def __exit__(self, *error):
        self.stop()

    def stop(self):
        if self.gate:
            self.gate.touch()
        self.process.send_signal(signal.SIGTERM)
        return self.wait()

    def wait(self):
        try:
            return self.process.wait(PATIENCE)
        finally:
            self.process.kill()
            self._reader.join(5)

    def send(self, path, body=None, headers=None):
        """The connection, with the answer still to be read."""
        address, slash, route = self.http.partition("/")
        connection = http.client.HTTPConnection(address, timeout=PATIENCE)
        path = slash + route + path
        data = json.dumps(body).encode() if isinstance(body, dict | list) else body
        connection.request("GET" if body is None else "POST", path, data, headers or {})
        return connection

    def call(self, path, body=None, headers=None):
        return answer_of(self.send(path, body, headers))

    def metric(self, name, **labels):
        families = text_string_to_metric_families(self.call("/metrics")[1].decode())
        samples = [sample for family in families for sample in family.samples]
        found = [s.value for s in samples if s.name == name and labels.items() <= s.labels.items()]
        assert found, name
        return sum(found)

    def hold(self, model):
        """Occupy the model's worker until `self.gate` exists."""
        entered = self.gate.with_suffix(".entered")
        for path in self.gate, entered:
            path.unlink(missing_ok=True)
        connection = self.send(f"/v2/models/{model}/infer", row(HELD))
        wait_until(entered.exists)
        return connection


def answer_of(connection):
    try:
        response = connection.getresponse()
        body = response.read()
    finally:
        connection.close()
    is_json = response.getheader("content-type") == "application/json"
    return response.status, json.loads(body) if is_json else body


def _wait_at_gate(ctx, op, x):
    gate = Path(os.environ["GATE"])
    if x.flat[0] >= HELD:
        gate.with_suffix(".pid").write_text(str(os.getpid()))
        gate.with_suffix(".entered").touch()
        wait_until(gate.exists)
    return x.copy()


if __name__ in ("__main__", "__mp_main__"):  # the second is a model's process
    c2conv.kernel("Gate")(_wait_at_gate)
if __name__ == "__main__":
    KERNELS.has_custom_rules = False  # so that models still get processes of their own
    main()
