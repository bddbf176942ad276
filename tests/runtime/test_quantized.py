"""The native int8 kernels give Caffe2's very bytes, where engines may be a step away."""

from dataclasses import replace

import pytest

from tests.support.cases import FOLDER, assert_matches, read_cases
from tests.support.paths import on_backend

# DNNLOWP sums in floats, in one order in its vectors and in another after them, so ties vary.
CASES = [
    case
    for case in read_cases(FOLDER / "quantized.npz")
    if "native" not in case.refused and not ("Sum" in case.id and "DNNLOWP" in case.id)
]


@pytest.mark.parametrize("case", CASES, ids=lambda case: case.id)
def test_native_kernels_round_as_caffe2_does(case):
    assert_matches(replace(case, rtol=1e-6, atol=1e-6), on_backend(case, "native"))
