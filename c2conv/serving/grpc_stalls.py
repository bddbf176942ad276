"""Keep gRPC clients that stop sending, or stop reading, from holding up the others."""

from __future__ import annotations

import asyncio
import os
import socket
from contextlib import suppress
from typing import Any
from urllib.parse import unquote

from c2conv.serving.memory import resident_bytes

_READERS = 8
_CHECK_SECONDS = 0.05
_TRICKLE_BYTES = 1 << 19


class Readers:
    """Reads the calls' messages, few at a time, as a message's size is known only once it is read.

    A call whose message does not come gives up its turn, and waits on without one. gRPC shows no
    progress of a read, so we take it that little is arriving while the process hardly grows.
    """

    def __init__(self) -> None:
        self._turns = asyncio.Semaphore(_READERS)

    async def read(self, context: Any) -> Any:
        loop = asyncio.get_running_loop()
        timer: asyncio.TimerHandle | None  # None once the call has given up its turn

        def check(before: int | None) -> None:
            nonlocal timer
            now = resident_bytes()
            if before is None or now - before > _TRICKLE_BYTES:
                timer = loop.call_later(_CHECK_SECONDS, check, now)
            else:
                timer = None
                self._turns.release()

        await self._turns.acquire()
        timer = loop.call_later(_CHECK_SECONDS, check, None)
        try:
            return await context.read()
        finally:
            if timer:
                timer.cancel()
                self._turns.release()


def drop_if_unread(context: Any, port: int, seconds: float) -> None:
    """Close the call's connection to our `port` unless its client reads the answer in that time."""
    timer = asyncio.get_running_loop().call_later(seconds, _disconnect, context.peer(), port)
    context.add_done_callback(lambda _: timer.cancel())


def _disconnect(peer: str, own_port: int) -> None:
    """Shut down this process's socket to a peer, which gRPC names as in "ipv4:127.0.0.1:5000".

    gRPC's asyncio server cannot cancel a call, and a status would queue behind the unread answer.
    """
    host, _, port = unquote(peer).partition(":")[2].rpartition(":")
    wanted = host.strip("[]").partition("%")[0], int(port), own_port
    with suppress(OSError):  # Windows does not list a process's sockets
        for name in os.listdir("/dev/fd"):
            with suppress(OSError), _as_socket(int(name)) as end:
                if end.family in (socket.AF_INET, socket.AF_INET6):
                    (address, its_port, *_), own = end.getpeername(), end.getsockname()
                    address = address.removeprefix("::ffff:").partition("%")[0]
                    if (address, its_port, own[1]) == wanted:
                        end.shutdown(socket.SHUT_RDWR)


def _as_socket(descriptor: int) -> socket.socket:
    """Return a duplicate as a socket. `socket.fromfd` leaks its duplicate if that is no socket."""
    duplicate = os.dup(descriptor)
    try:
        return socket.socket(fileno=duplicate)
    except OSError:
        os.close(duplicate)
        raise
