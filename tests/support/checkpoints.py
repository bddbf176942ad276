"""What tools/record_checkpoints.py recorded from real Caffe2."""

from pathlib import Path

import numpy as np

CHECKPOINTS = Path(__file__).parent.parent / "data" / "checkpoints"

with np.load(CHECKPOINTS / "expected.npz") as recorded:
    PIXELS = recorded["pixels"]
    PROB = {name: recorded[name] for name in ("single", "replicated")}


def assert_close(got, expected):
    np.testing.assert_allclose(got, expected, rtol=1e-5, atol=1e-6, strict=True)
