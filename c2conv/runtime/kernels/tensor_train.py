"""The kernel for a layer whose matrix is a chain of small cores."""

from __future__ import annotations

import numpy as np

from c2conv.netdef.blobs import Array
from c2conv.netdef.net import Op
from c2conv.ops import tensor_train
from c2conv.runtime.context import Context
from c2conv.runtime.registry import kernel


@kernel("TT", limits="mixes the samples of a batch, as Caffe2 does")
def layer(ctx: Context, op: Op, x: Array, bias: Array, cores: Array) -> Array:
    y = ctx.output(tensor_train.layer(op, x, bias, cores).shape, x.dtype)
    for core in op.decoded(tensor_train.chain):
        matrix = cores[core.start : core.stop].reshape(core.rows, core.columns)
        x = (x.reshape(-1, core.rows) @ matrix).reshape(-1, core.outputs).T
    # Caffe2 transposes the wrong way round here, which mixes the samples of a batch.
    return np.add(x.reshape(y.shape).T.reshape(y.shape), bias, out=y)
