from tests.support.recipes import f32, floats, single


def cases():
    for op_type in ("CosineSimilarity", "L1Distance", "SquaredL2Distance"):
        for shape in ((3, 2, 4), (3,), (), (0, 3)):
            yield single(op_type, floats(*shape), floats(*shape))
    yield single(
        "CosineSimilarity", f32([[0, 0], [1e-7, 0], [1e-7, 0]]), f32([[1, 1], [1, 0], [1e-7, 0]])
    )
