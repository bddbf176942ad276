from tests.support.recipes import Weight, f32, floats, i64, integers, positive, single


def cases():
    yield single("RowMul", floats(3, 2, 3), floats(3))
    yield single("RowMul", floats(2), floats(2, 1))
    yield single("SquareRootDivide", floats(3, 3), f32([0, 4, 0.5]))
    yield single("SquareRootDivide", floats(2, 1, 2), i64([3, 0]))
    yield single("RMSNorm", floats(2, 3, 2), Weight(floats(3, 2)), Weight(floats(3, 2)), outputs=2)
    yield single("RMSNorm", floats(2, 3, 2), floats(2), floats(2), outputs=2, axis=-1, eps=0.1)
    yield single("NormalizePlanarYUV", floats(2, 3, 3, 3), Weight(floats(1, 3)), positive(1, 3))
    codes = integers(8, low=0, high=256, dtype="uint8")
    yield single("ByteWeightDequant", codes, shape=[2, 3])
    yield single("ByteWeightDequant", codes, shape=[8], min=-0.5, max=2.0)
