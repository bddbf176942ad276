from tests.support.recipes import Weight, f32, floats, single


def cases():
    for op_type in ("ResizeNearest", "UpsampleBilinear"):
        yield single(op_type, floats(1, 2, 3, 2), height_scale=2.0, width_scale=3.0)
        yield single(op_type, floats(2, 1, 5, 3), height_scale=0.7, width_scale=1.3)
        yield single(op_type, floats(1, 1, 3, 3), height_scale=0.4, width_scale=2.5)
        yield single(op_type, floats(1, 2, 3, 4), f32([1.5, 0.5]))
        yield single(op_type, floats(1, 2, 2, 2), Weight(f32([2, 2])))
    yield single("ResizeNearest", floats(1, 3, 2, 2), height_scale=2.0, order="NHWC")
    yield single("ResizeNearest", floats(1, 3, 2, 2), width_scale=1.5, order="NHWC")
    for mode in ("constant", "reflect", "edge"):
        yield single("PadImage", floats(1, 2, 3, 4), mode=mode, pads=[1, 2, 0, 1], value=1.5)
        yield single("PadImage", floats(1, 3, 3, 2), mode=mode, pad=1, order="NHWC")
        yield single("PadImage", floats(1, 1, 4, 4), mode=mode, pads=[-1, 1, 2, -2])
    yield single("ChannelShuffle", floats(2, 6, 2, 2), group=2, kernel=1)
    yield single("ChannelShuffle", floats(1, 2, 2, 6), group=3, order="NHWC")
