import numpy as np
import onnx
import onnx_ir as ir

import c2conv
from c2conv.diagnostics.other_runtimes import OtherSession
from tests.support.engine_faults import floats
from tests.support.paths import on_plain_onnxruntime, require_runtime


def test_openvino_stops_at_lengths_that_are_computed_from_an_open_size():
    require_runtime("openvino")
    model = onnx.parser.parse_model(
        """<ir_version: 8, opset_import: ["": 18]>
        g (float[T,N,5] x, int32[N] n) => (float[1,N,2] h) {
            s = Shape<end=1>(x)  t = Cast<to=6>(s)  m = Min(n, t)
            a, h = LSTM<hidden_size=2>(x, w, r, , m)
        }"""
    )
    for name, array in ("w", floats(1, 8, 5)), ("r", floats(1, 8, 2)):
        model.graph.initializer.append(onnx.numpy_helper.from_array(array, name))
    feeds = {"x": floats(4, 3, 5), "n": np.int32([4, 1, 2])}
    session = OtherSession("openvino", ir.from_proto(c2conv.standardize(model, target="openvino")))
    (found,) = session(list(feeds.values()))
    np.testing.assert_allclose(found, on_plain_onnxruntime(model, feeds)[0], atol=1e-5)
