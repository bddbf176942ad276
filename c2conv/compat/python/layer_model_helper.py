"""A model that is a list of layers, from which `layer_model_instantiator` makes its nets."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from c2conv.compat import missing_from
from c2conv.compat.building.record_layers import Functional
from c2conv.compat.python import core, schema
from c2conv.compat.python.layers.layers import LAYER_TYPES, LayerParameter, ModelLayer
from c2conv.compat.python.modeling.parameter_sharing import parameter_sharing_context
from c2conv.netdef.dataflow import Namer

# Caffe2 has layers of these names, which take other arguments than the operators of these names.
_LAYERS_NOT_OFFERED = """Conv LastNWindowCollector MergeIdLists ReservoirSampling
    SparseDropoutWithReplacement Split""".split()  # noqa: SIM905

__getattr__ = missing_from(__name__)


class LayerModelHelper:
    """`model.FC(record, 10)` adds a layer, and returns its output record.

    The name of an operator gives a layer of that operator: `model.Relu(record, 1)`.
    """

    def __init__(
        self,
        name: str,
        input_feature_schema: Any,
        trainer_extra_schema: Any,
        keep_blobs: bool = False,
    ) -> None:
        self.name, self.net = name, core.Net(name)
        self.input_feature_schema, self.trainer_extra_schema = (
            record.clone() if keep_blobs else schema.NewRecord(self.net, record)
            for record in (input_feature_schema, trainer_extra_schema)
        )
        self.layers: list[ModelLayer] = []
        self.parameters: dict[str, LayerParameter] = {}
        self.default_optimizer: Any = None
        self.loss: Any = None
        self.output_schema: Any = schema.Struct()
        self.metrics_schema: Any = schema.Struct()
        self.post_grad_net_modifiers: list[Any] = []
        self.final_net_modifiers: list[Any] = []
        self.global_constants: dict[str, core.BlobReference] = {}
        self._constants = core.Net(f"{name}_constants")
        self.param_init_net = core.Net("param_init_net")
        self._layer_names: set[str] = set()
        self._shapes: dict[str, list[int]] = {}
        self.add_global_constant("ONE", 1.0)
        self.add_global_constant("ZERO", 0.0)

    def __getattr__(self, name: str) -> Callable[..., Any]:
        if name in LAYER_TYPES:
            make: Callable[..., ModelLayer] = LAYER_TYPES[name]
        elif core.IsOperator(name) and name not in _LAYERS_NOT_OFFERED:

            def add(net: core.Net, inputs: Any, outputs: Any, **kwargs: Any) -> None:
                getattr(net, name)(inputs.field_blobs(), outputs.field_blobs(), **kwargs)

            make = partial(Functional, function=add, name=name)
        else:
            raise AttributeError(f"c2conv.compat does not offer the layer or method {name}")
        return lambda *args, **kwargs: self.add_layer(make(self, *args, **kwargs))

    def add_layer(self, layer: ModelLayer) -> Any:
        self.layers.append(layer)
        self.parameters.update({str(param.parameter): param for param in layer.get_parameters()})
        layer.add_operators(self.net, self.param_init_net)
        return layer.output_schema

    def next_layer_name(self, prefix: str) -> str:
        name = base = core.ScopedName(prefix)
        repeats = 0
        while name in self._layer_names:
            name, repeats = f"{base}_auto_{repeats}", repeats + 1
        self._layer_names.add(name)
        return name

    def create_param(
        self,
        param_name: str,
        shape: Sequence[int],
        initializer: Any,
        optimizer: Any = None,
        regularizer: Any = None,
    ) -> LayerParameter:
        blob = core.BlobReference(parameter_sharing_context.get_parameter_name(param_name))
        if (known := self._shapes.setdefault(str(blob), list(shape))) != list(shape):
            raise ValueError(f"the shared parameter {str(blob)!r} has the shape {known} already")
        fill_type, *arguments = initializer
        fill = core.CreateOperator(fill_type, [], blob, shape=shape, **dict(*arguments))
        return LayerParameter(blob, optimizer, fill, regularizer)

    def get_parameter_blobs(self) -> list[core.BlobReference]:
        return [param.parameter for param in self.parameters.values()]

    params = property(get_parameter_blobs)

    def NoOptim(self, *args: Any) -> None:
        """The optimizer of a parameter that stays as it is."""

    def add_global_constant(self, name: str, array: Any, dtype: Any = None) -> core.BlobReference:
        if name in self.global_constants:
            raise AssertionError(f"the model has a constant {name!r} already")
        blob = self.global_constants[name] = self.net.NextBlob(name)
        for net in self._constants, self.param_init_net:
            net.Const(array, blob, dtype)
        return blob

    def create_init_net(self, name: str) -> core.Net:
        return self._constants.Clone(name)

    def has_loss(self) -> bool:
        return self.loss is not None

    def add_loss(self, loss: Any, name: str = "unnamed") -> None:
        others = self.loss if isinstance(self.loss, schema.Struct) else schema.Struct()
        if isinstance(self.loss, schema.Scalar):
            others = schema.Struct(("unnamed", self.loss))
        self.loss = others + schema.Struct((Namer(others.fields).fresh(name), loss))

    def add_output_schema(self, name: str, value: Any) -> None:
        self.output_schema += schema.Struct((name, value))

    def add_metric_field(self, name: str, value: Any) -> None:
        self.metrics_schema += schema.Struct((name, value))

    def add_post_grad_net_modifiers(self, modifier: Any) -> None:
        self.post_grad_net_modifiers.append(modifier)

    def add_final_net_modifiers(self, modifier: Any) -> None:
        self.final_net_modifiers.append(modifier)
