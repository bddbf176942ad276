"""What is known of a node's outputs before it runs: types, shapes and constant values."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import onnx
from onnx import helper, numpy_helper

from c2conv.converters.to_caffe2.nodes import Node, numpy_dtype
from c2conv.converters.to_caffe2.registry import NEWEST_OPSET
from c2conv.converters.to_caffe2.values import Dim, Shape, Value
from c2conv.errors import InvalidError
from c2conv.netdef.blobs import INT64, Array, DType

_OPSET = min(NEWEST_OPSET, onnx.defs.onnx_opset_version())
_MOST_ITEMS = 64
_MOVES_ITEMS = frozenset({"Concat", "Gather", "Reshape", "Slice", "Squeeze", "Unsqueeze"})


class TensorType(NamedTuple):
    dtype: DType | None = None
    shape: Shape | None = None


def tensor_type(proto: onnx.TypeProto) -> TensorType:
    tensor = proto.tensor_type
    dtype = numpy_dtype(tensor.elem_type) if tensor.elem_type else None
    if not tensor.HasField("shape"):
        return TensorType(dtype)
    dims = (
        dim.dim_value if dim.HasField("dim_value") and dim.dim_value >= 0 else dim.dim_param or None
        for dim in tensor.shape.dim
    )
    return TensorType(dtype, tuple(dims))


def type_proto(value: Value) -> onnx.TypeProto:
    element_type = helper.np_dtype_to_tensor_dtype(value.dtype)
    return helper.make_tensor_type_proto(element_type, value.known_shape)


def _as_proto(node: Node, schema: onnx.defs.OpSchema) -> onnx.NodeProto:
    proto = helper.make_node(
        node.op_type,
        [f"x{i}" if value else "" for i, value in enumerate(node.inputs)],
        [f"y{i}" for i in range(node.outputs)],
    )
    for name, declared in schema.attributes.items():
        if (value := node.attributes.get(name)) is not None:
            plain: Any = numpy_helper.from_array(value) if isinstance(value, np.ndarray) else value
            kind: Any = declared.type if isinstance(value, tuple | list) else None
            proto.attribute.append(helper.make_attribute(name, plain, attr_type=kind))
    return proto


def infer(node: Node) -> list[TensorType]:
    """The outputs' types, by ONNX's own inference."""
    given = {f"x{i}": value for i, value in enumerate(node.inputs) if value}
    if any(value.known_dtype is None for value in given.values()):
        return [TensorType()] * node.outputs
    schema = onnx.defs.get_schema(node.op_type, _OPSET)
    data = {
        name: numpy_helper.from_array(value.constant)
        for name, value in given.items()
        if value.constant is not None and value.constant.size <= 4096
    }
    types = {name: type_proto(value) for name, value in given.items()} | {"": onnx.TypeProto()}
    try:
        found = onnx.shape_inference.infer_node_outputs(
            schema, _as_proto(node, schema), types, data
        )
    except (onnx.shape_inference.InferenceError, onnx.checker.ValidationError) as error:
        raise InvalidError(" ".join(str(error).split())) from None
    return [tensor_type(found.get(f"y{i}", onnx.TypeProto())) for i in range(node.outputs)]


def evaluate(node: Node, arrays: Sequence[Array | None]) -> list[Array] | None:
    """The node's outputs for these inputs, or None where only running the net can tell."""
    from onnx.reference import ReferenceEvaluator

    proto = _as_proto(node, onnx.defs.get_schema(node.op_type, _OPSET))
    feeds = {f"x{i}": array for i, array in enumerate(arrays) if array is not None}
    try:
        with np.errstate(all="ignore"):
            results = ReferenceEvaluator(proto, opsets={"": _OPSET}).run(None, feeds)
    except (ArithmeticError, IndexError, RuntimeError, TypeError, ValueError):
        return None  # a bad index, say, is no fault in a branch that is never taken
    return [np.asarray(result) for result in results]


def items_of(value: Value) -> Shape | None:
    """The elements of a short int64 vector or scalar, with None for those that are unknown."""
    count = value.count
    if not value.is_of(INT64) or count is None or count > _MOST_ITEMS or value.rank > 1:
        return None
    if value.constant is not None:
        return tuple(value.constant.ravel().tolist())
    return value.items or (None,) * count


def moved_items(node: Node) -> Shape | None:
    """The output's elements, where the node only rearranges vectors of sizes."""
    if node.op_type not in _MOVES_ITEMS:
        return None
    pool: list[Dim] = []
    arrays: list[Array | None] = []
    for position, value in enumerate(node.inputs):
        if value and (position == 0 or node.op_type == "Concat"):
            if (items := items_of(value)) is None:
                return None
            arrays.append(np.arange(len(items)).reshape(np.array(value.shape, int)) + len(pool))
            pool += items
        elif value and value.constant is None:
            return None
        else:
            arrays.append(value.constant if value else None)
    places = evaluate(node, arrays)
    if places is None or places[0].ndim > 1:
        return None
    return tuple(pool[place] for place in places[0].ravel())
