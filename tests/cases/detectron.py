from tests.support.recipes import Recipe, Weight, floats, integers, op, single


def cases():
    yield single("AffineChannel", floats(2, 3, 3, 3), Weight(floats(3)), Weight(floats(3)))
    yield single("AffineChannel", floats(2, 3, 3), floats(3), floats(3), order="NHWC")
    yield single("AffineChannel", floats(2, 4), floats(1, 4), floats(4), is_learnable=1)
    yield Recipe(
        "AffineChannel",
        [
            op("RoIAlignRotated", ["x", "rois"], "y", pooled_h=2, pooled_w=2, order="NHWC"),
            op("AffineChannel", ["y", "scale", "bias"], "y", order="NHWC"),
        ],
        {"x": floats(1, 4, 4, 2), "rois": floats(2, 5, low=1)},
        ["y"],
        {"scale": floats(2), "bias": floats(2)},
    )
    for x in (floats(2, 3), integers(4, dtype="int64")):
        recipe = single("AliasWithName", x, is_backward=0)
        recipe.ops[0].arg.add(name="name", s=b"boxes")
        yield recipe
