import numpy as np

from tests.support.recipes import Weight, f32, floats, i32, i64, single


def cases():
    yield single("GivenTensorFill", shape=[2, 2], values=[1.5, -2.0, 0.0, 4.0])
    yield single("GivenTensorFill", shape=[2], values=[3, -4], dtype=10)
    yield single("GivenTensorFill", floats(1, 2), values=[1.0, 2.0])
    yield single("GivenTensorDoubleFill", shape=[2], values=[0.1, 2.0])
    yield single("GivenTensorBoolFill", shape=[3], values=[1, 0, 1])
    yield single("GivenTensorInt16Fill", shape=[2], values=[-30000, 7])
    yield single("GivenTensorIntFill", shape=[1, 2], values=[-1, 2**31 - 1])
    yield single("GivenTensorInt64Fill", shape=[2], values=[-(2**40), 2**62])
    yield single("GivenTensorStringFill", shape=[2], values=[b"", b"text"])
    yield single("GivenTensorByteStringToUInt8Fill", shape=[2, 2], values=[b"\x00\xff\x80a"])
    yield single("ConstantFill", shape=[2, 3], value=0.25)
    yield single("ConstantFill", shape=[40, 50], value=3)
    yield single("ConstantFill", shape=[2], value=True, dtype=5)
    yield single("ConstantFill", floats(2, 3), value=b"ab", dtype=4)
    yield single("ConstantFill", floats(2, 3), extra_shape=[2], value=7, dtype=2)
    yield single("ConstantFill", floats(2), f32([4.5]))
    yield single("ConstantFill", i64([2, 0]), input_as_shape=1, extra_shape=[3], refused=["open"])
    yield single("ConstantFill", Weight(i64([2, 1])), input_as_shape=1, value=-1.0)
    yield single("Range", i32(4))
    yield single("Range", i64(2), i64(-3))
    yield single("Range", i32([5]), i32([0]), i32([-2]))
    yield single("Range", f32(0), f32(1), f32(0.3))
    yield single("Range", np.array(1.0), np.array(3.5))
