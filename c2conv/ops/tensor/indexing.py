"""Shape rules for Slice, Gather, Scatter, BooleanMask and their relatives."""

from __future__ import annotations

from collections.abc import Sequence

from c2conv.errors import InvalidError
from c2conv.netdef.blobs import BOOL, FLOAT32, FLOATS, INDICES, INT64
from c2conv.netdef.net import Op
from c2conv.ops.core import arguments, dims
from c2conv.ops.core.dims import Dim, Shape
from c2conv.ops.core.registry import Inputs, fixed_demands, shape_rule
from c2conv.ops.core.rows import RowInputs
from c2conv.ops.core.types import (
    Demand,
    Tensor,
    TensorType,
    check_dtype,
    check_rank,
    check_same_dtype,
    check_tensor,
)


def slice_range(size: int, start: int, end: int) -> range:
    """Resolve Slice's bounds. A negative one counts from one past the end: -1 is the end itself."""
    first, last = (min(n + size + 1 if n < 0 else n, size) for n in (start, end))
    if size and not 0 <= first <= last:
        raise InvalidError(f"the bounds {start} and {end} do not fit a size of {size}")
    return range(first, last) if size else range(0)


def check_bounds(rank: int, starts: Sequence[int], ends: Sequence[int]) -> None:
    if not len(starts) == len(ends) <= rank:
        raise InvalidError(f"it has {len(starts)} starts and {len(ends)} ends for rank {rank}")


def stated_bounds(op: Op) -> tuple[tuple[int, ...], tuple[int, ...]]:
    """Return the starts and the ends of a Slice that does not get them as inputs."""
    arguments.require(op, "starts", "ends")
    return op.get_ints("starts"), op.get_ints("ends")


def _sliced(size: Dim, start: int, end: int) -> Dim:
    if isinstance(size, int):
        return len(slice_range(size, start, end))
    return size if (start, end) == (0, -1) else None


def _slice_demands(op: Op, result: Demand, inputs: Inputs) -> Sequence[Demand]:
    bounds = list(zip(op.get_ints("starts"), op.get_ints("ends")))
    shape: Shape | None = (None,) * len(bounds) or None
    if result.shape is not None and bounds:
        bounds += [(0, -1)] * (len(result.shape) - len(bounds))
        shape = tuple(size if pair == (0, -1) else None for size, pair in zip(result.shape, bounds))
    return [Demand(result.dtype, shape), Demand(INT64, (None,)), Demand(INT64, (None,))]


def _slice_keeps_rows(op: Op, inputs: RowInputs) -> bool:
    stated = op.get_ints("starts"), op.get_ints("ends")
    starts, ends = [tensor.const for tensor in inputs.types[1:]] or stated
    if starts is None or ends is None or not inputs.only_first:
        return False
    return (*starts[:1], *ends[:1]) == (0, -1)


@shape_rule(
    "Slice", demands=_slice_demands, ignores=["starts", "ends"], keeps_rows=_slice_keeps_rows
)
def slice_(
    op: Op, x: TensorType, starts: TensorType | None = None, ends: TensorType | None = None
) -> TensorType:
    if starts is None:
        first, last = stated_bounds(op)
    else:
        if ends is None:
            raise InvalidError("it takes starts and ends together")
        for bounds in (starts, ends):
            check_tensor(bounds, INDICES, 1, "the bounds")
        if starts.const is None or ends.const is None:
            return x.like((None,) * x.ndim)
        first, last = tuple(starts.const.tolist()), tuple(ends.const.tolist())
    check_bounds(x.ndim, first, last)
    return x.like((*map(_sliced, x.shape, first, last), *x.shape[len(first) :]))


def gather_axis(op: Op, rank: int) -> int:
    return dims.axis_index(1 if op.type == "BatchGather" else op.get_int("axis", 0), rank)


def wraps_indices(op: Op) -> bool:
    """Whether a negative index counts from the end."""
    return op.type == "Gather" and op.get_bool("wrap_indices", op.get_int("axis", 0) == 0)


def matched_axes(op: Op, rank: int) -> int:
    """Return how many outer axes the data and the indices share, which takes `match_outer`."""
    return gather_axis(op, rank) if op.get_bool("match_outer") else 0


def gather_shape(op: Op, x: Tensor, indices: Tensor) -> Shape:
    check_dtype(indices, INDICES, "the indices")
    axis, matched = gather_axis(op, len(x.shape)), matched_axes(op, len(x.shape))
    if x.shape[axis] == 0:  # Caffe2 then ignores the indices, and gives the empty input back
        return x.shape
    dims.same_shape(x.shape[:matched], indices.shape[:matched], "the outer sizes of its inputs")
    return dims.replaced(x.shape, axis, *indices.shape[matched:])


def _gather_demands(op: Op, result: Demand, inputs: Inputs) -> Sequence[Demand]:
    x, indices = inputs[0], inputs[1]
    shape: Shape | None = None
    if x is not None:
        rank = len(result.shape) - x.ndim + 1 if result.shape else 1
        axis = gather_axis(op, x.ndim)
        shape = result.shape[axis : axis + rank] if result.shape and rank > 0 else (None,)
    data = None
    if indices is not None and result.shape and not op.get_bool("match_outer"):
        axis = gather_axis(op, len(result.shape) - indices.ndim + 1)
        data = (*result.shape[:axis], None, *result.shape[axis + indices.ndim :])
    return [Demand(result.dtype, data), Demand(INT64, shape)]


