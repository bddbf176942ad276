"""Cores for a tensor-train layer: drawn at random, and decomposed from a matrix."""

import json

import numpy as np
from caffe2.python import core, tt_core, workspace

sizes = {"inp_sizes": [2, 3, 2], "out_sizes": [3, 2, 2], "tt_ranks": [1, 3, 2, 1]}
weights = np.sin(np.arange(144, dtype=np.float32) ** 2).reshape(12, 12)
workspace.FeedBlob("x", np.linspace(-9, 12, 12, dtype=np.float32)[None])
workspace.FeedBlob("b", np.zeros(12, np.float32))
drawn = tt_core.init_tt_cores(seed=5, **sizes)
workspace.FeedBlob("cores", tt_core.matrix_to_tt(weights, **sizes))
workspace.RunOperatorOnce(core.CreateOperator("TT", ["x", "b", "cores"], ["y"], **sizes))
y = workspace.FetchBlob("y")
print(json.dumps({"dtype": drawn.dtype.name, "drawn": (drawn * 100).tolist(), "y": y.tolist()}))
