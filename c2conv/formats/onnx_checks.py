"""Checks of an ONNX model that ONNX's checker does not make, or not without copying the weights."""

from __future__ import annotations

import math
from collections.abc import Iterable
from functools import cache
from typing import NamedTuple

import onnx
from onnx import helper, numpy_helper

from c2conv import limits
from c2conv.budget import STEP_WORK, Budget
from c2conv.errors import LimitError, ModelError, printable


def check_tensor(tensor: onnx.TensorProto, what: str) -> None:
    """Refuse a tensor whose data does not fit its shape and type."""
    try:
        if min(tensor.dims, default=0) < 0:
            raise ValueError("a size is negative")
        items = getattr(tensor, helper.tensor_dtype_to_field(tensor.data_type))
        # Raw data is quick to decode. A list is not, so it is only counted where that is enough.
        if tensor.HasField("raw_data") or len(items) != math.prod(tensor.dims):
            numpy_helper.to_array(tensor)
    except (ValueError, TypeError, LookupError, OverflowError) as error:
        raise ModelError(
            f"{what} is damaged: the data of the tensor {tensor.name!r} does not fit its shape "
            f"and type ({printable(str(error))[:200]}). Export or download it again"
        ) from None


class _Size(NamedTuple):
    """What some nodes come to once every function is inlined."""

    nodes: int = 0
    bytes: int = 0
    references: int = 0
    """How often they use an attribute of their function, which may be a graph or a tensor."""


def check_expansion(model: onnx.ModelProto) -> None:
    """Refuse functions that expand past the budget, before anything inlines them."""
    functions = {(f.domain, f.name, f.overload): f for f in model.functions}

    @cache
    def of_function(key: tuple[str, str, str]) -> _Size:
        return of_call(of_nodes(functions[key].node), functions[key].attribute_proto, True)

    def of_call(body: _Size, given: Iterable[onnx.AttributeProto], are_defaults: bool) -> _Size:
        passed = _Size(*(body.references * n for n in _total(map(of_attribute, given))))
        return _total([body if are_defaults else body._replace(references=0), passed])

    def of_attribute(attribute: onnx.AttributeProto) -> _Size:
        if attribute.ref_attr_name:
            return _Size(references=1)
        if attribute.HasField("g") or attribute.graphs:
            graphs = (attribute.g, *attribute.graphs)
            weights = sum(tensor.ByteSize() for graph in graphs for tensor in graph.initializer)
            return _total([_Size(bytes=weights), *(of_nodes(graph.node) for graph in graphs)])
        return _Size(bytes=attribute.ByteSize())

    def of_nodes(nodes: Iterable[onnx.NodeProto]) -> _Size:
        sizes = []
        for node in nodes:
            sizes.append(_Size(nodes=1))
            if (key := (node.domain, node.op_type, node.overload)) in functions:
                sizes.append(of_call(of_function(key), node.attribute, False))
            else:
                sizes += map(of_attribute, node.attribute)
        return _total(sizes)

    if not functions:
        return
    try:
        size = of_nodes(model.graph.node)
    except RecursionError:
        raise LimitError("the model's functions call themselves, or are nested too deep") from None
    limits.IMPORT_NODES.check(size.nodes, "the model expands to")
    written = len(model.graph.node) + sum(len(function.node) for function in model.functions)
    stored = sum(part.ByteSize() for part in (*model.graph.node, *model.functions))
    work = (size.nodes - written) * STEP_WORK
    Budget(stored).spend("inlining the model's functions", size.bytes, work)


def _total(sizes: Iterable[_Size]) -> _Size:
    return _Size(*map(sum, zip(*sizes)))
