from tests.support.recipes import booleans, f32, floats, integers, single


def cases():
    for to in (2, 5, 10, 13, "int32"):
        yield single("Cast", floats(6) * 3, to=to)
    yield single("Cast", integers(5, high=400, dtype="int64"), to=6)
    yield single("Cast", booleans(4), to=1)
    yield single("FloatToHalf", floats(5))
    yield single("FloatToHalf", f32([1e6, -1e6, 1]), clip=1)
    yield single("HalfToFloat", floats(5, dtype="float16"))
    whole = integers(2, 3, low=-(10**12), high=10**12, dtype="int64")
    for x in (whole, integers(4, dtype="int8"), integers(0, 2)):
        yield single("Cast", x, to=4)
    for x in (floats(5) ** 15, booleans(3)):
        yield single("Cast", x, to=4, refused=["export"])
