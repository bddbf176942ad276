"""MaxPoolWithIndex, which real Caffe2 has only for a GPU, is held to MaxPool and its definition."""

import numpy as np
import pytest

from c2conv.compat.python import brew, model_helper, workspace


@pytest.mark.parametrize(
    ("window", "indices"),
    [
        ({"kernel": 2}, [[1, 1], [3, 7]]),
        ({"kernel": 2, "stride": 2, "pad": 1}, [[0, 1], [3, 7]]),
        ({"global_pooling": 1}, [[1]]),
    ],
)
def test_an_index_is_that_of_the_first_maximum(window, indices):
    model = model_helper.ModelHelper()
    brew.max_pool_with_index(model, "x", "y", **window)
    brew.max_pool(model, "x", "plain", **window)
    workspace.FeedBlob("x", np.float32([[[[-9, -1, -1], [-2, -8, -7], [-2, -3, -3]]]]))
    workspace.RunNetOnce(model.net)
    np.testing.assert_array_equal(*workspace.FetchBlobs(["y", "plain"]), strict=True)
    assert workspace.FetchBlob("y_index")[0, 0].tolist() == indices
