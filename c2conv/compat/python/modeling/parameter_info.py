"""What is known of a parameter."""

from dataclasses import dataclass
from typing import Any


@dataclass
class ParameterInfo:
    blob: Any
    grad: Any = None


class ParameterTags:
    BIAS = "BIAS"
    WEIGHT = "WEIGHT"
    COMPUTED_PARAM = "COMPUTED_PARAM"
