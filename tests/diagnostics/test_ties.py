"""A saved run may have put equal scores in another order than c2conv does."""

import numpy as np
import pytest

import c2conv
from c2conv.netdef.build import make_net, make_op

# The first two anchors overlap, so only one stays, and the third stands apart.
WEIGHTS = {"anchors": np.float32([[0, 0, 9, 9], [1, 1, 10, 10], [20, 20, 29, 29]])}
INPUTS = ["scores", "deltas", "im_info", "anchors"]
NET = make_net(
    [make_op("GenerateProposals", INPUTS, ["rois", "p"], min_size=1.0, nms_thresh=0.5)],
    INPUTS,
    ["rois", "p"],
)


def verified(scores, kept, shift=0):
    feeds = {
        "scores": np.float32(scores).reshape(1, 3, 1, 1),
        "deltas": np.zeros((1, 12, 1, 1), "f4"),
        "im_info": np.float32([[32, 32, 1]]),
    }
    rois = np.pad(WEIGHTS["anchors"][kept] + shift, [(0, 0), (1, 0)])
    return c2conv.verify(
        NET, WEIGHTS, feeds, expected={"rois": rois, "p": np.float32(scores)[kept]}
    )


def test_either_of_two_tied_boxes_passes():
    assert verified([0.5, 0.5, 0.25], [0, 2]).divergence is None
    result = verified([0.5, 0.5, 0.25], [1, 2])
    assert result.passed
    assert (result.divergence.cause, result.divergence.place.type) == ("ties", "GenerateProposals")


@pytest.mark.parametrize(
    ("scores", "kept", "shift"),
    [
        pytest.param([0.5, 0.4, 0.4], [1, 2], 0, id="a box that no order keeps"),
        pytest.param([0.5, 0.5, 0.25], [1], 0, id="a box that every order keeps is missing"),
        pytest.param([0.5, 0.5, 0.25], [1, 2], 0.1, id="moved boxes"),
    ],
)
def test_ties_excuse_nothing_else(scores, kept, shift):
    assert not verified(scores, kept, shift).passed
