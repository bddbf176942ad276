"""Log a training run's progress, as comma-separated lines in the working folder."""

from __future__ import annotations

import logging
import socket
import time
from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping
from typing import Any

from c2conv.compat import missing_from

__getattr__ = missing_from(__name__)

_log = logging.getLogger("experiment_logger")


class ExternalLogger(ABC):
    """Another destination for the rows of a ModelTrainerLog."""

    @abstractmethod
    def set_runtime_args(self, runtime_args: dict[str, Any]) -> None: ...

    @abstractmethod
    def log(self, log_dict: dict[str, Any]) -> None: ...


class ModelTrainerLog:
    def __init__(
        self,
        expname: str,
        runtime_args: Any,
        external_loggers: Iterable[ExternalLogger] | None = None,
    ) -> None:
        self.experiment_id = f"{expname}_{time.strftime('%Y%m%d_%H%M%S')}"
        self.filename = f"{self.experiment_id}.log"
        self.external_loggers = list(external_loggers or ())
        self.headers: list[str] | None = None
        self.start_time = self.last_time = time.time()
        self.last_input_count = 0
        self.logstr(f"# {runtime_args}")
        for logger in self.external_loggers:
            settings = runtime_args if isinstance(runtime_args, dict) else vars(runtime_args)
            origin = {"experiment_id": self.experiment_id, "hostname": socket.gethostname()}
            logger.set_runtime_args(settings | origin)

    def logstr(self, line: str) -> None:
        with open(self.filename, "a") as file:
            print(line, file=file)
        _log.info(line)

    def log(self, input_count: int, batch_count: int, additional_values: Mapping[str, Any]) -> None:
        """Write a row. Both counts are totals since the start of the run."""
        now = time.time()
        seconds, inputs = now - self.last_time, input_count - self.last_input_count
        self.last_time, self.last_input_count = now, input_count
        row = {
            "time_spent": seconds,
            "cumulative_time_spent": now - self.start_time,
            "input_count": inputs,
            "cumulative_input_count": input_count,
            "cumulative_batch_count": batch_count,
            "inputs_per_sec": inputs / seconds if seconds > 0 else 0.0,
            **{name: additional_values[name] for name in sorted(additional_values)},
        }
        if self.headers is None:
            self.headers = list(row)
            self.logstr(",".join(row))
        self.logstr(",".join(map(str, row.values())))
        for logger in self.external_loggers:
            try:
                logger.log(row)
            except Exception:  # a logger that fails must not end a long run
                _log.exception("the external logger %r failed", logger)