def _gather_keeps_rows(op: Op, inputs: RowInputs) -> bool:
    """Either rows of indices select from a constant table, or constant indices from each row."""
    if op.get_bool("match_outer") or all(inputs.has_rows):
        return False
    return (gather_axis(op, inputs.x.ndim) == 0) == inputs.has_rows[1]


@shape_rule(
    "Gather",
    "BatchGather",
    demands=_gather_demands,
    ignores=["dense_gradient", "wrap_indices"],
    keeps_rows=_gather_keeps_rows,
)
def gather(op: Op, x: TensorType, indices: TensorType) -> TensorType:
    return x.like(gather_shape(op, x, indices))


def _mask_demands(op: Op, result: Demand, inputs: Inputs) -> Sequence[Demand]:
    return [Demand(result.dtype), Demand(BOOL, (None,))]


@shape_rule("BooleanMask", demands=_mask_demands)
def boolean_mask(op: Op, x: Tensor, mask: Tensor) -> tuple[TensorType, TensorType]:
    check_rank(x, 1, None)
    check_tensor(mask, (BOOL,), 1, "the mask")
    dims.same(x.shape[0], mask.shape[0], "the number of rows and the mask's length")
    return TensorType(x.dtype, (None, *x.shape[1:])), TensorType(INT64, (None,))


def _unmask_demands(op: Op, result: Demand, inputs: Inputs) -> Sequence[Demand]:
    return [Demand(BOOL, (None,)), Demand(result.dtype, (None,))] * (len(inputs) // 2)


@shape_rule("BooleanUnmask", demands=_unmask_demands)
def boolean_unmask(op: Op, *inputs: Tensor) -> TensorType:
    if not inputs or len(inputs) % 2:
        raise InvalidError("its inputs must be pairs of a mask and values")
    check_same_dtype(*inputs[1::2])
    shape = inputs[0].shape
    for mask, values in zip(inputs[::2], inputs[1::2]):
        check_tensor(mask, (BOOL,), 1, "a mask")
        check_rank(values, 1, 1, "the values")
        shape = dims.same_shape(shape, mask.shape, "the masks' shapes")
    return TensorType(inputs[1].dtype, shape)


@shape_rule("RemoveDataBlocks", demands=fixed_demands(None, Demand(INT64, (None,))))
def remove_data_blocks(op: Op, x: Tensor, indices: Tensor) -> TensorType:
    check_rank(x, 1, None)
    if indices.shape == (0,):  # of any dtype
        return TensorType(x.dtype, x.shape)
    check_tensor(indices, INDICES, 1, "the indices")
    return TensorType(x.dtype, (None, *x.shape[1:]))


@shape_rule("StumpFuncIndex", demands=fixed_demands(Demand(FLOAT32)))
def stump_indices(op: Op, x: Tensor) -> list[TensorType]:
    check_dtype(x, FLOATS)
    return [TensorType(INT64, (None,))] * 2


def _demands(op: Op, result: Demand, inputs: Inputs) -> Sequence[Demand]:
    dtype = next((x.dtype for x in inputs[::2] if x), result.dtype)
    return [Demand(dtype, result.shape), Demand(INT64), Demand(dtype)]


def _updated(x: Tensor, indices: Tensor, updates: Tensor) -> TensorType:
    check_rank(x, 1, None)
    check_same_dtype(x, updates)
    check_dtype(indices, INDICES, "the indices")
    return TensorType(x.dtype, x.shape)


def axis_of(op: Op, x: Tensor) -> int:
    return dims.axis_index(op.get_int("axis", 1), len(x.shape))


def collapse_around(shape: Shape, axis: int) -> Shape:
    """Collapse a shape to three sizes: the axes before `axis`, `axis`, and those after it."""
    return dims.product(shape[:axis]), shape[axis], dims.product(shape[axis + 1 :])


@shape_rule("Scatter", demands=_demands)
def scatter(op: Op, x: Tensor, indices: Tensor, updates: Tensor) -> TensorType:
    axis, rank = axis_of(op, x), len(x.shape)
    check_rank(indices, rank, rank, "the indices")
    check_rank(updates, rank, rank, "the updates")
    wanted = collapse_around(indices.shape, axis)
    room = (*collapse_around(updates.shape, axis), *collapse_around(x.shape, axis)[::2])
    for size, most in zip(wanted + wanted[::2], room):
        if isinstance(size, int) and isinstance(most, int) and size > most:
            raise InvalidError(
                f"the indices {dims.show(indices.shape)} reach beyond the data "
                f"{dims.show(x.shape)} or the updates {dims.show(updates.shape)}"
            )
    return _updated(x, indices, updates)


@shape_rule("ScatterAssign", demands=_demands)
def scatter_assign(op: Op, x: Tensor, indices: Tensor, rows: Tensor) -> TensorType:
    wanted = dims.product((*indices.shape, *x.shape[1:]))
    dims.same(wanted, dims.product(rows.shape), "the sizes of the indexed rows and the new ones")
    return _updated(x, indices, rows)


@shape_rule("CopyRowsToTensor", demands=_demands)
def copy_rows(op: Op, x: Tensor, indices: Tensor, row: Tensor) -> TensorType:
    check_rank(x, 2, 2)
    check_rank(indices, 1, 1, "the indices")
    dims.same_shape(x.shape[1:], row.shape, "the shapes of the old rows and the new one")
    return _updated(x, indices, row)
