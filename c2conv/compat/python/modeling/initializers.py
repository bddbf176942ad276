"""How a parameter gets its first value."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from c2conv.compat import missing_from
from c2conv.compat.building.operators import full_names
from c2conv.compat.python import core
from c2conv.compat.python.modeling.parameter_info import ParameterInfo

Fill = tuple[str, dict[str, Any]]

__getattr__ = missing_from(__name__)


class Initializer:
    """A fill operator, with its arguments."""

    def __init__(self, operator_name: str | None = None, **kwargs: Any) -> None:
        self.operator_name = operator_name
        self.operator_kwargs = kwargs

    def update(self, operator_name: str, kwargs: dict[str, Any]) -> None:
        if self.operator_name is not None:
            raise ValueError(f"the initializer uses {self.operator_name} already")
        self.operator_name, self.operator_kwargs = operator_name, kwargs

    def _fill(self, name: Any, init_net: core.Net, shape: Sequence[int]) -> core.BlobReference:
        fill = getattr(init_net, self.operator_name or "")
        return fill([], name, shape=shape, **self.operator_kwargs)

    def create_param(self, param_name: Any, init_net: core.Net, shape: Any) -> ParameterInfo:
        return ParameterInfo(None, self._fill(param_name, init_net, shape), shape=shape)


class ExternalInitializer(Initializer):
    """For a parameter that is in the workspace already."""

    def create_param(self, param_name: Any, init_net: core.Net, shape: Any) -> ParameterInfo:
        (name,) = full_names(param_name)
        return ParameterInfo(None, core.BlobReference(name, init_net), shape=shape)


class PseudoFP16Initializer(Initializer):
    """For a float16 parameter whose optimizer updates a float32 copy."""

    def create_param(self, param_name: Any, init_net: core.Net, shape: Any) -> ParameterInfo:
        exact = self._fill(param_name + "_fp32", init_net, shape)
        param = init_net.FloatToHalf(exact, param_name)
        return ParameterInfo(None, param, shape=shape, blob_copy={core.DataType.FLOAT: exact})


class ReversePseudoFP16Initializer(Initializer):
    """For a float32 parameter that has a float16 copy."""

    def create_param(self, param_name: Any, init_net: core.Net, shape: Any) -> ParameterInfo:
        param = self._fill(param_name, init_net, shape)
        half = init_net.FloatToHalf(param, param_name + "_fp16")
        return ParameterInfo(None, param, shape=shape, blob_copy={core.DataType.FLOAT16: half})


def update_initializer(
    initializer_class: Any,
    operator_name_and_kwargs: Fill | None,
    default_operator_name_and_kwargs: Fill,
) -> Initializer:
    operator_name, kwargs = operator_name_and_kwargs or default_operator_name_and_kwargs
    return (initializer_class or Initializer)(operator_name, **kwargs)
