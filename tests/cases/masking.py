import numpy as np

from tests.support.recipes import (
    f32,
    floats,
    i32,
    i64,
    integers,
    single,
)


def mask(text):
    return np.array([letter == "1" for letter in text])


def cases():
    yield single("BooleanMask", floats(4, 2), mask("0110"), outputs=2)
    yield single("BooleanMask", integers(3), mask("000"), outputs=2)
    yield single("BooleanUnmask", mask("1010"), f32([1, 2]), mask("1101"), f32([3, 4]))
    yield single("BooleanUnmask", mask("00"), i64([]), mask("11"), i64([3, 4]))
    yield single("RemoveDataBlocks", floats(5, 2), i64([3, 0, 3]))
    yield single("RemoveDataBlocks", integers(2), i32([1, 0]))
    yield single("RemoveDataBlocks", floats(2, 2), f32([]))
    yield single("StumpFuncIndex", f32([[np.nan, 0.5], [1, -1]]), outputs=2, threshold=0.5)
    yield single("HasElements", floats(0, 2), integers(1))
    for op_type in ("HasElements", "IsEmpty"):
        yield single(op_type, floats(2, 0))
        yield single(op_type, floats())
