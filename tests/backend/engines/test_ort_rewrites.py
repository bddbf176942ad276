import numpy as np
import onnx_ir as ir
import pytest

import c2conv
from c2conv.backend.engines.ort_rewrites import expand_prelus
from c2conv.netdef.build import make_net, make_op
from tests.support.paths import on_plain_onnxruntime

NET = make_net([make_op("PRelu", ["x", "slopes"], ["y"])], ["x", "slopes"], ["y"])
X = np.tile(np.float32([-np.inf, -2.5, 0, 1e-30, 3, np.inf, np.nan]), (1, 2, 1, 5))


@pytest.mark.parametrize(
    ("slopes", "last"),
    [
        ([-0.5, 1], "Max"),
        ([1, 3], "Min"),
        ([0.5, 2], "Add"),
        ([0, 0.5], "Add"),
        ([np.inf, 0.5], "PRelu"),
    ],
)
def test_an_expanded_prelu_gives_the_same_numbers(slopes, last):
    weights = {"slopes": np.float32(slopes)}
    proto = c2conv.caffe2_to_onnx(NET, weights, {"x": (X.dtype, X.shape)})
    (expected,) = on_plain_onnxruntime(proto, {"x": X})
    result = c2conv.run_model(NET, X, init_net=weights, backend="onnxruntime", fallback=False)
    np.testing.assert_array_equal(result[0], expected)
    expand_prelus(ir.from_proto(proto), proto)
    assert proto.graph.node[-1].op_type == last
