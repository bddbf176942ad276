"""Kernels for fully connected layers: FC, its packed and tensor-train forms, ElementwiseLinear."""

from __future__ import annotations

import numpy as np

from c2conv.netdef.blobs import FLOAT16, FLOAT32, Array
from c2conv.netdef.net import Op
from c2conv.ops.nn import fc as fc_ops
from c2conv.ops.nn.activations import FLOAT16_MAX
from c2conv.ops.nn.fc import chain, elementwise_axis, fc_shape
from c2conv.runtime.context import Context
from c2conv.runtime.kernels.core.arrays import as_matrix
from c2conv.runtime.kernels.core.float16 import in_float32
from c2conv.runtime.kernels.math.matmul import operand
from c2conv.runtime.registry import kernel


@kernel("FC", "FCTransposed", "FbFCPacked")
@in_float32
def fc(ctx: Context, op: Op, x: Array, w: Array, bias: Array) -> Array:
    y = ctx.output(fc_shape(op, x, w, bias), x.dtype)
    weights = operand(op, "axis_w", w, op.type != "FCTransposed")
    np.matmul(operand(op, "axis", x), weights, out=as_matrix(y, y.ndim - 1))
    y += bias
    return y


@kernel("ElementwiseLinear")
def elementwise_linear(ctx: Context, op: Op, x: Array, w: Array, bias: Array) -> Array:
    features = x.shape[elementwise_axis(op, x, w, bias) :]
    y = np.multiply(x, w.reshape(features), out=ctx.output(x.shape, x.dtype))
    y += bias.reshape(features)
    return y


@kernel("TT", limits="mixes the samples of a batch, as Caffe2 does")
def tensor_train_fc(ctx: Context, op: Op, x: Array, bias: Array, cores: Array) -> Array:
    y = ctx.output(fc_ops.tensor_train_fc(op, x, bias, cores).shape, x.dtype)
    for core in op.decoded(chain):
        matrix = cores[core.start : core.stop].reshape(core.rows, core.columns)
        x = (x.reshape(-1, core.rows) @ matrix).reshape(-1, core.outputs).T
    # Caffe2 transposes the wrong way round here, which mixes the samples of a batch.
    return np.add(x.reshape(y.shape).T.reshape(y.shape), bias, out=y)


@kernel("FbGemmPack", limits="no trans_W=0")
def pack(ctx: Context, op: Op, w: Array) -> Array:
    y = ctx.output(fc_ops.pack(op, w).shape, FLOAT32)
    y[...] = w.reshape(y.shape).clip(-FLOAT16_MAX, FLOAT16_MAX).astype(FLOAT16)
    return y
