from tests.support.recipes import floats, integers, single


def cases():
    for x in (floats(2, 3), integers(4, dtype="int64")):
        recipe = single("AliasWithName", x, is_backward=0)
        recipe.ops[0].arg.add(name="name", s=b"boxes")
        yield recipe

    for op_type in ("Alias", "Copy", "CopyFromCPUInput", "EnsureCPUOutput", "EnsureDense"):
        yield single(op_type, floats(2, 3))
    yield single("StopGradient", integers(3))
    yield single("CopyOnDeviceLike", floats(2), floats(3))
    yield single("DataCouple", floats(2), floats(3), floats(1), outputs=["x0", "x1"])
    yield single("AsyncNetBarrier", floats(2), floats(3), outputs=["x0", "x1"])
