"""Operators that draw at random and have no ONNX form. Their numbers are not Caffe2's."""

import numpy as np
import pytest

import c2conv
from c2conv.netdef.build import make_net, make_op


def run(op_type, *arrays, outputs=("y",), **arguments):
    names = [f"x{index}" for index in range(len(arrays))]
    op = make_op(op_type, names, outputs, **arguments)
    op.device_option.random_seed = 1
    return list(c2conv.run_model(make_net([op], names, outputs), dict(zip(names, arrays))))


def test_unique_values_leave_out_those_to_avoid():
    avoided = np.int32([5, -2, 99, 0, 1, 1, -7])
    (y,) = run("UniqueUniformFill", np.zeros((2, 2)), avoided, min=-2, max=5)
    assert (y.dtype, y.shape, sorted(y.flat)) == (np.int32, (2, 2), [-1, 2, 3, 4])
    with pytest.raises(c2conv.Error, match="5 distinct values where only 4 are free"):
        run("UniqueUniformFill", np.zeros(5), avoided, min=-2, max=5)


def test_unique_values_spread_over_a_range_too_large_to_list():
    (y,) = run("UniqueUniformFill", shape=[3000], min=0, max=2**60, dtype=10)
    assert (y.dtype, len(set(y.tolist()))) == (np.int64, 3000)
    assert y.mean() / 2**60 == pytest.approx(0.5, abs=0.03)


def test_samples_follow_cumulative_weights():
    cumulative = np.float32([0, 1, 1, 4, 4])
    (y,) = run("WeightedMultiSampling", cumulative, np.zeros((80, 100)))
    assert (y.dtype, y.shape, set(y.flat)) == (np.int32, (80, 100), {1, 3})
    assert (y == 3).mean() == pytest.approx(0.75, abs=0.02)
    assert run("WeightedMultiSampling", cumulative, num_samples=3)[0].shape == (3,)
    assert run("WeightedMultiSampling", cumulative[:0], num_samples=3)[0].shape == (0,)


LENGTHS = np.tile(np.int32([2, 0, 3]), 1000)
IDS = np.arange(LENGTHS.sum())
DROPPING = {"outputs": ["y", "n"], "ratio": 0.25, "replacement_value": -7}


def test_a_dropped_example_becomes_one_id():
    y, counts = run("SparseDropoutWithReplacement", IDS, LENGTHS, **DROPPING)
    assert (counts == 1).mean() == pytest.approx(0.25, abs=0.03)
    for before, after in zip(np.split(IDS, LENGTHS.cumsum()), np.split(y, counts.cumsum())):
        assert after.tolist() in (before.tolist(), [-7])
    with pytest.raises(c2conv.Error, match="lengths"):
        run("SparseDropoutWithReplacement", IDS[1:], LENGTHS, **DROPPING)


def test_dropped_ids_keep_their_places():
    y, counts = run("SparseItemwiseDropoutWithReplacement", IDS, LENGTHS, **DROPPING)
    np.testing.assert_array_equal(counts, LENGTHS, strict=True)
    assert ((y == IDS) | (y == -7)).all()
    assert (y == -7).mean() == pytest.approx(0.25, abs=0.03)
