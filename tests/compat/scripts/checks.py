"""A check of a blob, shapes that Caffe2 infers without a run, and a layer norm of two axes."""

import json

import numpy as np
from caffe2.python import brew, core, model_helper, workspace


def passes(*values):
    workspace.FeedBlob("x", np.array(values, np.float32))
    try:
        return workspace.RunOperatorOnce(core.CreateOperator("EnforceFinite", ["x"], []))
    except RuntimeError:
        return False


out = {"finite": [passes(), passes(1, -3e38), passes(1, np.inf), passes(np.nan, 1)]}

model = model_helper.ModelHelper("shapes")
ids = model.net.ConstantFill([], "ids", shape=[9], dtype=core.DataType.INT64)
ranges = model.net.ConstantFill([], "ranges", shape=[2, 4, 2], dtype=core.DataType.INT32)
model.net.GatherRanges([ids, ranges], ["gathered", "lengths"])
model.net.IndexHash(ids, "hashed")
brew.layer_norm(model, model.net.ConstantFill([], "y", shape=[2, 3, 5]), "normal", dim_in=(3, 5))
shapes = workspace.InferShapesAndTypes([model.param_init_net, model.net], {})[0]
out["shapes"] = [shapes[name] for name in ("gathered", "lengths", "hashed", "normal_scale")]
print(json.dumps(out))
