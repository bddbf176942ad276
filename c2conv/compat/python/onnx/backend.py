"""Run ONNX models, and convert them to Caffe2."""

from __future__ import annotations

from functools import cached_property
from typing import Any

import numpy as np
import onnx
from onnx.backend.base import namedtupledict

import c2conv
from c2conv.compat import missing_from
from c2conv.compat.execution.state import as_runtime_errors
from c2conv.compat.python import workspace
from c2conv.netdef.schema import NetDef

_OPSET_OF_NODES = 9

__getattr__ = missing_from(__name__)


class Caffe2Rep:
    """A prepared model. Its Caffe2 nets are made only if a script asks for them."""

    @as_runtime_errors()
    def __init__(self, model: onnx.ModelProto, device: str) -> None:
        self._model = model
        self._prepared = c2conv.prepare(model, device=device.lower())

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
        return [spec.name for spec in self._prepared.inputs]

    @as_runtime_errors()
    def run(self, inputs: Any, **kwargs: Any) -> tuple[Any, ...]:
        """The outputs, by position, by name and as attributes."""
        outputs = self._prepared.run(inputs)
        return namedtupledict("Outputs", outputs.keys())(*outputs)


def prepare(model: onnx.ModelProto, device: str = "CPU", **kwargs: Any) -> Caffe2Rep:
    return Caffe2Rep(model, device)


def run_model(
    model: onnx.ModelProto, inputs: Any, device: str = "CPU", **kwargs: Any
) -> tuple[Any, ...]:
    return prepare(model, device).run(inputs)


def run_node(
    node: onnx.NodeProto,
    inputs: Any,
    device: str = "CPU",
    opset_version: int = _OPSET_OF_NODES,
    outputs_info: object = None,
) -> tuple[Any, ...]:
    given = inputs if isinstance(inputs, dict) else dict(zip(filter(None, node.input), inputs))
    feeds = {name: np.asarray(value) for name, value in given.items()}
    declared = [
        onnx.helper.make_tensor_value_info(
            name, onnx.helper.np_dtype_to_tensor_dtype(x.dtype), x.shape
        )
        for name, x in feeds.items()
    ]
    results = [onnx.ValueInfoProto(name=name) for name in node.output if name]
    model = onnx.helper.make_model_gen_version(
        onnx.helper.make_graph([node], "node", declared, results),
        opset_imports=[onnx.helper.make_opsetid("", opset_version)],
    )
    return run_model(onnx.shape_inference.infer_shapes(model, data_prop=True), feeds, device)


def supports_device(device_str: str) -> bool:
    kind = device_str.partition(":")[0]
    return kind == "CPU" or (kind == "CUDA" and workspace.NumCudaDevices() > 0)


@as_runtime_errors()
def onnx_graph_to_caffe2_net(model: onnx.ModelProto, device: str = "CPU") -> tuple[NetDef, NetDef]:
    nets = c2conv.onnx_to_caffe2(model)
    kind, _, index = device.partition(":")
    for net in nets if kind == "CUDA" else ():
        net.device_option.device_type, net.device_option.device_id = (
            workspace.GpuDeviceType,
            int(index or 0),
        )
    return nets


class Caffe2Backend:
    prepare = staticmethod(prepare)
    run_model = staticmethod(run_model)
    run_node = staticmethod(run_node)
    supports_device = staticmethod(supports_device)
    onnx_graph_to_caffe2_net = staticmethod(onnx_graph_to_caffe2_net)
