"""Shape rules for Range and the Fill operators, which make a tensor from their arguments."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from c2conv import limits
from c2conv.errors import InvalidError
from c2conv.netdef import blobs
from c2conv.netdef.blobs import FLOAT32, INDICES, INT64, Array, DType
from c2conv.netdef.net import Op
from c2conv.ops.core import arguments, dims
from c2conv.ops.core.dims import Shape
from c2conv.ops.core.registry import Inputs, shape_rule
from c2conv.ops.core.rows import RowInputs
from c2conv.ops.core.types import (
    Demand,
    TensorType,
    check_dtype,
    check_rank,
    check_same_dtype,
    check_tensor,
)

GIVEN_DTYPES: dict[str, DType] = {
    "GivenTensorFill": FLOAT32,
    "GivenTensorDoubleFill": blobs.FLOAT64,
    "GivenTensorBoolFill": blobs.BOOL,
    "GivenTensorInt16Fill": blobs.INT16,
    "GivenTensorIntFill": blobs.INT32,
    "GivenTensorInt64Fill": INT64,
    "GivenTensorStringFill": blobs.STRING,
    "GivenTensorByteStringToUInt8Fill": blobs.UINT8,
}
RANDOM_DTYPES: dict[str, DType] = {
    "UniformFill": FLOAT32,
    "GaussianFill": FLOAT32,
    "XavierFill": FLOAT32,
    "MSRAFill": FLOAT32,
    "UniformIntFill": blobs.INT32,
    "Float16UniformFill": blobs.FLOAT16,
}


def data_type_argument(op: Op, name: str, default: DType | None = None) -> DType:
    """Read an argument that gives an element type by its number or by its name."""
    if default is not None and not op.has(name):
        return default
    if not op.argument(name).HasField("s"):
        return blobs.dtype_of(op.get_int(name))
    text = op.get_str(name).upper()
    codes = {"FLOAT": 1, "DOUBLE": 13} | {
        blobs.dtype_name(dtype).upper(): code for dtype, code in blobs.DATA_TYPES.items()
    }
    if text not in codes:
        raise InvalidError(f"argument {name!r} is {text!r}, which is not an element type")
    return blobs.dtype_of(codes[text])


def fill_shape(op: Op, source: TensorType | None) -> Shape | None:
    """Return a fill's shape: `shape`, or the input's shape or elements and then `extra_shape`."""
    shape: Shape
    if source is None:
        if op.argument("shape").HasField("i"):
            raise InvalidError("argument 'shape' must be a list")
        if op.get_bool("input_as_shape") or op.get_ints("extra_shape"):
            raise InvalidError("'input_as_shape' and 'extra_shape' need an input")
        shape = op.get_ints("shape")
    elif op.get_ints("shape"):
        raise InvalidError("it takes either an input or the argument 'shape'")
    elif not op.get_bool("input_as_shape"):
        shape = source.shape + op.get_ints("extra_shape")
    else:
        check_tensor(source, INDICES, 1, "the shape")
        if not isinstance(rank := source.shape[0], int):
            return None
        given = (None,) * rank if source.const is None else tuple(source.const.tolist())
        shape = given + op.get_ints("extra_shape")
    if any(isinstance(dim, int) and dim < 0 for dim in shape):
        raise InvalidError(f"the shape {dims.show(shape)} has a negative size")
    return shape


def generated_type(op: Op, dtype: DType, source: TensorType | None) -> TensorType | None:
    """Return the type of a fill whose values are not in the file, and limit its size."""
    shape = fill_shape(op, source)
    if shape is None:
        return None
    if source is None or shape != source.shape:
        known = math.prod(dim for dim in shape if isinstance(dim, int))
        limits.FILL_BYTES.check(known * dtype.itemsize, f"{op.place} asks for")
    return TensorType(dtype, shape)


def given_dtype(op: Op) -> DType:
    arguments.require(op, "values")
    dtype = data_type_argument(op, "dtype", GIVEN_DTYPES[op.type])
    return dtype if op.type == "GivenTensorFill" else GIVEN_DTYPES[op.type]


def given_values(op: Op) -> Array:
    dtype = given_dtype(op)
    if op.type == "GivenTensorByteStringToUInt8Fill":
        strings = op.get_strings("values")
        if len(strings) != 1:
            raise InvalidError(f"argument 'values' must hold one string, not {len(strings)}")
        codes = blobs.aligned_vector(len(strings[0]), blobs.UINT8)  # and on huge pages, if large
        codes[:] = np.frombuffer(strings[0], np.uint8)
        return codes
    if dtype == blobs.STRING:
        return np.array(op.get_strings("values"), dtype)
    values = op.get_float_array("values") if dtype.kind == "f" else op.get_int_array("values")
    return values.astype(dtype, copy=False)


def constant_dtype(op: Op) -> DType:
    if op.type == "Float16ConstantFill":
        return blobs.FLOAT16
    is_integer = op.argument("value").HasField("i")
    return data_type_argument(op, "dtype", INT64 if is_integer else FLOAT32)


def constant_value(op: Op) -> Array:
    dtype = constant_dtype(op)
    if dtype == blobs.STRING:
        return np.array(op.get_bytes("value", b""), dtype)
    value = op.get_float("value", 0.0) if dtype.kind == "f" else op.get_int("value", 0)
    return np.array(value).astype(dtype)


def _fill_demands(op: Op, result: Demand, inputs: Inputs) -> Sequence[Demand]:
    return [Demand(INT64) if op.get_bool("input_as_shape") else Demand()]


@shape_rule(*GIVEN_DTYPES, demands=_fill_demands)
def given_fill(op: Op, source: TensorType | None = None) -> TensorType | None:
    shape = fill_shape(op, source)
    return None if shape is None else TensorType(given_dtype(op), shape)


def _fill_keeps_rows(op: Op, inputs: RowInputs) -> bool:
    return inputs.only_first and not op.get_bool("input_as_shape")


@shape_rule("ConstantFill", demands=_fill_demands, keeps_rows=_fill_keeps_rows)
@shape_rule("Float16ConstantFill", demands=_fill_demands)
def constant_fill(
    op: Op, source: TensorType | None = None, value: TensorType | None = None
) -> TensorType | None:
    if value is not None:
        check_dtype(value, (constant_dtype(op),), "the value")
        dims.same(value.size, 1, "the value's size and 1")
    return generated_type(op, constant_dtype(op), source)


@shape_rule("RangeFill", demands=_fill_demands)
def range_fill(op: Op, source: TensorType | None = None) -> TensorType | None:
    return generated_type(op, FLOAT32, source)


@shape_rule("DiagonalFill", demands=_fill_demands)
def diagonal_fill(op: Op, source: TensorType | None = None) -> TensorType | None:
    result = generated_type(op, constant_dtype(op), source)
    if result is not None:
        check_dtype(result, tuple(d for d in blobs.DATA_TYPES if d != blobs.STRING), "its result")
        check_rank(result, 2, None, "its result")
        for size in result.shape if result.ndim > 2 else ():
            dims.same(size, result.shape[0], "the sizes of a result with over two axes")
    return result


def diagonal_step(shape: Sequence[int]) -> int:
    """Return the diagonal's stride in the flat tensor. In a tall matrix it wraps around."""
    return sum(math.prod(shape[axis + 1 :]) for axis in range(len(shape)))


