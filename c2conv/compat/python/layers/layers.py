"""The base class of layers. A layer can add its operators to a model's nets more than once."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from c2conv.compat import missing_from
from c2conv.compat.python import core
from c2conv.compat.python.layers.tags import ACTIVE_TAGS
from c2conv.netdef.schema import OperatorDef

LAYER_TYPES: dict[str, type[ModelLayer]] = {}
register_layer = LAYER_TYPES.__setitem__
layer_exists = LAYER_TYPES.__contains__

__getattr__ = missing_from(__name__)


class InstantiationContext:
    EVAL = "eval"
    PREDICTION = "prediction"
    TRAINING = "training"


@dataclass
class LayerParameter:
    parameter: core.BlobReference
    optimizer: Any = None
    initializer: OperatorDef | None = None
    regularizer: Any = None


class ModelLayer:
    """A subclass sets `output_schema` in its constructor, and defines `add_ops`."""

    output_schema: Any

    def __init__(
        self,
        model: Any,
        prefix: str,
        input_record: Any,
        tags: Iterable[str] | None = None,
        **kwargs: Any,
    ) -> None:
        self.model, self.name = model, model.next_layer_name(prefix)
        self.input_record, self.kwargs = input_record, kwargs
        self.tags = {*(tags or ()), *ACTIVE_TAGS.get()}
        self.params: list[LayerParameter] = []

    def get_parameters(self) -> list[LayerParameter]:
        return self.params

    def create_param(
        self,
        param_name: str,
        shape: Sequence[int],
        initializer: Any,
        optimizer: Any,
        regularizer: Any = None,
    ) -> core.BlobReference:
        """Create a parameter in the layer's scope. `initializer` is a fill's type and arguments."""
        with core.NameScope(self.name, reset=True):
            param = self.model.create_param(param_name, shape, initializer, optimizer, regularizer)
        self.params.append(param)
        return param.parameter

    def get_next_blob_reference(self, name: str) -> core.BlobReference:
        return self.model.net.NextBlob(f"{self.name}/{name}")

    def add_operators(
        self,
        net: core.Net,
        init_net: core.Net | None = None,
        context: str = InstantiationContext.TRAINING,
    ) -> None:
        for param in self.params:
            if init_net and param.initializer and not init_net.BlobIsDefined(param.parameter):
                init_net.extend_ops([param.initializer])
        by_context = {
            InstantiationContext.TRAINING: self.add_train_ops,
            InstantiationContext.EVAL: self.add_eval_ops,
            InstantiationContext.PREDICTION: self.add_ops,
        }
        with core.NameScope(self.name):
            by_context[context](net)

    def add_ops(self, net: core.Net) -> None:
        raise NotImplementedError

    def add_eval_ops(self, net: core.Net) -> None:
        self.add_ops(net)

    def add_train_ops(self, net: core.Net) -> None:
        self.add_eval_ops(net)
