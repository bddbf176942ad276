"""Infer a net's types from Caffe2's kind of hints, which give shapes and no element types."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from contextlib import suppress

from c2conv.errors import OperatorError
from c2conv.netdef.blobs import FLOAT32
from c2conv.netdef.dataflow import Graph, to_ssa
from c2conv.netdef.net import Op
from c2conv.ops.core import dims
from c2conv.ops.core.inference import closed, infer_op
from c2conv.ops.core.registry import SHAPE_RULES
from c2conv.ops.core.roles import find_demands
from c2conv.ops.core.types import TensorType
from c2conv.runtime.registry import KERNELS

# For each output, the position of the input whose type it has.
_LIKE_INPUTS = {
    "IndexHash": (0,),  # Caffe2 infers this even if the arguments that a run needs are missing
    "MomentumSGD": (0, 1),
    "MomentumSGDUpdate": (0, 1, 3),
    "SparseMomentumSGDUpdate": (0, 1, 3),
}


def infer_values(
    graph: Graph, known: Mapping[str, TensorType], shapes: Mapping[str, Sequence[int]]
) -> dict[str, TensorType]:
    """Infer each value's type. A hinted input is float32, unless it holds labels or indices."""
    demands = find_demands(graph, known)
    sources = {name: known[name] for name in graph.sources if name in known}
    for name in demands.keys() & shapes.keys():
        dtype = demands[name].dtype
        sources[name] = TensorType(
            FLOAT32 if dtype is None else dtype, tuple(map(int, shapes[name]))
        )
    types = sources
    for node in graph.nodes:
        inputs = [types.get(name) for name in node.inputs]
        with suppress(OperatorError):  # the hints may be wrong, so the other blobs are inferred
            has_rule = SHAPE_RULES.get(node.op) and node.op.type not in _LIKE_INPUTS
            results = (infer_op if has_rule else _without_rule)(node.op, inputs)
            if node.op.type == "GatherRanges" and results[0] and inputs[0]:
                results[0] = inputs[0].like()  # Caffe2 infers that the ranges cover the data once
            types.update((name, tensor) for name, tensor in zip(node.outputs, results) if tensor)
    return types


def _without_rule(op: Op, inputs: Sequence[TensorType | None]) -> list[TensorType | None]:
    """Infer the outputs of a training operator, which has no shape rule as it never exports."""
    if op.type == "LearningRate":  # Caffe2 infers the count's shape, although it writes a scalar
        return [count and count.like(dtype=FLOAT32) for count in inputs[:1]]
    if op.type == "DivGradient":  # it reads dC, A, B and C, or in old nets B, C and dC
        return list(inputs[1:3] if len(inputs) == 4 else inputs[1::-1])
    if op.type == "LastNWindowCollector":  # Caffe2 infers the shape of the window once it is full
        count = op.get_int("num_to_collect")
        return [rows and TensorType(rows.dtype, (count, *rows.shape[1:])) for rows in inputs[2:3]]
    if positions := _LIKE_INPUTS.get(op.type):
        return [inputs[index] for index in positions if index < len(inputs)]
    if (kernel := KERNELS.get(op)) and (kernel.mutates or op.type in ("AtomicIter", "Iter")):
        return [dict(zip(op.inputs, inputs)).get(name) for name in op.outputs]
    return []


def infer_blobs(
    ops: Sequence[Op], known: Mapping[str, TensorType], shapes: Mapping[str, Sequence[int]]
) -> dict[str, TensorType]:
    """Return each blob's last type with a fully known shape, along with the given ones."""
    given = {name: TensorType(FLOAT32, tuple(shape)) for name, shape in shapes.items()} | dict(
        known
    )
    graph = to_ssa(closed(ops, given), ())
    values = infer_values(graph, known, shapes)
    return given | {
        blob: values[value]
        for node in graph.nodes
        for blob, value in zip(node.op.outputs, node.outputs)
        if value in values and dims.is_static(values[value].shape)
    }
