"""A newer opset keeps the results, for the operators whose meaning or form changed."""

import onnx_ir as ir
import pytest

from c2conv.converters.opsets import upgraded
from c2conv.errors import ModelError
from tests.converters.to_caffe2.samples import Draw, assert_same, on_onnxruntime, parsed

CONSTANTS = """<float[4] up = {1, 1, 1.5, 3}, float[4] down = {1, 1, 0.6, 0.7},
    float[4] both = {1, 1, 0.6, 2}, float[1, 4] roi = {0, 0, 2, 3}, int64[1] image = {1}>"""


def model_of(node, opset):
    return parsed(f"g (float[a, b, c, d] x) => (y) {CONSTANTS} {{ y = {node} }}", opset)


@pytest.mark.parametrize(
    ("opset", "node"),
    [
        (7, "Upsample<scales = [1.0, 1.0, 1.5, 3.0]>(x)"),
        (9, "Upsample(x, up)"),
        (9, 'Upsample<mode = "linear">(x, up)'),
        (10, "Resize(x, up)"),
        (10, "Resize(x, down)"),
        (10, 'Resize<mode = "linear">(x, both)'),
        (10, "RoiAlign<output_height = 2>(x, roi, image)"),
        (9, "Softmax(x)"),
        (11, "LogSoftmax<axis = 2>(x)"),
        (11, "Hardmax(x)"),
        (9, "Clip<max = 0.5>(x)"),
        (9, "Pad<pads = [0, 0, 1, 0, 0, 0, 0, 2], value = 2.0>(x)"),
        (9, "Slice<starts = [1], ends = [3], axes = [2]>(x)"),
        (9, "ReduceMean<axes = [1]>(x)"),
    ],
)
def test_results_stay(opset, node):
    model, feeds = model_of(node, opset), {"x": Draw(0).floats(2, 3, 4, 5)}
    expected = on_onnxruntime(model, feeds)
    assert_same(on_onnxruntime(ir.to_proto(upgraded(ir.from_proto(model), 18)), feeds), expected)


@pytest.mark.parametrize(
    ("opset", "node", "message"),
    [(10, "Resize(x, both)", "shrink and enlarge"), (6, "Relu(x)", "6"), (19, "Relu(x)", "19")],
)
def test_refuses_what_would_change(opset, node, message):
    with pytest.raises(ModelError, match=message):
        upgraded(ir.from_proto(model_of(node, opset)), 18)
