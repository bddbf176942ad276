"""Structured logs: an event's name and its fields, as one line of JSON."""

from __future__ import annotations

import json
import logging
import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import UTC, datetime
from typing import Any

_logger = logging.getLogger("c2conv.serving")


def log(
    event: str, level: int = logging.INFO, error: BaseException | None = None, **fields: Any
) -> None:
    _logger.log(level, event, exc_info=error, extra={"fields": fields})


class _Lines(logging.Formatter):
    """Formats a record as one line. Names are escaped, so a request cannot forge a log line."""

    def __init__(self, for_people: bool) -> None:
        super().__init__()
        self._for_people = for_people

    def format(self, record: logging.LogRecord) -> str:
        time, level = datetime.fromtimestamp(record.created, UTC), record.levelname.lower()
        event, fields = record.getMessage(), getattr(record, "fields", None)
        if fields is None:  # a library's record
            event, fields = record.name, {"message": event}
        if record.exc_info:
            fields = {**fields, "traceback": self.formatException(record.exc_info)}
        if self._for_people:
            pairs = (f"{name}={json.dumps(value)}" for name, value in fields.items())
            return " ".join([f"{time.astimezone():%H:%M:%S} {level:7} {event}", *pairs])
        stamp = time.isoformat(timespec="milliseconds")
        return json.dumps({"time": stamp, "level": level, "event": event, **fields})


@contextmanager
def logging_to_stderr() -> Iterator[None]:
    """Log our events, and all warnings, to standard error. A terminal gets plain text."""
    handler = logging.StreamHandler()
    handler.setFormatter(_Lines(for_people=sys.stderr.isatty()))
    handler.addFilter(_is_worth_logging)
    logging.root.addHandler(handler)
    _logger.setLevel(logging.INFO)
    try:
        with warnings.catch_warnings():
            warnings.showwarning = _log_warning
            yield
    finally:
        logging.root.removeHandler(handler)


def _is_worth_logging(record: logging.LogRecord) -> bool:
    """gRPC logs a traceback for each answer whose client has left, which is no fault of ours."""
    return not (record.name.startswith("grpc") and "ExecuteBatchError" in str(record.msg))


def _log_warning(message: Warning | str, *where: Any, **more: Any) -> None:
    log("warning", logging.WARNING, message=str(message))
