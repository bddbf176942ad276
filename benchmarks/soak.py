"""Good requests to `c2conv serve`, mixed with every kind of bad one, reloads and killed engines.

It exits with 1 unless each good request gets its right answer or a status that allows a retry,
the memory of the server's processes stays flat, and throughput stays at 85% of in-process.
"""

import argparse
import asyncio
import itertools
import json
import os
import signal
import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil
import soak_faults as faults
import uvloop
from serving import MB, Tally, Workload, closed_loop, percentiles, row, table
from serving_clients import CLIENTS, MODEL, HttpClient

from c2conv.models import seeded

ROUND_SECONDS = 60
FEWEST_ROUNDS = 3
SETTLING_SECONDS = 8  # an idle model frees its memory after 5 s
LEAST_SHARE = 0.85
MOST_GROWTH = 1.10


class Server:
    def __init__(self, process, log):
        self._process, self._log = psutil.Process(process.pid), log
        while not (ready := self.events("ready")):
            if process.poll() is not None:
                sys.exit(log.read_text())
            time.sleep(0.2)
        self.http, self.grpc = ready[0]["http"].removeprefix("http://"), ready[0]["grpc"]

    def events(self, name):
        lines = self._log.read_text().split("\n")[:-1]  # the last may be half written
        return [json.loads(line) for line in lines if f'"event": "{name}"' in line]

    def megabytes(self):
        """Return the resident size of all its processes. Pages that they share count for each."""
        total = 0
        for process in self._process, *self._process.children(recursive=True):
            with suppress(psutil.NoSuchProcess):
                total += process.memory_info().rss
        return total / MB

    def descriptors(self):
        return self._process.num_fds()

    def kill_engine(self):
        starts = [event for event in self.events("engine_started") if event["model"] == MODEL]
        os.kill(starts[-1]["pid"], signal.SIGKILL)


@contextmanager
def served(repository, threads):
    flags = f"--threads {threads} --timeout 10 --max-run-mb 1024 --allow-model-control"
    command = [sys.executable, "-m", "c2conv", "serve", repository, *flags.split()]
    with (
        (log := repository / "log").open("w") as file,
        subprocess.Popen([*command, "--http-port=0", "--grpc-port=0"], stderr=file) as process,
    ):
        try:
            yield Server(process, log)
        finally:
            process.terminate()
    if process.returncode or "Traceback" in log.read_text():
        sys.exit(f"the server ended with {process.returncode}, and logged:\n{log.read_text()}")


async def disturb(server, repository, number, seconds):
    """Bring on every fault once, and let the rest of the round pass. Returns what else it did."""
    end = time.perf_counter() + seconds
    await faults.hostile_numbers(server)
    await faults.malformed_requests(server)
    stalled = asyncio.create_task(faults.stalled_clients(server))
    files = faults.bad_files()
    await faults.failed_load(server, repository / f"bad{number}", files[number % len(files)])
    # Every third round leaves the model's process alone, so that a leak in it has time to show.
    event = ("", "reload", "killed engine")[number % 3]
    if event == "reload":
        await faults.expect(server, (200,), f"POST /v2/repository/models/{MODEL}/load")
    elif event:
        server.kill_engine()
    await stalled
    await asyncio.sleep(max(end - time.perf_counter(), SETTLING_SECONDS))
    return event


async def one_round(load, server, repository, number, seconds):
    """Return the tally and rate of good requests, the peak and last memory, and the event."""
    tally, memory, started = Tally(), [], time.perf_counter()
    disturbance = asyncio.create_task(disturb(server, repository, number, seconds))

    async def ask(client):
        while not disturbance.done():
            await load.ask(client, tally)
        await client.close()

    async def watch():
        while not disturbance.done():
            memory.append(server.megabytes())
            await asyncio.sleep(0.5)

    watcher = asyncio.create_task(watch())
    await asyncio.gather(*(ask(kind(server)) for kind in [*CLIENTS.values()] * 2))
    rate = len(tally.answered) / (time.perf_counter() - started)
    event = disturbance.result()
    await watcher
    await faults.check_recovery(server)
    return tally, rate, max(memory), server.megabytes(), event


async def soak(load, server, repository, seconds):
    """Print the figures, and return the targets that they miss."""
    count = max(round(seconds / ROUND_SECONDS), FEWEST_ROUNDS)
    table(
        f"ResNet-50 and 4 clients, in {count} rounds",
        *("Round", "Right answers", "Told to retry", "p50 / p99, ms", "In process, images/s"),
        *("Served, images/s", "Peak MB", "MB at its end"),
    )
    await closed_loop(load, server, HttpClient, 4, 16)
    own_rates, rates, memory, descriptors = [load.in_process(2)], [], [], []
    for number in range(count):
        tally, rate, peak, kept, event = await one_round(
            load, server, repository, number, seconds / count
        )
        own_rates.append(load.in_process(2))
        rates.append(rate)
        memory.append(kept)
        descriptors.append(server.descriptors())
        row(
            f"{number + 1} {event}".strip(),
            *(len(tally.answered), len(tally.refused), percentiles(tally.answered)),
            *(f"{own_rates[-1]:.1f}", f"{rate:.1f}", f"{peak:.0f}", f"{kept:.0f}"),
        )

    shares = []
    for kind in itertools.islice(itertools.cycle(CLIENTS.values()), 6):
        own = load.in_process(1.5)
        shares.append((await closed_loop(load, server, kind, 4, int(2 * own)))[0] / own)
    during, after = statistics.mean(rates) / statistics.mean(own_rates), statistics.median(shares)
    growth = max(memory) / memory[0]
    print(f"\nThroughput: {during:.0%} of in-process during the faults, {after:.0%} afterwards")
    print(f"Memory: at most {growth - 1:+.1%} since the first round")
    print(f"Open files and sockets: {descriptors[0]} after the first round, {descriptors[-1]} now")
    # Shorter rounds hold the same faults, which then take more of the time.
    has_full_rounds = seconds >= FEWEST_ROUNDS * ROUND_SECONDS
    missed = {
        "throughput during the faults": has_full_rounds and during < LEAST_SHARE,
        "throughput afterwards": after < LEAST_SHARE,
        "flat memory": growth > MOST_GROWTH,
        "no leak of files or sockets": descriptors[-1] > 1.25 * descriptors[0],
    }
    return [target for target, is_missed in missed.items() if is_missed]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=int, default=600, help="600; it takes 70 at least")
    parser.add_argument("--threads", type=int, default=1, help="for one run; leave a core free")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        repository = Path(scratch)
        faults.write_models(repository)
        load = Workload(seeded.build("resnet50"), repository / MODEL, 16, arguments.threads)
        try:
            with served(repository, arguments.threads) as server:
                missed = uvloop.run(soak(load, server, repository, arguments.seconds))
        except faults.SoakError as error:
            sys.exit(str(error))
    if missed:
        sys.exit(f"missed: {', '.join(missed)}")


if __name__ == "__main__":
    main()
