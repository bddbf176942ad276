"""The steps of Caffe2's MNIST tutorial, on the demo's digits: a database in, a trained net out."""

from importlib import resources

import numpy as np
import pytest

from c2conv.compat.python import brew, core, model_helper, optimizer, workspace
from tests.support.databases import tensors, write_examples


def test_a_net_learns_from_an_lmdb(tmp_path):
    pytest.importorskip("lmdb")
    with np.load(resources.files("c2conv.models") / "digits" / "held_out.npz") as digits:
        pairs = zip(digits["image"].astype(np.uint8), digits["label"].astype(np.int32))
    db = {"db": str(tmp_path / "digits"), "db_type": "lmdb"}
    write_examples(db, (tensors(*pair) for pair in pairs))

    model = model_helper.ModelHelper("train")
    pixels, label = brew.db_input(model, ["pixels", "label"], batch_size=60, **db)
    data = model.Scale(model.Cast(pixels, "data", to=core.DataType.FLOAT), "data", scale=1 / 256)
    scores = brew.fc(model, model.StopGradient(data, data), "scores", 64, 10)
    model.AddGradientOperators(model.SoftmaxWithLoss([scores, label], ["softmax", "loss"])[1:])
    optimizer.build_sgd(model, 1.0)
    workspace.RunNetOnce(model.param_init_net)
    workspace.CreateNet(model.net)
    losses = [workspace.RunNet(model.net) and workspace.FetchBlob("loss") for _ in range(60)]
    assert losses[0] > 2
    assert losses[-1] < 0.5
