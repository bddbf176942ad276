"""Shape rules for MaxPool, AveragePool and LpPool."""

from __future__ import annotations

import math
from collections.abc import Sequence

from c2conv.errors import InvalidError, UnsupportedError
from c2conv.netdef.blobs import FLOATS, INT32
from c2conv.netdef.net import Op
from c2conv.ops.core import arguments, rows, windows
from c2conv.ops.core.dims import Shape
from c2conv.ops.core.layout import is_nhwc, join_image, same_channels_demand, split_image
from c2conv.ops.core.registry import Inputs, shape_rule
from c2conv.ops.core.types import Demand, Tensor, TensorType, check_dtype, check_rank, check_tensor
from c2conv.ops.core.windows import Window

MAX_POOLS = ("MaxPool", "MaxPool1D", "MaxPool2D", "MaxPool3D")
AVERAGE_POOLS = ("AveragePool", "AveragePool1D", "AveragePool2D", "AveragePool3D")


def pool_window(op: Op, rank: int) -> Window | None:
    """Decode the window over `rank` spatial axes. A global pool has none."""
    if op.get_bool("global_pooling"):
        arguments.refuse_miopen_blending(op)
        for name in op.unread:
            if name.startswith(("kernel", "stride", "dilation", "pad", "legacy_pad")):
                op.argument(name)  # a global pool has no use for them, but builders set them
        return None
    window = windows.window_of(op, rank)
    if max(window.dilations) > 1:
        raise InvalidError("a pool takes no dilation")
    if any(max(pads) >= size for size, *pads in zip(window.kernel, window.heads, window.tails)):
        raise InvalidError("its pads must be smaller than its kernel")
    return window


def pool_shape(op: Op, x: Tensor) -> Shape:
    check_rank(x, 3, 5)
    nhwc = is_nhwc(op)
    batch, channels, spatial = split_image(x.shape, nhwc)
    window = pool_window(op, len(spatial))
    if window is None:
        return join_image(batch, channels, (1,) * len(spatial), nhwc)
    for axis, size in enumerate(spatial):
        if isinstance(size, int) and window.extent(axis, size)[2] >= window.kernel[axis]:
            raise UnsupportedError("its last window is empty, and Caffe2 gives no value for that")
    return join_image(batch, channels, window.output(spatial), nhwc)


def pool_demands(op: Op, result: Demand, inputs: Inputs) -> Sequence[Demand]:
    rank = windows.stated_rank(op)
    if op.get_bool("global_pooling") and op.type[-1] != "D" and len(result.shape or ()) > 2:
        rank = len(result.shape or ()) - 2  # a global pool has no kernel to state a rank
    return [same_channels_demand(op, result, rank)]


@shape_rule(
    *MAX_POOLS,
    *AVERAGE_POOLS,
    demands=pool_demands,
    data={0},
    ignores=["count_include_pad"],
    keeps_rows=rows.per_image,
)
def pool(op: Op, x: TensorType) -> TensorType:
    check_dtype(x, FLOATS)
    return x.like(pool_shape(op, x))


@shape_rule("MaxPoolWithIndex", demands=pool_demands, data={0}, keeps_rows=rows.per_image)
def pool_with_index(op: Op, x: TensorType) -> list[TensorType]:
    check_tensor(x, FLOATS, 4)
    if is_nhwc(op):
        raise InvalidError("it takes only the order NCHW")
    return [TensorType(dtype, pool_shape(op, x)) for dtype in (x.dtype, INT32)]


def exponent(op: Op) -> float:
    if not 0 < (p := op.get_float("p", 2.0)) < math.inf:
        raise InvalidError(f"argument 'p' must be positive and finite, not {p}")
    return p


@shape_rule("LpPool", demands=pool_demands, data={0}, keeps_rows=rows.per_image)
def lp_pool(op: Op, x: Tensor) -> TensorType:
    check_tensor(x, FLOATS, 4)
    exponent(op)
    return TensorType(x.dtype, pool_shape(op, x))
