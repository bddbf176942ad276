"""Imported nets give onnxruntime's results, with fixed and with symbolic sizes."""

import pytest

import c2conv
from tests.converters.to_caffe2.samples import FAMILIES, Draw, assert_same, on_onnxruntime

SEEDS = range(8)


def run_imported(model, feeds):
    init_net, predict_net = c2conv.onnx_to_caffe2(model)
    return c2conv.prepare(predict_net, init_net, backend="native").run(feeds)


@pytest.mark.parametrize("symbolic", [False, True], ids=["fixed", "symbolic"])
@pytest.mark.parametrize("name", FAMILIES)
def test_agrees_with_onnxruntime(name, symbolic):
    for seed in SEEDS:
        sample = FAMILIES[name](Draw(seed))
        assert_same(run_imported(sample.model(symbolic), sample.feeds), sample.expected())


@pytest.mark.parametrize("seed", SEEDS)
def test_a_random_graph_survives_import_and_export(seed):
    sample = FAMILIES["random_graph"](Draw(100 + seed))
    init_net, predict_net = c2conv.onnx_to_caffe2(sample.model())
    model = c2conv.caffe2_to_onnx(predict_net, init_net, {"x": (1, [2, 4, 4, 4])})
    assert_same(on_onnxruntime(model, sample.feeds), sample.expected())
    assert_same(run_imported(model, sample.feeds), sample.expected())
