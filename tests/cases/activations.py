import numpy as np

from tests.support.recipes import (
    Recipe,
    Weight,
    booleans,
    f32,
    floats,
    integers,
    op,
    positive,
    single,
)

PLAIN = """Abs Ceil Clip Cos Elu Erf Exp Floor Gelu HardSigmoid LeakyRelu Mish Negative Reciprocal
Relu ReluN Scale Selu Sigmoid Sign Sin Softplus Softsign Sqr Swish Tanh ThresholdedRelu"""


def cases():
    for op_type in PLAIN.split():
        yield single(op_type, floats(2, 5) * 4)
    for op_type in ("Log", "Rsqrt", "Sqrt"):
        yield single(op_type, positive(2, 3))
    for op_type in ("Relu", "Sigmoid", "Erf"):
        yield single(op_type, floats())
        yield single(op_type, floats(0, 3))
    for op_type in ("Sign", "ThresholdedRelu", "Clip", "Sigmoid"):
        yield single(op_type, f32([-np.inf, -100, 0, 100, np.inf]))
    yield single("Sign", f32([np.nan, -0.0]))
    for op_type in ("Elu", "LeakyRelu", "ThresholdedRelu"):
        yield single(op_type, floats(6), alpha=0.3)
    yield single("Negative", integers(4, dtype="int64"))
    yield single("Sign", integers(4))
    yield single("Not", booleans(2, 3))
    yield single("Clip", floats(8), min=-0.5, max=1.0)
    yield single("ReluN", floats(8), n=0.7)
    yield single("Scale", floats(3), scale=-0.25)
    yield single("Selu", floats(6), alpha=1.3, scale=2.0)
    yield single("HardSigmoid", floats(6), alpha=-0.6, beta=0.1)
    yield single("Gelu", floats(6), fast_gelu=1)
    yield single("Relu", floats(4), outputs=["x0"], engine="CUDNN")
    yield single("PRelu", floats(2, 3, 3, 3), Weight(floats(3)))
    yield single("PRelu", floats(2, 3, 3), floats(3), order="NHWC")
    yield single("PRelu", floats(2, 3, 2, 2), Weight(floats(1)))
    yield Recipe("Dropout", [op("Dropout", "x", ["y", "mask"], is_test=1)], {"x": floats(5)}, ["y"])
    yield single("Dropout", floats(2, 3), outputs=2, is_test=0, ratio=0.0)
    for to in (2, 5, 10, 13, "int32"):
        yield single("Cast", floats(6) * 3, to=to)
    yield single("Cast", integers(5, high=400, dtype="int64"), to=6)
    yield single("Cast", booleans(4), to=1)
    yield single("FloatToHalf", floats(5))
    yield single("FloatToHalf", f32([1e6, -1e6, 1]), clip=1)
    yield single("HalfToFloat", floats(5, dtype="float16"))
    for op_type in ("Acos", "Asin", "Atan", "Cosh", "Sinh", "Tan", "Cube", "MakeTwoClass"):
        yield single(op_type, floats(2, 3, low=-1, high=1))
    yield single("Cube", integers(4, dtype="int64"))
    yield single("Cbrt", f32([-8, 0, 1e-30, 5, np.inf]), atol=0)
    yield single("Log1p", f32([-2, -1, -0.5, -1e-6, 0, 1e-10, 3e-7, 2, 1e20, np.inf]), atol=0)
    yield single("IsNaN", f32([[np.nan, 0, np.inf]]))
    yield single("IsNaN", f32(np.nan))
    yield single("StumpFunc", f32([np.nan, 0.5, 1, -1]), threshold=0.5, high_value=2.0)
    yield single("StumpFunc", floats(2, 2), low_value=-1.0)
    yield single("ScaleBlobs", floats(2), floats(1, 3), outputs=2, scale=1.5)
    yield single("NanCheck", floats(2, 2), f32([np.nan]))
