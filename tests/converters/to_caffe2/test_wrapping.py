"""`wrap_unsupported` puts what has no Caffe2 form into Onnxifi operators."""

import numpy as np
import pytest

import c2conv
from c2conv.errors import UnsupportedNetError
from tests.converters.to_caffe2.samples import Draw, assert_same, on_onnxruntime, parsed

MODELS = {
    "between stock operators": ("t = Tanh(x) d = Det(t) y = Mul(d, d)", "Tanh Onnxifi Mul"),
    "with a constant": ("d = Cast<to = 11>(x) y = Mod<fmod = 1>(d, c)", "Cast Onnxifi"),
    "of onnxruntime's own domain": ("g = com.microsoft.Gelu(x) y = Tanh(g)", "Onnxifi Tanh"),
    "on a type that Caffe2 lacks": (
        "a = Abs(x) u = Cast<to = 12>(a) v = BitwiseNot(u) y = Cast<to = 7>(v)",
        "Abs Onnxifi Onnxifi Onnxifi",
    ),
    "in a branch": (
        """s = ReduceSum<keepdims = 0>(x) p = Greater(s, zero)
        y = If<then_branch = t () => (float[?] a) { a = Det(x) },
            else_branch = e () => (float[?] b) { m = Neg(x) b = Det(m) }>(p)""",
        "ReduceSum GT If",
    ),
}


def model_of(body):
    constants = "<double c = {0.3}, float zero = {0}>"
    model = parsed(f"g (float[n, 3, 3] x) => (y) {constants} {{ {body} }}")
    model.opset_import.add(domain="com.microsoft", version=1)
    return model


@pytest.mark.parametrize("name", MODELS)
def test_only_the_unsupported_nodes_are_wrapped(name):
    model = model_of(MODELS[name][0])
    with pytest.raises(UnsupportedNetError, match="--wrap-unsupported"):
        c2conv.onnx_to_caffe2(model)
    init_net, net = c2conv.onnx_to_caffe2(model, wrap_unsupported=True)
    assert [op.type for op in net.op] == MODELS[name][1].split()
    for backend in ("native", "auto"):
        prepared = c2conv.prepare(net.SerializeToString(), init_net, backend)
        for x in (Draw(0).floats(2, 3, 3) + 1, -np.abs(Draw(1).floats(5, 3, 3))):
            assert_same(prepared.run({"x": x}), on_onnxruntime(model, {"x": x}))


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("y = local.Mystery(x)", "onnxruntime cannot compile"),
        ("h = Cast<to = 16>(x) y = Cast<to = 1>(h)", "no bfloat16 tensors"),
    ],
)
def test_what_cannot_be_wrapped_is_refused(body, message):
    with pytest.raises(UnsupportedNetError, match=f"to be wrapped, {message}"):
        c2conv.onnx_to_caffe2(model_of(body), wrap_unsupported=True)
