"""The blobs of a workspace, and the errors that scripts see.

A write stores a new array, so `is` tells whether a blob has changed. The one exception is an update
in place, which is allowed only for blobs that are not in `Store.shared`.
"""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterable, Iterator, MutableMapping
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np

from c2conv.backend.feeds import as_blob
from c2conv.errors import Error, InputError
from c2conv.netdef.blobs import DATA_TYPES, Blob, Quantized


class RunError(Error, RuntimeError):
    """A c2conv error that is also a RuntimeError, which is what Caffe2's scripts catch."""


@contextmanager
def as_runtime_errors() -> Iterator[None]:
    try:
        yield
    except Error as error:
        if isinstance(error, RunError):
            raise
        raise RunError(str(error)) from error


def checked_tensor(name: str, value: Any) -> Blob:
    """Copy a script's array or tensor into a blob."""
    if hasattr(value, "detach"):  # a torch tensor, which may be on a GPU or need gradients
        value = value.detach().cpu().numpy()
    blob = np.array(as_blob(name, value, None), order="C")
    if blob.dtype not in DATA_TYPES:
        raise InputError(f"the blob {name!r} is {blob.dtype}, which Caffe2 lacks. Cast it")
    return blob


@dataclass(frozen=True)
class Deferred:
    """A placeholder for a blob that an engine did not return. Reading it computes the value."""

    compute: Callable[[str], Blob]


class Store:
    """A workspace's blobs by name. A blob that exists but was never written holds None."""

    def __init__(self, root: str = ".") -> None:
        self.root = root
        self.blobs: MutableMapping[str, Blob] = {}
        self.shared: set[str] = set()
        """The blobs whose arrays may be in use elsewhere, and so must not be changed in place."""
        self.updating = threading.RLock()
        """A stage holds this from reading blobs to writing them back, so no update is lost."""

    def declare(self, names: Iterable[str]) -> None:
        for name in names:
            self.blobs.setdefault(name, None)

    def read(self, name: str) -> Blob:
        blob = self.blobs.get(name)
        if blob is None:
            state = "was never written" if name in self.blobs else "is not in the workspace"
            raise InputError(f"the blob {name!r} {state}. Feed it, or run the net that writes it")
        return blob.compute(name) if type(blob) is Deferred else blob

    def write(self, names: Iterable[str], blobs: Iterable[Blob]) -> None:
        """Store the arrays themselves, without a copy. None leaves a blob unchanged."""
        for name, blob in zip(names, blobs):
            if blob is not None:
                self.blobs[name] = blob
                self.shared.discard(name)

    def feed(self, name: str, value: Any) -> None:
        if isinstance(value, str | bytes):
            blob: Blob = value.encode() if isinstance(value, str) else value
        elif hasattr(value, "__array__"):
            blob = checked_tensor(name, value)
        else:
            raise InputError(
                f"feed {name!r} an array, a tensor or a string, not {type(value).__name__}"
            )
        self.write([name], [blob])

    def fetch(self, name: str) -> Any:
        """Return a copy of a tensor. For any other blob, return a description, as Caffe2 does."""
        blob = self.read(name) if self.blobs.get(name, True) is not None else None
        if isinstance(blob, np.ndarray):
            return blob.copy()
        if isinstance(blob, bytes):
            return blob
        if isinstance(blob, Quantized):
            raise InputError(f"the blob {name!r} is quantized. Use FetchInt8Blob")
        kind = "nullptr (uninitialized)" if blob is None else type(blob).__name__
        return f"{name}, a C++ native class of type {kind}.".encode()
