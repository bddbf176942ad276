"""Vector instructions for numba's loops. LLVM maps them to the widest that the CPU has.

None of them checks bounds: each takes a matrix, and a row and a column that the caller checked.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

_I32 = ir.IntType(32)
_F32 = ir.FloatType()
_CONTRACT = ("contract",)


def _intrinsic(definition: Callable[..., Any]) -> Any:
    return intrinsic(prefer_literal=True)(definition)


def _address(context: Any, builder: Any, kind: Any, matrix: Any, row: Any, column: Any) -> Any:
    array = context.make_array(kind)(context, builder, matrix)
    return cgutils.get_item_pointer(context, builder, kind, array, [row, column])


def _load(builder: Any, address: Any, element: Any, count: int) -> Any:
    return builder.load(
        builder.bitcast(address, ir.VectorType(element, count).as_pointer()), align=1
    )


def _pick(builder: Any, vector: Any, lanes: list[int]) -> Any:
    return builder.shuffle_vector(vector, vector, ir.VectorType(_I32, len(lanes))(lanes))


def _splat(builder: Any, value: Any, count: int) -> Any:
    return _pick(
        builder, builder.insert_element(ir.VectorType(_F32, 1)(None), value, _I32(0)), [0] * count
    )


def _halves(builder: Any, address: Any, count: int) -> Any:
    """By arithmetic on the bits, since not every CPU converts float16."""
    integers, floats = ir.VectorType(_I32, count), ir.VectorType(_F32, count)

    def each(number: int) -> Any:
        return integers([number] * count)

    bits = builder.zext(_load(builder, address, ir.IntType(16), count), integers)
    size = builder.and_(bits, each(0x7FFF))
    is_finite = builder.icmp_signed("<", size, each(0x7C00))
    rebias = builder.select(is_finite, each(112 << 23), each(224 << 23))
    normal = builder.add(builder.shl(size, each(13)), rebias)
    tiny = builder.fmul(builder.sitofp(size, floats), floats([2.0**-24] * count))
    is_tiny = builder.icmp_signed("<", size, each(0x400))
    magnitude = builder.select(is_tiny, builder.bitcast(tiny, integers), normal)
    sign = builder.shl(builder.and_(bits, each(0x8000)), each(16))
    return builder.bitcast(builder.or_(magnitude, sign), floats)


def _values(builder: Any, address: Any, bits: int, count: int) -> Any:
    """`count` items as float32. Items of 32 and 16 bits are floats, and smaller ones are codes."""
    if bits == 32:
        return _load(builder, address, _F32, count)
    if bits == 16:
        return _halves(builder, address, count)
    integers, per_byte = ir.VectorType(_I32, count), 8 // bits
    packed = _load(builder, address, ir.IntType(8), count // per_byte)
    spread = builder.zext(_pick(builder, packed, [i // per_byte for i in range(count)]), integers)
    shifted = builder.lshr(spread, integers([i % per_byte * bits for i in range(count)]))
    codes = builder.and_(shifted, integers([(1 << bits) - 1] * count))
    return builder.sitofp(codes, ir.VectorType(_F32, count))


@_intrinsic
def read_float(typing: Any, matrix: Any, row: Any, column: Any, bits: Any) -> Any:
    """The float of 32 or 16 bits that starts at a byte of a matrix of bytes."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        address = _address(context, builder, matrix, *arguments[:3])
        return builder.extract_element(_values(builder, address, bits.literal_value, 1), _I32(0))

    return types.float32(matrix, types.intp, types.intp, bits), generate


@_intrinsic
def prefetch(typing: Any, matrix: Any, row: Any, column: Any) -> Any:
    """Start to fetch a cache line. This is only a hint, so any address is safe."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        address = builder.bitcast(_address(context, builder, matrix, *arguments), cgutils.voidptr_t)
        kind = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t, _I32, _I32, _I32])
        function = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
        builder.call(function, [address, _I32(0), _I32(3), _I32(1)])  # to read, into L1, as data
        return context.get_dummy_value()

    return types.void(matrix, types.intp, types.intp), generate


@_intrinsic
def add_scaled(
    typing: Any,
    sums: Any,
    bag: Any,
    table: Any,
    row: Any,
    column: Any,
    scale: Any,
    bias: Any,
    bits: Any,
    count: Any,
) -> Any:
    """Add scale * item + bias to `count` sums from `column`. The table is a matrix of bytes."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        sum_matrix, bag, byte_matrix, row, column, scale, bias = arguments[:7]
        lanes, size = count.literal_value, bits.literal_value
        byte = builder.lshr(builder.mul(column, column.type(size)), column.type(3))
        items = _values(
            builder, _address(context, builder, table, byte_matrix, row, byte), size, lanes
        )
        term = builder.fmul(items, _splat(builder, scale, lanes), flags=_CONTRACT)
        if size <= 8:
            term = builder.fadd(term, _splat(builder, bias, lanes), flags=_CONTRACT)
        target = _address(context, builder, sums, sum_matrix, bag, column)
        total = builder.fadd(_load(builder, target, _F32, lanes), term, flags=_CONTRACT)
        builder.store(total, builder.bitcast(target, total.type.as_pointer()), align=1)
        return context.get_dummy_value()

    index, real = types.intp, types.float32
    return types.void(sums, index, table, index, index, real, real, bits, count), generate
