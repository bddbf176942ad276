"""Run ONNX models, and convert them to Caffe2."""

from __future__ import annotations

import copy
import inspect
import zipfile
from collections.abc import Callable
from functools import cached_property, partial
from typing import Any

import onnx

import c2conv
from c2conv.api.onnx_backend import Backend, BackendRep
from c2conv.compat import missing_from
from c2conv.compat.execution.state import as_runtime_errors
from c2conv.compat.proto import caffe2_pb2
from c2conv.errors import InputError
from c2conv.netdef.schema import NetDef

_CAFFE2_OPSET = 9  # the newest that Caffe2 knew, and so the default for a single node
_OPTIONS = inspect.signature(c2conv.prepare).parameters.keys()

__getattr__ = missing_from(__name__)


class Caffe2Rep(BackendRep):
    """A prepared model. Its Caffe2 nets are made only if a script asks for them."""

    def __init__(
        self, prepare: Callable[[onnx.ModelProto], BackendRep], model: onnx.ModelProto
    ) -> None:
        super().__init__(prepare(model).prepared)
        self._prepare, self._model = prepare, model

    @cached_property
    def _for_any_size(self) -> BackendRep:
        """The model without the sizes that it declares, which Caffe2 does not look at."""
        model = copy.deepcopy(self._model)
        weights = {weight.name for weight in model.graph.initializer}
        model.graph.ClearField("value_info")
        for value in (*model.graph.input, *model.graph.output):
            for dim in () if value.name in weights else value.type.tensor_type.shape.dim:
                dim.Clear()
        return self._prepare(model)

    @cached_property
    def _nets(self) -> tuple[NetDef, NetDef]:
        return onnx_graph_to_caffe2_net(self._model)

    @property
    def init_net(self) -> NetDef:
        return self._nets[0]

    @property
    def predict_net(self) -> NetDef:
        return self._nets[1]

    @property
    def uninitialized(self) -> list[str]:
        return [spec.name for spec in self.prepared.inputs]

    @as_runtime_errors()
    def run(self, inputs: Any, **kwargs: Any) -> tuple[Any, ...]:
        try:
            return super().run(inputs)
        except InputError:
            # Our own exporter folds the declared sizes into constants, so others could go wrong.
            if self._model.producer_name == "c2conv":
                raise
            return self._for_any_size.run(inputs)


class Caffe2Backend(Backend):
    """`c2conv.Backend` with Caffe2's signatures, its errors and its extra method."""

    @classmethod
    @as_runtime_errors()
    def prepare(cls, model: onnx.ModelProto, device: str = "CPU", **kwargs: Any) -> Caffe2Rep:
        # Caffe2 accepts any keyword, so those that `c2conv.prepare` lacks are no error.
        options = {name: value for name, value in kwargs.items() if name in _OPTIONS}
        return Caffe2Rep(partial(super().prepare, device=device, **options), model)

    @classmethod
    def prepare_zip_archive(cls, file: Any, device: str = "CPU", **kwargs: Any) -> Caffe2Rep:
        """Prepare an old PyTorch export: a zip file with the model, and a file for each weight."""
        with zipfile.ZipFile(file) as archive:
            model, stored = onnx.load_from_string(archive.read("__MODEL_PROTO")), archive.namelist()
            for weight in model.graph.initializer:
                if weight.name in stored:
                    weight.raw_data = archive.read(weight.name)
        return cls.prepare(model, device, **kwargs)

    @classmethod
    @as_runtime_errors()
    def run_node(  # type: ignore[override]
        cls,
        node: onnx.NodeProto,
        inputs: Any,
        device: str = "CPU",
        opset_version: int = _CAFFE2_OPSET,
        outputs_info: object = None,
        **kwargs: Any,
    ) -> tuple[Any, ...]:
        return super().run_node(node, inputs, device, opset_version=opset_version, **kwargs)

    @staticmethod
    @as_runtime_errors()
    def onnx_graph_to_caffe2_net(
        model: onnx.ModelProto, device: str = "CPU"
    ) -> tuple[NetDef, NetDef]:
        nets = c2conv.onnx_to_caffe2(model)
        kind, _, index = device.partition(":")
        if kind == "CUDA":
            for net in nets:
                net.device_option.device_type = caffe2_pb2.CUDA
                net.device_option.device_id = int(index or 0)
        return nets


prepare = Caffe2Backend.prepare
prepare_zip_archive = Caffe2Backend.prepare_zip_archive
run_model = Caffe2Backend.run_model
run_node = Caffe2Backend.run_node
is_compatible = Caffe2Backend.is_compatible
supports_device = Caffe2Backend.supports_device
onnx_graph_to_caffe2_net = Caffe2Backend.onnx_graph_to_caffe2_net
