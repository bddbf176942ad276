"""Kernels for Cast, FloatToHalf and HalfToFloat."""

from __future__ import annotations

import numpy as np

from c2conv.netdef.blobs import FLOAT16, FLOAT32, STRING, Array
from c2conv.netdef.net import Op
from c2conv.ops.nn import activations
from c2conv.ops.tensor.fill import data_type_argument
from c2conv.runtime.context import Context
from c2conv.runtime.registry import kernel


@kernel("Cast", aliases=True)
def cast(ctx: Context, op: Op, x: Array) -> Array:
    dtype = data_type_argument(op, "to", FLOAT32)
    if dtype == STRING:
        form = b"%f" if x.dtype.kind == "f" else b"%d"  # as C++'s to_string writes numbers
        return np.array([form % item for item in x.ravel().tolist()], STRING).reshape(x.shape)
    return x.astype(dtype, copy=False)


@kernel("FloatToHalf")
def float_to_half(ctx: Context, op: Op, x: Array) -> Array:
    if op.get_bool("clip"):
        x = np.clip(x, -activations.FLOAT16_MAX, activations.FLOAT16_MAX)
    return x.astype(FLOAT16)


@kernel("HalfToFloat")
def half_to_float(ctx: Context, op: Op, x: Array) -> Array:
    return x.astype(FLOAT32)
