from tests.support.recipes import Weight, floats, single


def fc(x, w, width, op_type="FC", **arguments):
    return single(op_type, floats(*x), Weight(floats(*w)), Weight(floats(width)), **arguments)


def cases():
    yield fc((3, 4), (5, 4), 5, order="NCHW", use_cudnn=1)
    yield fc((2, 3, 2, 2), (5, 12), 5)
    yield fc((2, 3, 4), (5, 4), 5, axis=2)
    yield fc((2, 3, 2, 2), (5, 4), 5, axis=-2)
    yield fc((2, 6), (1, 1, 5, 6), 5, axis_w=3)
    yield fc((4,), (5, 4), 5, axis=0)
    yield fc((0, 4), (5, 4), 5)
    yield fc((3, 4), (4, 5), 5, "FCTransposed")
    yield fc((2, 3, 4), (4, 5), 5, "FCTransposed", axis=2)
    yield single("FC", floats(2, 3, 4), floats(5, 2, 2), floats(5), axis=2)
    yield single("MatMul", floats(2, 3), floats(3, 4))
    yield single("MatMul", floats(3, 2), Weight(floats(4, 3)), trans_a=1, trans_b=1)
    yield single("MatMul", floats(2, 2, 3), floats(3, 2, 2), axis_a=2)
    yield single("MatMul", floats(2, 3, 2), floats(2, 3, 4), axis_b=2)
    yield single("MatMul", floats(2, 3), floats(3, 4), floats(2, 2, 2))
    yield single("BatchMatMul", floats(2, 3, 4), floats(2, 4, 5))
    yield single("BatchMatMul", floats(2, 4, 3), floats(2, 5, 4), trans_a=1, trans_b=1)
    yield single("BatchMatMul", floats(2, 1, 3, 4), floats(3, 4, 2), broadcast=1)
    yield single("BatchMatMul", floats(4), floats(4), broadcast=1)
    yield single("BatchMatMul", floats(4), floats(2, 3, 4), trans_a=1, trans_b=1, broadcast=1)
    yield single("BatchMatMul", floats(2, 4, 4), floats(4), trans_a=1, broadcast=1)
    yield single("BatchMatMul", floats(0, 2, 3), floats(0, 3, 2))
    yield single("ElementwiseLinear", floats(3, 4), floats(4), floats(4))
    yield single("ElementwiseLinear", floats(2, 3, 2), Weight(floats(6)), Weight(floats(6)))
    yield single("ElementwiseLinear", floats(2, 3, 2), floats(2), floats(2), axis=2)
