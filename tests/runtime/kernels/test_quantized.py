"""The native int8 kernels give Caffe2's very bytes, where engines may be a step away."""

import re
from dataclasses import replace

import numpy as np
import pytest

import c2conv
from c2conv.formats.archives import write_archive
from c2conv.netdef.blobs import Quantization, Quantized
from c2conv.netdef.build import make_net, make_op
from c2conv.runtime.jit import vnni
from tests.support.cases import all_cases, assert_matches, find_case
from tests.support.paths import on_backend

# DNNLOWP sums in floats, in one order in its vectors and in another after them, so ties vary.
CASES = [
    case
    for case in all_cases()
    if case.id.startswith(("quantized/", "int8_nets/")) and "/rowwise/" not in case.id
    if "native" not in case.refused and not re.search("elementwise/.*Sum.*DNNLOWP", case.id)
]


@pytest.mark.parametrize("case", CASES, ids=lambda case: case.id)
def test_native_kernels_round_as_caffe2_does(case):
    assert_matches(replace(case, rtol=1e-6, atol=1e-6), on_backend(case, "native"))


@pytest.mark.parametrize(
    "case", [c for c in CASES if re.search("(Conv|FC).*DNNLOWP", c.id)], ids=lambda case: case.id
)
def test_processors_without_vnni_give_the_same(case, monkeypatch):
    monkeypatch.setattr(vnni, "is_available", lambda: False)
    assert_matches(replace(case, rtol=1e-6, atol=1e-6), on_backend(case, "native"))


@pytest.mark.parametrize("backend", ["native", "auto", "onnxruntime"])
@pytest.mark.parametrize("name", ["Conv@DNNLOWP-1", "FC@DNNLOWP-3", "Add@DNNLOWP-1"])
def test_each_batch_gets_its_own_scales(name, backend):
    case = find_case(f"quantized/dnnlowp_engines/{name}")
    model = c2conv.prepare(case.net, case.init or None, backend=backend)
    model.run({name: 7 * abs(x) for name, x in case.inputs.items()})
    assert_matches(replace(case, rtol=1e-6, atol=1e-6), model.run(case.inputs))


def test_a_scale_for_each_batch_comes_with_the_result_but_cannot_be_exported():
    net = make_net([make_op("Quantize", ["x"], ["q"], engine="DNNLOWP")], ["x"], ["q"])
    (q,) = c2conv.run_model(net, np.float32([-20, 490]))
    assert (q.values.tolist(), q.quantization) == ([0, 255], Quantization(2.0, 10))
    with pytest.raises(c2conv.Error, match="dequantize it in the net"):
        c2conv.caffe2_to_onnx(net, value_info={"x": (np.float32, [2])})
    for odd in (np.nan, -np.nan, np.inf, -np.inf):
        with pytest.raises(c2conv.Error, match="not all finite"):
            c2conv.run_model(net, np.float32([1, odd, -1]))


def fully_connected(**arguments):
    op = make_op(
        "Int8FC", ["x", "w", "b"], ["y"], **{"Y_scale": 4.0, "Y_zero_point": 9} | arguments
    )
    return make_net([op], ["x", "w", "b"], ["y"])


def quantized(values, dtype="uint8", scale=1.0, zero_point=0):
    return Quantized(np.array(values, dtype), Quantization(scale, zero_point))


def test_weights_that_change_are_packed_again():
    model = c2conv.prepare(fully_connected(), backend="native")
    feeds = {"x": quantized([[4, 8]]), "w": quantized([[1, 2]]), "b": quantized([0], "int32")}

    def result():
        return model.run(feeds)[0].values.item() - 9

    assert [result(), result()] == [5, 5]
    feeds["w"].values[0, 0] = 11
    assert result() == 15
    feeds["b"].values[0] = 40
    assert result() == 25
    feeds["w"] = quantized([[11, 2]], zero_point=1)
    assert result() == 22
    feeds["x"] = quantized([[4, 8]], zero_point=4)
    assert result() == 11


@pytest.mark.parametrize("backend", ["native", "auto"])
@pytest.mark.parametrize(
    ("op", "message"),
    [
        (make_op("Relu", ["q"], ["y"]), "dequantize its input first"),
        (make_op("Int8Relu", ["x"], ["y"]), "must be a quantized tensor"),
        (make_op("Int8Relu", ["q"], ["y"], Y_scale=2.0), "must be those of its input"),
        (make_op("Int8Add", ["q", "q"], ["y"], Y_scale=1e6), "2\\*\\*-14 to 2\\*\\*8"),
        (make_op("Int8Quantize", ["x"], ["y"], Y_scale=0.0), "must be positive"),
        (make_op("Int8Quantize", ["x"], ["y"], Y_zero_point=256), "must be 0 to 255"),
        (make_op("Int8MaxPool", ["q"], ["y"], kernel=1), "order=NHWC"),
        (make_op("Relu", ["x"], ["y"], engine="DNNLOWP"), "must be a quantized tensor"),
        (make_op("Sum", ["q", "x"], ["y"], engine="DNNLOWP"), "all quantized, or all floats"),
        (make_op("Relu", ["q"], ["y"], engine="DNNLOWP_16"), "must be uint16"),
        (make_op("Mul", ["q", "q"], ["y"], engine="DNNLOWP_ACC16"), "DNNLOWP_ACC16"),
    ],
    ids=lambda value: getattr(value, "type", ""),
)
def test_what_caffe2_refuses_is_refused(op, message, backend):
    net = make_net([make_op("Int8Quantize", ["x"], ["q"]), op], ["x"], ["y"])
    with pytest.raises(c2conv.Error, match=message):
        c2conv.run_model(net, np.ones((1, 2, 2, 2), np.float32), backend=backend)


def test_packed_weights_serve_only_a_layer_with_the_same_arguments(tmp_path):
    pack = make_op("Int8FCPackWeight", ["w"], ["p"], quantize_channelwise=1)
    feeds = {"w": np.eye(2, dtype=np.float32), "b": np.ones(2, np.float32)}
    for op, message in (
        (make_op("FC", ["q", "p", "b"], ["y"], engine="DNNLOWP", Y_scale=1.0), "have 2 scales"),
        (make_op("Int8Dequantize", ["p"], ["y"]), "cannot be packed"),
    ):
        net = make_net([pack, make_op("Int8Quantize", ["w"], ["q"]), op], list(feeds), ["y"])
        with pytest.raises(c2conv.Error, match=message):
            c2conv.run_model(net, feeds, backend="native")

    (packed,) = c2conv.run_model(
        make_net([pack], ["w"], ["p"]), {"w": feeds["w"]}, backend="native"
    )
    write_archive(tmp_path / "weights.npz", {"p": packed})
    np.testing.assert_array_equal(np.load(tmp_path / "weights.npz")["p#packed"], packed.values)


@pytest.mark.parametrize("rows", [50, 1000])
def test_threads_share_a_layer_by_filters_or_by_rows(rows):
    random = np.random.default_rng(0)
    x, w = (random.integers(0, 256, (count, 700)) for count in (rows, 300))
    op = make_op("FC", ["x", "w", "b"], ["y"], engine="DNNLOWP", dequantize_output=1)
    feeds = [quantized(x, zero_point=120), quantized(w, zero_point=131), np.zeros(300, np.float32)]
    net = make_net([op], ["x", "w", "b"], ["y"])
    (y,) = c2conv.run_model(net, feeds, backend="native", threads=2)
    np.testing.assert_array_equal(y, (x - 120.0) @ (w - 131.0).T)
