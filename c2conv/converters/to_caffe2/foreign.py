"""Nodes that are not translated: Caffe2 operators in ONNX's clothes, and wrapped ONNX nodes."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence

import onnx

from c2conv.converters.to_caffe2.builder import Builder
from c2conv.converters.to_caffe2.inference import TensorType
from c2conv.converters.to_caffe2.nodes import attribute_value
from c2conv.converters.to_caffe2.values import Value
from c2conv.errors import UnsupportedError

CAFFE2_DOMAINS = ("org.pytorch._caffe2", "c2conv")


def holds_caffe2_nodes(model: onnx.ModelProto) -> bool:
    def any_in(nodes: Iterable[onnx.NodeProto]) -> bool:
        return any(
            node.domain in CAFFE2_DOMAINS or any(any_in(a.g.node) for a in node.attribute)
            for node in nodes
        )

    return any_in(model.graph.node) or any(any_in(function.node) for function in model.functions)


def caffe2_operator(g: Builder, proto: onnx.NodeProto, inputs: Sequence[Value]) -> list[Value]:
    arguments = {attribute.name: attribute_value(attribute) for attribute in proto.attribute}
    return g.append(proto.op_type, inputs, [TensorType()] * len(proto.output), arguments)


def wrapped(
    g: Builder,
    proto: onnx.NodeProto,
    reads: Mapping[str, Value],
    types: Sequence[TensorType],
    opsets: Mapping[str, int],
) -> list[Value]:
    raise UnsupportedError("it needs the Onnxifi operator")
