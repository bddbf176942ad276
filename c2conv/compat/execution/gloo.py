"""Collective operations between the shards of a training run, on the Gloo library.

xoscar supplies the Python binding. It takes addresses and sizes, and so checks nothing itself.
"""

from __future__ import annotations

import re
import socket
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from datetime import timedelta
from typing import Any

import numpy as np

from c2conv.compat.execution.rendezvous import StoreHandler, import_extra
from c2conv.errors import InvalidError, UnsupportedError
from c2conv.netdef.blobs import Array

_DESCRIPTION_BYTES = 256


def _gloo() -> Any:
    return import_extra("xoscar.collective.xoscar_pygloo")


@dataclass
class _AddressBook:
    """A store as the binding calls it. Each shard sets one key, which is its rank."""

    handler: StoreHandler
    run: str
    seconds: float
    own_key: str | None = None

    def set_tcp(self, key: str, address: bytes) -> None:
        if self.handler.peek(own_key := f"{self.run}/{key}") is not None:
            raise InvalidError(
                f"the store has the key {own_key!r} already. Either two shards have this rank, "
                "or a run that was killed left it there: then use a new prefix (the run's id)"
            )
        self.handler.set(own_key, address)
        self.own_key = own_key

    def get_tcp(self, key: str) -> bytes:
        return self.handler.get(f"{self.run}/{key}", self.seconds)

    def wait(self, keys: Iterable[str]) -> None:
        for key in keys:
            self.get_tcp(key)


class CommonWorld:
    """This shard's connections to all the others. Every shard must make the same calls in turn."""

    def __init__(self, rank: int, size: int, seconds: float) -> None:
        self.rank, self.size, self.seconds = rank, size, seconds
        self._context = _gloo().rendezvous.Context(rank, size)
        self._context.setTimeout(timedelta(seconds=seconds))
        self._is_closed = False

    def connect(self, handler: StoreHandler, name: str, interface: str) -> None:
        gloo = _gloo()
        # Gloo has its own TCP transport on Linux, and uses libuv elsewhere.
        transport = gloo.transport.tcp if gloo.transport_tcp_available() else gloo.transport.uv
        where = transport.attr("" if interface else socket.gethostname())
        where.iface = interface
        try:
            device = transport.CreateDevice(where)
        except RuntimeError:
            place = f"the interface {interface!r}" if interface else "this machine's host name"
            raise InvalidError(f"{place} has no address. Set the argument 'interface'") from None
        book = _AddressBook(handler, name, self.seconds)
        try:
            self._call(
                type(self._context).connectFullMesh, gloo.rendezvous.CustomStore(book), device
            )
            self.agree(f"CreateCommonWorld of {self.size} shards")
        finally:
            if book.own_key:  # so that the next run can use the same store and prefix
                handler.delete(book.own_key)
        self.agree("CreateCommonWorld")  # nobody starts another rendezvous before all have deleted

    def close(self) -> None:
        if not self._is_closed:
            self._is_closed = True
            self._context.closeConnections()

    def _call(self, function: Callable[..., None], *arguments: Any) -> None:
        if self._is_closed:
            raise InvalidError("its connections are closed. Run CreateCommonWorld again")
        try:
            function(self._context, *arguments)
        except RuntimeError as error:
            self._is_closed = True
            # Gloo starts with its source file, and gives the cause in its first sentence.
            detail = re.sub(r"^\[.*?\] *", "", str(error)).split(". ")[0]
            raise InvalidError(f"another shard has ended, or does not answer: {detail}") from None

    def agree(self, action: str, seconds: float | None = None) -> None:
        """Wait for the other shards, and check that each is about to do the same thing.

        Gloo would add up whatever bytes arrive, or abort the process if too many do.
        """
        text = action.encode()[:_DESCRIPTION_BYTES].ljust(_DESCRIPTION_BYTES)
        self._context.setTimeout(timedelta(seconds=seconds or self.seconds))
        actions = self.allgather(np.frombuffer(text, np.uint8))
        self._context.setTimeout(timedelta(seconds=self.seconds))
        for rank, theirs in enumerate(map(bytes, actions)):
            if theirs != text:
                raise InvalidError(
                    f"this shard is at {action}, but shard {rank} is at "
                    f"{theirs.decode(errors='replace').rstrip()}. All must run the same nets"
                )

    def allgather(self, x: Array) -> Array:
        """Return every shard's array, stacked."""
        gloo, x = _gloo(), np.asarray(x, order="C")
        y = np.empty((self.size, *x.shape), x.dtype)
        if x.size:
            self._call(gloo.allgather, x.ctypes.data, y.ctypes.data, x.nbytes, gloo.glooUint8)
        return y

    def broadcast(self, x: Array, root: int) -> Array:
        gloo, y = _gloo(), np.array(x, order="C")
        if y.size:
            self._call(gloo.broadcast, y.ctypes.data, y.ctypes.data, y.nbytes, gloo.glooUint8, root)
        return y

    def allreduce(self, x: Array) -> Array:
        """Return the sum over the shards. Each gets the same bits."""
        gloo, x = _gloo(), np.asarray(x, order="C")
        if (kind := getattr(gloo, f"gloo{x.dtype.name.capitalize()}", None)) is None:
            raise UnsupportedError(f"Gloo cannot add {x.dtype}. Cast the blob first")
        y = np.empty_like(x)
        if x.size:
            self._call(gloo.allreduce, x.ctypes.data, y.ctypes.data, x.size, kind)
        return y
