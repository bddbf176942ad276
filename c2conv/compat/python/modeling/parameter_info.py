"""What is known of a parameter."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any


@dataclass(eq=False)
class ParameterInfo:
    param_id: int | None
    param: Any
    key: Any = None
    shape: Sequence[int] | None = None
    length: int | None = None
    grad: Any = None
    blob_copy: dict[int, Any] | None = None
    """The parameter's copies in other precisions, by data type."""
    optimizer: Any = None
    """The optimizer that replaces the model's own for this parameter."""

    def __post_init__(self) -> None:
        self.blob = self.parameter = self.param
        self.name = str(self.param)
        self.size = None if self.shape is None else math.prod(self.shape)

    def __str__(self) -> str:
        return self.name


class ParameterTags:
    BIAS = "BIAS"
    WEIGHT = "WEIGHT"
    COMPUTED_PARAM = "COMPUTED_PARAM"
