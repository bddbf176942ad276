"""Run a layer on float16 tensors as a GPU does: with float32 arithmetic, and one rounding."""

from __future__ import annotations

from collections.abc import Callable
from functools import wraps
from typing import Any, TypeVar, cast

from c2conv.netdef.blobs import FLOAT16, FLOAT32, Array
from c2conv.netdef.net import Op
from c2conv.netdef.registry import as_results
from c2conv.runtime.context import Context

F = TypeVar("F", bound=Callable[..., Any])


def widened(x: Array) -> Array:
    return x.astype(FLOAT32) if x.dtype == FLOAT16 else x


def in_float32(function: F) -> F:
    """Wrap the kernel of a layer, whose first two inputs are its data and its weights.

    The first result gets the data's type and the others the weights', since SpatialBN keeps float32
    parameters and statistics in a float16 net. NumPy would also multiply float16 without BLAS.
    """

    @wraps(function)
    def wrapper(ctx: Context, op: Op, x: Array, w: Array, *others: Array) -> Any:
        if x.dtype != FLOAT16:
            return function(ctx, op, x, w, *others)
        inputs = (None if each is None else widened(each) for each in (x, w, *others))
        first, *rest = as_results(function(ctx, op, *inputs))
        first = first.astype(FLOAT16)
        return [first, *(result.astype(w.dtype) for result in rest)] if rest else first

    return cast(F, wrapper)
