"""Where Caffe2 fails, no path may give numbers: for lookups, scatters, masks and the like."""

import numpy as np
import pytest
from onnxruntime.capi.onnxruntime_pybind11_state import Fail, InvalidArgument, RuntimeException

import c2conv
from c2conv.netdef.build import make_net, make_op
from tests.support.cases import Case
from tests.support.paths import exported, on_backend, on_plain_onnxruntime


def ones(*shape):
    return np.ones(shape, np.float32)


def fault(op_type, arrays, message, **arguments):
    inputs = {f"x{index}": np.asarray(array) for index, array in enumerate(arrays)}
    net = make_net([make_op(op_type, list(inputs), ["y"], **arguments)], inputs, ["y"])
    return pytest.param(
        Case(op_type, net.SerializeToString(), b"", inputs, {}), message, id=op_type
    )


def lookups():
    for op_type, table in (
        ("SparseLengthsSum", ones(3, 2)),
        ("SparseLengthsSumFused8BitRowwise", np.zeros((3, 10), np.uint8)),
    ):
        for ids, lengths, message in (
            ([0, 3], [2], "index 3, at position 1, is out of range"),
            ([-1], [1], "out of range"),
            ([0, 2**62], [1, 1], "out of range"),
            ([0], [2], "add up to 2"),
            ([0, 0], [1], "add up to 1"),
            ([0], [2, -1], "negative"),
        ):
            yield fault(op_type, [table, ids, np.int32(lengths)], message)


BAD_VALUES = [
    *lookups(),
    fault("LengthsSum", [ones(3), np.int32([1, 1])], "add up to 2"),
    fault("SortedSegmentSum", [ones(2), [1, 0]], "sorted"),
    fault("OneHot", [[3], 3], "out of range"),
    fault("SparseToDense", [[-1], ones(1)], "out of range"),
    fault("GatherRanges", [ones(3), np.int32([[[2, 2]]])], "outside"),
    fault("PackSegments", [np.int32([2, 2]), ones(3)], "add up to 4"),
    fault("Scatter", [ones(1, 3), [[-1]], ones(1, 1)], "out of range"),
    fault("Scatter", [ones(1, 3), [[3]], ones(1, 1)], "out of range"),
    fault("ScatterAssign", [ones(3), [-1], ones(1)], "out of range"),
    fault("CopyRowsToTensor", [ones(2, 2), [2], ones(2)], "out of range"),
    fault("RemoveDataBlocks", [ones(3), [-1]], "out of range"),
    fault("BooleanUnmask", [[True, False], ones(1)], "every mask is false at position 1"),
    fault("BooleanUnmask", [[True, False], ones(2), [False, True], ones(0)], "1 places for 2"),
    fault("FlexibleTopK", [ones(2, 3), [1, 0]], "from 1 to 3, not 0"),
    fault("FlexibleTopK", [ones(2, 3), [1, 4]], "from 1 to 3, not 4"),
    fault("SquareRootDivide", [ones(2, 2), [1, -1]], "at least 0"),
    fault("NanCheck", [np.float32([1, np.inf])], "element 1 of its input is inf"),
    fault("NanCheck", [np.float32([np.nan])], "element 0 of its input is nan"),
    fault("SelfBinningHistogram", [np.float32([1, np.nan])], "NaN", num_bins=2),
]
BAD_MODELS = [
    fault("BooleanMask", [ones(3), [True, True]], "mask's length"),
    fault("Scatter", [ones(1, 3), [[0], [0]], ones(2, 1)], "reach beyond"),
    fault("RowMul", [ones(3, 2), ones(1)], "rows and factors"),
    fault("L1Distance", [ones(3, 2), ones(1, 2)], "shapes must be equal"),
    fault("SumReduceLike", [ones(2, 3), ones(2)], "axis that is kept"),
    fault("Mod", [[1]], "must not be 0"),
    fault("ByteWeightDequant", [np.uint8([1])], "cannot fill", shape=[2]),
    fault("Histogram", [ones(1)], "increase", bin_edges=[1.0, 1.0]),
    fault("SelfBinningHistogram", [ones(1)], "over the limit", num_bins=2**40),
    fault("DiagonalFill", [ones(2, 2, 3)], "over two axes"),
    fault("SpaceToBatch", [ones(1, 1, 3, 2)], "padded height"),
    fault("SpaceToBatch", [ones(1, 1, 2, 2)], "over the limit", pad=2**20),
    fault("BatchToSpace", [ones(3, 1, 1, 1)], "batch size"),
    fault("Col2Im", [ones(1, 4, 1, 1), ones(1, 1, 3, 3)], "sizes of the columns", kernel=2),
    fault("LC", [ones(1, 2, 1, 1), ones(1, 1, 2, 1, 1, 1)], "groups", kernel=1, group=2),
    fault(
        "TT",
        [ones(1, 2), ones(2), ones(3)],
        "need 4 values",
        inp_sizes=[2],
        out_sizes=[2],
        tt_ranks=[1, 1],
    ),
    fault("HSoftmaxSearch", [ones(1, 2), ones(1, 2), ones(1)], "TreeProto", tree=b"\n\x05ab"),
    fault("TrimDataset", [ones(1), [1]], "after its lengths", fields=["a:values", "a:lengths"]),
]
NEVER_EXPORTED = [
    fault("FloatToFused4BitRowwiseQuantized", [np.float32([[1, np.nan]])], "NaN"),
    fault("FloatToRowwiseQuantized8Bits", [np.float32([[1, np.nan]])], "NaN"),
]


@pytest.mark.parametrize(("case", "message"), BAD_VALUES + BAD_MODELS + NEVER_EXPORTED)
def test_a_native_run_names_the_cause(case, message):
    with pytest.raises(c2conv.Error, match=message):
        on_backend(case, "native")


@pytest.mark.parametrize(("case", "message"), BAD_MODELS)
def test_the_export_names_the_cause(case, message):
    with pytest.raises(c2conv.Error, match=message):
        exported(case)


@pytest.mark.parametrize(("case", "message"), BAD_VALUES)
def test_the_exported_model_fails(case, message):
    model = exported(case)
    with pytest.raises((Fail, InvalidArgument, RuntimeException), match=r"must|greater than"):
        on_plain_onnxruntime(model, case.inputs)
