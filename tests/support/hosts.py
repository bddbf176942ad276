"""Several hosts on this machine: network namespaces that reach each other, and nothing else."""

import ctypes
import os
import signal
import subprocess
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass

import pytest

from tests.support.servers import wait_until

SUBNET = "192.0.2."  # reserved for documentation, so no real host has such an address


def ip(*arguments):
    return subprocess.run(["ip", *arguments], check=True, capture_output=True, text=True).stdout


@dataclass(frozen=True)
class Host:
    name: str
    address: str

    @property
    def prefix(self):
        """The start of a command that runs on this host. It gets its own view of mounts too."""
        return ["ip", "netns", "exec", self.name]

    def ip(self, command):
        return ip("-n", self.name, *command.split())

    def kill_processes(self):
        def kill_some():
            pids = ip("netns", "pids", self.name).split()
            others = [pid for pid in map(int, pids) if pid != os.getpid()]
            for pid in others:
                with suppress(ProcessLookupError):
                    os.kill(pid, signal.SIGKILL)
            return others

        wait_until(lambda: not kill_some(), pause=0.1)

    def lose_power(self):
        """The cable goes first, so that no other host learns that its connections have closed."""
        self.ip("link set cable down")
        self.kill_processes()

    @contextmanager
    def entered(self):
        """Move this thread to the host, with the threads that it starts meanwhile."""
        with open("/proc/thread-self/ns/net") as home, open(f"/run/netns/{self.name}") as there:
            _enter(there)
            try:
                yield
            finally:
                _enter(home)


def _enter(namespace):
    if ctypes.CDLL(None, use_errno=True).setns(namespace.fileno(), 0):
        raise OSError(ctypes.get_errno(), "cannot enter the namespace")


@contextmanager
def closed_network(count):
    """Yield hosts that hang on a bridge in the first. None has a link or a route to the outside."""
    hosts = [Host(f"c2conv-{os.getpid()}-{n}", f"{SUBNET}{n + 1}") for n in range(count)]
    first = hosts[0]
    with ExitStack() as cleanup:
        try:
            for host in hosts:
                ip("netns", "add", host.name)
                cleanup.callback(ip, "netns", "delete", host.name)
                cleanup.callback(host.kill_processes)
                host.ip("link set lo up")
            first.ip("link add name cable type bridge")
            for index, host in enumerate(hosts[1:]):
                first.ip(f"link add name port{index} type veth peer name cable netns {host.name}")
                first.ip(f"link set port{index} master cable up")
            for host in hosts:
                host.ip(f"address add {host.address}/24 dev cable")
                host.ip("link set cable up")
        except (OSError, subprocess.CalledProcessError) as error:
            pytest.skip(f"needs iproute2, and the right to make network namespaces: {error}")
        for host in hosts:
            assert [line.split()[0] for line in host.ip("route").splitlines()] == [f"{SUBNET}0/24"]
        yield hosts
