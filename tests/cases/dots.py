from tests.support.recipes import Recipe, floats, op, single


def cases():
    for shape in [3], [3, 4], [2, 3, 2], []:
        yield single("DotProduct", floats(*shape), floats(*shape))
    yield single("DotProductWithPadding", floats(3, 2), floats(3, 5), pad_value=0.5)
    yield single("DotProductWithPadding", floats(3, 5), floats(3, 2))
    yield single("DotProductWithPadding", floats(3, 6), floats(3, 2), replicate=1)
    for shape, axis in ([3, 8], 1), ([2, 3, 8], 2):
        weights = {"w": floats(5, 8), "b": floats(5)}
        weights["w"][0, 0] = 1e6
        yield Recipe(
            "FbFCPacked",
            [op("FbFCPacked", ["x", "packed", "b"], ["y"], axis=axis)],
            {"x": floats(*shape)},
            ["y"],
            weights,
            [op("FbGemmPack", ["w"], ["packed"])],
            rtol=1e-5,
        )
