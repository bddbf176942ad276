"""`c2conv serve` under load, beside the same model in this process. Every answer is checked.

It exits with 1 if a request is lost, or gets another one's answer.
"""

import argparse
import asyncio
import itertools
import json
import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import psutil
import uvloop
from serving_clients import CLIENTS, MODEL, HttpClient

import c2conv
from c2conv.models import seeded
from c2conv.models.builder import NetBuilder

MB = 1e6


def perceptron():
    b = NetBuilder(0)
    x = b.input("x", b.normal(1, 512))
    for _ in range(3):
        x = b.relu(b.fc(x, 2048))
    return b.model("perceptron", b.fc(x, 64))


class Workload:
    """A saved model, and distinct inputs with the outputs that they have in this process."""

    def __init__(self, model, folder, count, threads):
        model.save(folder)
        self.folder, self.threads = folder, threads
        self.prepared = c2conv.prepare(folder, threads=threads)
        ((self.name, example),) = model.inputs.items()
        self.inputs = np.random.default_rng(0).standard_normal((count, *example.shape), "float32")
        self.outputs = np.array([self.prepared.run(x)[0].ravel() for x in self.inputs])
        self.tolerance = 1e-4 * np.abs(self.outputs).max()
        if any(self.matches(n, self.outputs[n - 1]) for n in range(count)):
            sys.exit("two inputs have like outputs, so a mix-up would not show")
        self._numbers = itertools.count()

    def matches(self, index, output):
        return np.abs(output - self.outputs[index]).max() <= self.tolerance

    def in_process(self, seconds):
        started, count = time.perf_counter(), 0
        while (elapsed := time.perf_counter() - started) < seconds:
            self.prepared.run(self.inputs[count % len(self.inputs)])
            count += 1
        return count / elapsed

    async def ask(self, client, tally):
        number, started = next(self._numbers), time.perf_counter()
        index = number % len(self.inputs)
        reply = await client.infer(str(number), self.name, self.inputs[index])
        if reply and not (reply[0] == str(number) and self.matches(index, reply[1])):
            sys.exit(f"request {number} got a wrong answer")
        (tally.answered if reply else tally.refused).append(time.perf_counter() - started)

    @contextmanager
    def served(self, *flags):
        flags += ("--threads", self.threads) if self.threads else ()
        flags += ("--name", MODEL, "--http-port", 0, "--grpc-port", 0)
        command = [sys.executable, "-m", "c2conv", "serve", self.folder, *map(str, flags)]
        with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
            try:
                ready = next(json.loads(line) for line in process.stderr if '"ready"' in line)
                server = psutil.Process(process.pid)
                yield SimpleNamespace(
                    http=ready["http"].removeprefix("http://"),
                    grpc=ready["grpc"],
                    megabytes=lambda: f"{resident_bytes(server) / MB:.0f}",
                )
            finally:
                process.terminate()
                process.communicate()


def resident_bytes(server):
    """Of the server and its models' processes. Pages that they share count for each."""
    return sum(each.memory_info().rss for each in (server, *server.children(recursive=True)))


@dataclass
class Tally:
    """The latency of each request, in seconds."""

    answered: list = field(default_factory=list)
    refused: list = field(default_factory=list)


def percentiles(seconds):
    return "{:.1f} / {:.1f}".format(*np.percentile(seconds, [50, 99]) * 1e3) if seconds else "-"


def table(title, *headers):
    print(f"\n{title}\n")
    row(*headers)
    row("---", *["---:"] * (len(headers) - 1))


def row(*cells):
    print("| " + " | ".join(map(str, cells)) + " |", flush=True)


async def closed_loop(load, server, kind, clients, requests):
    """Each client sends its next request once it has an answer. Returns the rate too."""
    tally, left = Tally(), iter(range(requests))

    async def work(client):
        for _ in left:
            await load.ask(client, tally)
        await client.close()

    started = time.perf_counter()
    await asyncio.gather(*(work(kind(server)) for _ in range(clients)))
    if len(tally.answered) != requests:
        sys.exit(f"only {len(tally.answered)} of {requests} requests were answered")
    return requests / (time.perf_counter() - started), tally


async def steady(load, arguments):
    quarter = arguments.requests // 4
    table(
        f"64 clients, {4 * quarter:,} requests",
        *("Protocol", "Right answers", "Requests/s", "p50 / p99, ms", "MB after each quarter"),
    )
    for protocol, kind in CLIENTS.items():
        with load.served() as server:
            rates, latencies, memory = [], [], []
            for _ in range(4):
                rate, tally = await closed_loop(load, server, kind, 64, quarter)
                rates.append(rate)
                latencies += tally.answered
                memory.append(server.megabytes())
        rate = f"{statistics.harmonic_mean(rates):,.0f}"
        row(protocol, f"{len(latencies):,}", rate, percentiles(latencies), ", ".join(memory))


