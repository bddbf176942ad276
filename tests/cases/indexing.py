from tests.support.recipes import Weight, floats, i32, i64, integers, single, strings


def cases():
    yield single("Slice", floats(3, 5), starts=[0, 1], ends=[-1, -2])
    yield single("Slice", floats(5, 2), starts=[-3], ends=[9])
    yield single("Slice", floats(3, 2), starts=[-1, 0], ends=[-1, -1])
    yield single("Slice", floats(0, 4), starts=[0, 1], ends=[-1, 3])
    yield single("Slice", integers(3, 5), i32([0, -4]), i32([-1, -2]))
    yield single("Slice", floats(3, 5), Weight(i64([1, 0])), Weight(i64([2, 5])))
    yield single("Gather", Weight(floats(5, 2)), i64([[4, 0], [-1, 1]]))
    yield single("Gather", floats(2, 4, 2), i32([3, 3, 0]), axis=-2)
    yield single("Gather", floats(2, 4), i32([-1]), axis=1, wrap_indices=1)
    yield single("Gather", strings([b"a", b"b"]), i64(1))
    yield single("Gather", floats(3, 2), i64([]))
    yield single("Gather", floats(2, 4, 2), i32([[3, 1, 1], [0, 2, 1]]), axis=1, match_outer=1)
    yield single("BatchGather", floats(2, 4, 2), i64([[3], [1]]))
