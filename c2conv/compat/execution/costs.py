"""Estimate an operator's arithmetic and memory traffic, by Caffe2's conventions."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from c2conv.errors import InvalidError, UnsupportedError
from c2conv.netdef.blobs import FLOAT32, INT32, Array
from c2conv.netdef.net import Op
from c2conv.ops.core.inference import Folder, infer_op
from c2conv.ops.core.types import TensorType


class Cost(NamedTuple):
    flops: int
    bytes_written: int
    bytes_read: int


# The operations for each element of the first input. Caffe2 counts none for a Relu.
_POINTWISE = {"Add": 1, "Div": 1, "Gelu": 2, "HardSigmoid": 4, "LeakyRelu": 2, "Mul": 1}
_POINTWISE |= {"Relu": 0, "ReluN": 2, "SpatialBN": 4, "Split": 0, "Sub": 1, "ThresholdedRelu": 2}


def _output_size(op: Op, shapes: Sequence[Sequence[int]]) -> int:
    inputs = [TensorType(FLOAT32, tuple(shape)) for shape in shapes]
    output = infer_op(op, inputs, Folder(None, {}))[0]
    assert output is not None
    return math.prod(int(size or 0) for size in output.shape)


def operator_cost(op: Op, inputs: Sequence[Array]) -> Cost:
    if not inputs or len(inputs) != len(op.inputs):
        raise InvalidError(f"its cost needs {len(op.inputs)} inputs, not {len(inputs)}", op.place)
    x, read = inputs[0], sum(each.nbytes for each in inputs)
    shapes = [list(each.shape) for each in inputs]
    match op.type:
        case name if name in _POINTWISE:
            return Cost(_POINTWISE[name] * x.size, x.nbytes, read)
        case "Sum":
            return Cost((len(inputs) - 1) * x.size, x.nbytes, read)
        case "Concat":
            return Cost(0, read + len(inputs) * INT32.itemsize, read)
        case "Conv" | "Conv1D" | "Conv2D" | "Conv3D":
            # The cost follows from the weights, so Caffe2 does not check the input's channels.
            channels = -1 if op.get_str("order", "NCHW") == "NHWC" else 1
            shapes[0][channels] = shapes[1][channels] * op.get_int("group", 1)
            size, depth = _output_size(op, shapes), math.prod(shapes[1][1:])
            return Cost(2 * size * depth, size * FLOAT32.itemsize, read)
        case "FC" | "FCTransposed":
            size, depth = _output_size(op, shapes), math.prod(shapes[0][op.get_int("axis", 1) :])
            return Cost(size * (2 * depth + 1), size * x.itemsize, read)
        case "BatchMatMul":
            size = _output_size(op, shapes)
            depth = np.atleast_2d(x).shape[-2 if op.get_bool("trans_a") else -1]
            return Cost(2 * size * depth, size * x.itemsize, read)
    raise UnsupportedError("c2conv has no estimate of its cost", op.place)
