import sys
from unittest.mock import Mock

import numpy as np

from c2conv.compat.python import visualize


def test_patches_are_drawn_in_a_grid_with_gaps(monkeypatch):
    monkeypatch.setitem(sys.modules, "matplotlib.pyplot", pyplot := Mock())
    visualize.NCHW.ShowMultiple(np.arange(1, 7).reshape(3, 1, 1, 2), bg_func=lambda _: 0)
    assert pyplot.imshow.call_args[0][0].tolist() == [[1, 2, 0, 3, 4], [0] * 5, [5, 6, 0, 0, 0]]
    visualize.NHWC.ShowImages(np.arange(12).reshape(1, 12) + 5)
    np.testing.assert_allclose(pyplot.imshow.call_args[0][0], np.arange(12).reshape(2, 2, 3) / 11)
