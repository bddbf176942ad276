"""The errors that clients get, with a status for both HTTP and gRPC."""

from __future__ import annotations

import errno
import logging
import os
import re
from enum import Enum
from pathlib import PurePath

from c2conv.errors import EngineError, Error, PlanError
from c2conv.serving.logs import log

_MESSAGE_LENGTH = 600  # gRPC sends it in a header, at up to 12 bytes a character
# An absolute path, either in quotes or up to the next space.
_PATH = re.compile(
    r"""(?<=['"])(?:/|[A-Z]:\\)[^'"\n]+(?=['"])|(?<![^\s(=])(?:/|[A-Z]:\\)[^\s'",:)]+"""
)
# How onnxruntime reports a failed allocation.
_NO_MEMORY = re.compile("bad_alloc|bad allocation|Failed to allocate memory")


class Status(Enum):
    """A status, with gRPC's name and HTTP's code."""

    INVALID_ARGUMENT = 400
    UNAUTHENTICATED = 401
    PERMISSION_DENIED = 403
    NOT_FOUND = 404
    RESOURCE_EXHAUSTED = 413
    CANCELLED = 499
    INTERNAL = 500
    UNAVAILABLE = 503
    DEADLINE_EXCEEDED = 504


class RequestError(Error):
    """An error whose message is sent to the client."""

    def __init__(self, message: str, status: Status = Status.INVALID_ARGUMENT) -> None:
        if len(message) > _MESSAGE_LENGTH:  # it may quote a request
            half = _MESSAGE_LENGTH // 2
            message = f"{message[:half]} ... {message[-half:]}"
        super().__init__(message.encode(errors="backslashreplace").decode())
        self.status = status


class EngineLostError(RequestError):
    """A model's process has ended. Its batch does not run again, as it may be the cause."""

    def __init__(self, message: str) -> None:
        super().__init__(message, Status.UNAVAILABLE)


def without_paths(message: str) -> str:
    """Cut each path on this machine down to its last name, which is all that a client may see."""

    def shorten(found: re.Match[str]) -> str:
        path = PurePath(found[0])
        # ONNX's values have names such as "/layer1/Conv", which must stay whole.
        return path.name if os.path.exists(PurePath(*path.parts[:2])) else found[0]

    return _PATH.sub(shorten, message)


def is_out_of_memory(error: BaseException | None) -> bool:
    """Whether an error, or one that led to it, is a failed allocation."""
    while error is not None:
        if isinstance(error, MemoryError) or getattr(error, "errno", None) == errno.ENOMEM:
            return True
        if isinstance(error, EngineError) and _NO_MEMORY.search(str(error)):
            return True
        error = error.__cause__ or error.__context__
    return False


def as_refusal(error: Exception) -> RequestError:
    """Turn any exception into an error for the client. A bug in the server is logged."""
    if isinstance(error, RequestError):
        return error
    if is_out_of_memory(error):
        cause = "out of memory. Send smaller inputs, or raise the server's --max-run-mb"
        return RequestError(cause, Status.RESOURCE_EXHAUSTED)
    if isinstance(error, Error) and not isinstance(error, EngineError | PlanError):
        return RequestError(without_paths(str(error)))
    log("request_failed", logging.ERROR, error=error)
    cause = str(error) if isinstance(error, Error) else "an internal error. See the server's log"
    return RequestError(without_paths(cause), Status.INTERNAL)
