"""The server's settings."""

from __future__ import annotations

import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from c2conv.errors import Error

MEBIBYTE = 1 << 20
DEFAULT_BATCH_SIZE = 32
_BODIES_HELD = 8


@dataclass(frozen=True)
class Settings:
    """Each field is a flag of `c2conv serve`, and an argument of the Ray application."""

    path: str
    name: str | None = None
    init_net: str | None = None
    value_info: Mapping[str, Any] | None = None
    outputs: Sequence[str] | None = None
    config: str | None = None
    overrides: Mapping[str, Any] = field(default_factory=dict)
    preprocess: bool = True
    options: Mapping[str, Any] = field(default_factory=dict)
    """For `prepare`."""
    max_batch_size: int | None = None
    max_batch_delay_ms: float = 0
    workers: int = 1
    max_queue: int = 256
    max_body_mb: float = 64
    timeout: float = 60
    drain_timeout: float = 30
    token: str | None = field(default=None, repr=False)
    allow_model_control: bool = False
    allow_files: bool = False
    log_requests: bool = False
    in_process: bool = False
    max_run_mb: float = 4096

    def __post_init__(self) -> None:
        for name in "workers", "max_queue", "max_body_mb", "max_run_mb", "timeout":
            self._check_number(name, "more than 0", zero=False)
        for name in "max_batch_size", "max_batch_delay_ms", "drain_timeout":
            self._check_number(name, "0 or more", zero=True)
        if self.max_body_bytes >= 1 << 31:
            raise Error("--max-body-mb must be under 2048, which is all that gRPC can carry")
        if self.token is not None and not re.fullmatch(r"[!-~]+", str(self.token)):
            raise Error("the token must be printable ASCII with no spaces, and not empty")
        if self.name is not None and not re.fullmatch(r"(?!\.+$)[^/]+", self.name):
            raise Error(f"{self.name!r} cannot name a model in a URL. Choose another --name")

    def _check_number(self, name: str, wanted: str, zero: bool) -> None:
        value = getattr(self, name)
        if value is None and name == "max_batch_size":
            return
        is_number = isinstance(value, int | float) and 0 <= value < math.inf
        if not is_number or not (value or zero):
            raise Error(f"--{name.replace('_', '-')} must be {wanted}, not {value!r}")

    @property
    def max_body_bytes(self) -> int:
        return int(self.max_body_mb * MEBIBYTE)

    @property
    def max_json_bytes(self) -> int:
        """The limit for JSON is lower, since it takes many times its size once it is parsed."""
        return self.max_body_bytes // 4

    @property
    def max_held_bytes(self) -> int:
        """The limit for the bodies of all requests in progress, and again for unsent answers."""
        return self.max_body_bytes * _BODIES_HELD
