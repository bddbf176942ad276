from tests.support.recipes import floats, single


def cases():
    yield single("SpaceToBatch", floats(2, 3, 2, 4))
    yield single("SpaceToBatch", floats(2, 2, 4, 1), block_size=3, pad=1)
    yield single("SpaceToBatch", floats(1, 2, 3, 2), pad_t=1)
    yield single("BatchToSpace", floats(8, 3, 1, 2))
    yield single("BatchToSpace", floats(18, 2, 2, 1), block_size=3, pad=1)
    yield single("BatchToSpace", floats(4, 2, 2, 1), pad_t=1)
    for time in (1.0, 2.0):
        yield single(
            "ResizeNearest3D",
            floats(1, 2, 2, 1, 3),
            temporal_scale=time,
            height_scale=2.0,
            width_scale=2.0,
        )
