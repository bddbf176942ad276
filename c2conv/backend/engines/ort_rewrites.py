"""Forms of ONNX nodes that onnxruntime runs faster on a CPU. Exported files keep the plain ones."""

from __future__ import annotations

import numpy as np
import onnx
import onnx_ir as ir
from onnx.helper import make_node

from c2conv.netdef.blobs import FLOAT32, Array
from c2conv.netdef.dataflow import Namer

_OLDEST_OPSET = 8  # from which Max and Min broadcast


def expand_prelus(model: ir.Model, proto: onnx.ModelProto) -> None:
    """Edit `proto`, which is `model` as a message.

    onnxruntime's PRelu branches on each element, so a few vectorized nodes take a fifth as long.
    """
    graph = model.graph
    slopes = [_slopes(node) for node in graph]
    if model.opset_imports.get("", 0) < _OLDEST_OPSET or all(each is None for each in slopes):
        return
    made = (value for node in graph.all_nodes() for value in node.outputs)
    names = Namer(
        value.name or "" for value in (*graph.inputs, *graph.initializers.values(), *made)
    )
    nodes = [
        new
        for node, each in zip(proto.graph.node, slopes, strict=True)
        for new in ([node] if each is None else _expanded(node, each, names))
    ]
    proto.graph.ClearField("node")
    proto.graph.node.extend(nodes)


def _slopes(node: ir.Node) -> Array | None:
    """Those of a PRelu, unless a feed may replace them or a product with one could make NaN."""
    if (node.domain, node.op_type, len(node.inputs)) != ("", "PRelu", 2):
        return None
    value = node.inputs[1]
    if value is None or value.const_value is None or value.is_graph_input():
        return None
    slopes = value.const_value.numpy()
    return slopes if slopes.dtype == FLOAT32 and np.isfinite(slopes).all() else None


def _expanded(node: onnx.NodeProto, slopes: Array, names: Namer) -> list[onnx.NodeProto]:
    x, slope = node.input
    scaled, zero, high, low = (names.fresh(f"{node.output[0]}/part") for _ in range(4))
    if slopes.all() and ((slopes <= 1).all() or (slopes >= 1).all()):
        choose = "Max" if (slopes <= 1).all() else "Min"
        return [make_node("Mul", [x, slope], [scaled]), make_node(choose, [x, scaled], node.output)]
    return [
        make_node(
            "Constant", [], [zero], value=onnx.numpy_helper.from_array(np.zeros((), FLOAT32))
        ),
        make_node("Relu", [x], [high]),
        make_node("Min", [x, zero], [low]),
        make_node("Mul", [low, slope], [scaled]),
        make_node("Add", [high, scaled], node.output),
    ]
