"""The check of a kernel's input that is no tensor, such as a queue, a cursor or a map."""

from __future__ import annotations

from typing import TypeVar

from c2conv.errors import InvalidError
from c2conv.netdef.blobs import Blob

T = TypeVar("T")


def expect_object(kind: type[T], blob: Blob) -> T:
    if not isinstance(blob, kind):
        raise InvalidError(f"its first input must be a {kind.__name__}, not {type(blob).__name__}")
    return blob
