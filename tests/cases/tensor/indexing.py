import numpy as np

from tests.support.recipes import Weight, f32, floats, i32, i64, integers, single, strings


def mask(text):
    return np.array([letter == "1" for letter in text])


def in_place(op_type, *arrays, **arguments):
    return single(op_type, *arrays, outputs=["x0"], **arguments)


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

    yield single("BooleanMask", floats(4, 2), mask("0110"), outputs=2)
    yield single("BooleanMask", integers(3), mask("000"), outputs=2)
    yield single("BooleanUnmask", mask("1010"), f32([1, 2]), mask("1101"), f32([3, 4]))
    yield single("BooleanUnmask", mask("00"), i64([]), mask("11"), i64([3, 4]))
    yield single("RemoveDataBlocks", floats(5, 2), i64([3, 0, 3]))
    yield single("RemoveDataBlocks", integers(2), i32([1, 0]))
    yield single("RemoveDataBlocks", floats(2, 2), f32([]))
    yield single("StumpFuncIndex", f32([[np.nan, 0.5], [1, -1]]), outputs=2, threshold=0.5)

    yield in_place("Scatter", floats(2, 4), i64([[3, 0], [1, 2]]), floats(2, 2))
    yield in_place("Scatter", floats(3, 3), i32([[2, 0]]), floats(2, 3), axis=0)
    yield in_place("Scatter", integers(3), i64([1, 1]), i32([20, 30]), axis=-1)
    yield in_place(
        "Scatter", floats(2, 3, 3), i64([[[2], [0]], [[1], [2]]]), floats(2, 2, 1), axis=2
    )
    yield in_place("ScatterAssign", floats(4, 2, 2), i32([3, 1]), floats(2, 2, 2))
    yield in_place("ScatterAssign", integers(4, 2), i64([[0, 2]]), integers(4))
    yield in_place(
        "ScatterAssign", floats(3, dtype="float16"), i64([2]), floats(1, dtype="float16")
    )
    yield in_place("CopyRowsToTensor", floats(4, 2), i64([3, 1, 3]), floats(2))
    yield in_place("CopyRowsToTensor", integers(1, 2), i64([]), integers(2))

    # Of several updates to one place, the last one wins.
    yield in_place("ScatterAssign", floats(4, 3), i64([2, 0, 2, 2, 0, 3]), floats(6, 3))
    yield in_place("Scatter", floats(2, 4), i64([[3, 0, 3], [1, 1, 1]]), floats(2, 3))
    yield in_place("Scatter", floats(3, 3), i32([[2, 0], [2, 1], [0, 1]]), floats(4, 3), axis=0)
    # An empty axis comes back as it is, whatever the indices.
    yield single("Gather", floats(0, 3), i32([4, 1]))
    yield single("BatchGather", floats(2, 0, 3), i32([[4], [1]]))