async def batching(load, arguments):
    table("Batching, 64 clients", "Protocol", "Off, requests/s", "On, requests/s", "Gain")
    with load.served("--max-batch-size", 0) as alone, load.served() as batched:
        for protocol, kind in CLIENTS.items():
            rounds = [
                [(await closed_loop(load, s, kind, 64, 640))[0] for s in (alone, batched)]
                for _ in range(arguments.rounds)
            ]
            off, on = np.median(rounds, 0)
            row(protocol, f"{off:,.0f}", f"{on:,.0f}", f"{on / off:.1f}x")


async def overhead(load, arguments):
    table("ResNet-50, 4 clients", "Protocol", "In process, images/s", "Served, images/s", "Share")
    with load.served() as server:
        for protocol, kind in CLIENTS.items():
            await closed_loop(load, server, kind, 4, 16)
            rounds = []
            for _ in range(arguments.rounds):
                own = load.in_process(2)
                rounds.append([own, (await closed_loop(load, server, kind, 4, int(2 * own)))[0]])
            own, served = np.median(rounds, 0)
            row(protocol, f"{own:.1f}", f"{served:.1f}", f"{served / own:.0%}")


async def overload(load, arguments):
    table(
        f"ResNet-50 at ten times its capacity for {arguments.seconds} s, with --max-queue 64",
        *("Protocol", "Capacity/s", "Sent/s", "Answered", "Refused", "Refusal p50 / p99, ms"),
        *("Health p50 / p99, ms", "MB after each quarter"),
    )
    for protocol, kind in CLIENTS.items():
        with load.served("--max-queue", 64) as server:
            capacity, _ = await closed_loop(load, server, kind, 4, 48)
            tally, rate, health, memory = await open_loop(
                load, server, kind, 10 * capacity, arguments.seconds
            )
        counts = f"{capacity:.1f}", f"{rate:.0f}", len(tally.answered), len(tally.refused)
        row(protocol, *counts, percentiles(tally.refused), percentiles(health), ", ".join(memory))


async def open_loop(load, server, kind, rate, seconds):
    """Requests arrive on time, whether or not the earlier ones have their answers."""
    tally, idle, health, memory, prober = Tally(), [], [], [], HttpClient(server)

    async def ask():
        client = idle.pop() if idle else kind(server)
        await load.ask(client, tally)
        idle.append(client)

    async def watch():
        for tick in range(1, 101):
            await asyncio.sleep(started + seconds * tick / 100 - time.perf_counter())
            asked = time.perf_counter()
            if (await prober.call("GET /v2/health/ready"))[0] != 200:
                sys.exit("the server was not ready")
            health.append(time.perf_counter() - asked)
            if tick % 25 == 0:
                memory.append(server.megabytes())

    started, count = time.perf_counter(), int(rate * seconds)
    async with asyncio.TaskGroup() as group:
        group.create_task(watch())
        for number in range(count):
            await asyncio.sleep(started + number / rate - time.perf_counter())
            group.create_task(ask())
        sent_rate = count / (time.perf_counter() - started)
    for client in *idle, prober:
        await client.close()
    return tally, sent_rate, health, memory


MODELS = {"perceptron": (perceptron, 1024), "resnet50": (lambda: seeded.build("resnet50"), 16)}
SCENARIOS = {
    steady: "perceptron",
    batching: "perceptron",
    overhead: "resnet50",
    overload: "resnet50",
}


async def main():
    names = [scenario.__name__ for scenario in SCENARIOS]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=names, default=names)
    parser.add_argument("--threads", type=int, help="for one run; all cores by default")
    parser.add_argument("--requests", type=int, default=20_000, help="of the steady load")
    parser.add_argument("--rounds", type=int, default=5, help="to take a median of")
    parser.add_argument("--seconds", type=int, default=20, help="of overload")
    arguments, loads = parser.parse_args(), {}
    with tempfile.TemporaryDirectory() as scratch:
        for scenario, name in SCENARIOS.items():
            if scenario.__name__ in arguments.only:
                if name not in loads:
                    build, count = MODELS[name]
                    loads[name] = Workload(build(), Path(scratch, name), count, arguments.threads)
                await scenario(loads[name], arguments)


if __name__ == "__main__":
    uvloop.run(main())