@shape_rule(*RANDOM_DTYPES, demands=_fill_demands)
def random_fill(op: Op, source: TensorType | None = None, *bounds: TensorType) -> TensorType | None:
    return generated_type(op, RANDOM_DTYPES[op.type], source)


@shape_rule("UniqueUniformFill", demands=_fill_demands)
def unique_fill(
    op: Op, source: TensorType | None = None, avoided: TensorType | None = None
) -> TensorType | None:
    dtype = data_type_argument(op, "dtype", blobs.INT32)
    if dtype not in INDICES:
        raise InvalidError("argument 'dtype' must be INT32 or INT64")
    if not np.iinfo(dtype).min <= op.get_int("min") < op.get_int("max") <= np.iinfo(dtype).max:
        raise InvalidError(f"argument 'min' must be below 'max', and both must fit {dtype}")
    if avoided is not None:
        check_dtype(avoided, (dtype,), "the values to avoid")
    return generated_type(op, dtype, source)


def range_length(start: Array, stop: Array, step: Array) -> int:
    if step == 0:
        raise InvalidError("the step must not be 0")
    if step.dtype.kind == "f":
        return max(math.ceil((stop - start) / step), 0)
    # Caffe2's rounding, which drops the last partial step of a range that counts down.
    distance, stride = int(stop) - int(start), int(step)
    whole = abs(distance) // abs(stride) * (1 if (distance < 0) == (stride < 0) else -1)
    return max(whole + (whole * stride < distance), 0)


def range_bounds(given: Sequence[Array]) -> tuple[Array, Array, Array]:
    """Return start, stop and step, given (stop), (start, stop) or all three."""
    scalars = [bound.reshape(()) for bound in given]
    zero, one = np.zeros_like(scalars[0]), np.ones_like(scalars[0])
    start, stop, step = [zero, *scalars, one] if len(scalars) == 1 else [*scalars, one][:3]
    return start, stop, step


@shape_rule("Range")
def range_(
    op: Op, first: TensorType, second: TensorType | None = None, third: TensorType | None = None
) -> TensorType:
    given = [bound for bound in (first, second, third) if bound is not None]
    check_dtype(first, (FLOAT32, blobs.FLOAT64, *INDICES))
    check_same_dtype(*given)
    for bound in given:
        dims.same(bound.size, 1, "a bound's size and 1")
    constants = [bound.const for bound in given if bound.const is not None]
    length = range_length(*range_bounds(constants)) if len(constants) == len(given) else None
    return TensorType(first.dtype, (length,))
