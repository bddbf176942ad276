"""Inference from a training net. tools/record_checkpoints.py trained these in real Caffe2."""

import numpy as np
import onnx
import pytest

import c2conv
from c2conv.errors import ModelError
from c2conv.formats.minidb import read_minidb, write_minidb
from c2conv.netdef.build import make_net, make_op
from c2conv.netdef.schema import MetaNetDef
from tests.support.checkpoints import CHECKPOINTS, PIXELS, PROB, assert_close
from tests.support.paths import on_plain_onnxruntime

pytestmark = pytest.mark.filterwarnings("ignore:this net trains")

TRAINED = {
    "single": ("train_net.pb", "checkpoint.minidb"),
    "replicated": ("replicas_net.pb", "replicas.mdl"),
}
DECLARED = {"pixels": (onnx.TensorProto.UINT8, ["N", 3, 6, 6])}
DATA = PIXELS.astype(np.float32) / 256


def files(name):
    return [CHECKPOINTS / file for file in TRAINED[name]]


@pytest.mark.parametrize("backend", ["native", "auto"])
@pytest.mark.parametrize("name", TRAINED)
def test_runs_as_caffe2s_test_net(name, backend):
    with pytest.warns(c2conv.ModelWarning, match="inference net .* returns 'prob'"):
        model = c2conv.prepare(*files(name), backend)
    assert [spec.name for spec in model.inputs] == ["pixels"]
    outputs = model.run(PIXELS)
    assert outputs.keys() == ["prob"]
    assert_close(outputs[0], PROB[name])


@pytest.mark.parametrize("name", TRAINED)
def test_exports_as_caffe2s_test_net(name):
    model = c2conv.caffe2_to_onnx(*files(name), DECLARED)
    onnx.checker.check_model(model, full_check=True)
    assert not any("cpu_" in tensor.name for tensor in model.graph.initializer)
    assert_close(on_plain_onnxruntime(model, {"pixels": PIXELS})[0], PROB[name])


def test_a_predictor_that_holds_its_training_net_starts_at_its_listed_input():
    with pytest.warns(c2conv.ModelWarning, match="replica 'cpu_0/'.*last value of 'data'"):
        model = c2conv.caffe2_to_onnx(CHECKPOINTS / "replicas.mdl")
    assert [value.name for value in (*model.graph.input, *model.graph.output)] == ["data", "prob"]
    assert_close(on_plain_onnxruntime(model, {"data": DATA})[0], PROB["replicated"])


def test_a_predictor_that_lists_blobs_which_its_net_lacks_still_loads(tmp_path):
    blobs = dict(read_minidb(CHECKPOINTS / "replicas.mdl"))
    meta = MetaNetDef.FromString(blobs["!!META_NET_DEF"])
    for entry in meta.blobs:
        if entry.key in ("INPUTS_BLOB_TYPE", "OUTPUTS_BLOB_TYPE"):
            entry.value[:] = [name.replace("cpu_0", "[]_cpu") for name in entry.value]
    write_minidb(tmp_path / "m.mdl", blobs | {"!!META_NET_DEF": meta.SerializeToString()})
    with pytest.warns(c2conv.ModelWarning, match="which its net lacks"):
        model = c2conv.prepare(tmp_path / "m.mdl", value_info=DECLARED, backend="native")
    assert_close(model.run({"pixels": PIXELS})["prob"], PROB["replicated"])


@pytest.mark.parametrize(("name", "scope"), [("single", ""), ("replicated", "cpu_0/")])
def test_inputs_and_outputs_can_be_chosen(name, scope):
    for prefix in {"", scope}:
        declared = {f"{prefix}data": (1, DATA.shape)}
        model = c2conv.prepare(*files(name), value_info=declared, outputs=[f"{prefix}scores"])
        shares = np.exp(model.run({"data": DATA})["scores"])
        assert_close(shares / shares.sum(1, keepdims=True), PROB[name])


def test_a_checkpoint_without_statistics_is_refused():
    net, checkpoint = files("single")
    params = {name: blob for name, blob in read_minidb(checkpoint).items() if name != "bn_riv"}
    with pytest.raises(ModelError, match="nothing supplies the weights 'bn_riv'"):
        c2conv.caffe2_to_onnx(net, params, DECLARED)


WEIGHTS = {"w": np.eye(2, dtype="f4").reshape(2, 2, 1, 1), "b": np.float32([0, 1])}
X = np.arange(8, dtype="f4").reshape(1, 2, 2, 2) % 3
Y = X + WEIGHTS["b"].reshape(2, 1, 1)


def trained_with(loss, *outputs):
    ops = [
        make_op("Conv", ["x", "w", "b"], ["y"], kernel=1),
        make_op(loss, ["y", "label"], [*outputs, "loss"]),
        make_op("ConstantFill", ["loss"], ["loss_autogen_grad"], value=1.0),
        make_op("Mul", ["w", "loss_autogen_grad"], ["w"]),
    ]
    return make_net(ops)


@pytest.mark.parametrize(
    ("net", "expected"),
    [
        (trained_with("SquaredL2Distance"), Y),
        (trained_with("SigmoidCrossEntropyWithLogits"), Y),
        (trained_with("SpatialSoftmaxWithLoss", "p"), np.exp(Y) / np.exp(Y).sum(1, keepdims=True)),
    ],
    ids=["distance", "logits", "spatial"],
)
def test_the_loss_tells_the_prediction(net, expected):
    (result,) = c2conv.prepare(net, WEIGHTS, "native").run(X)
    assert_close(result, expected)


def test_an_unknown_loss_asks_for_the_outputs():
    with pytest.raises(ModelError, match=r"ends in 'loss'.*--outputs"):
        c2conv.prepare(trained_with("Sub"), WEIGHTS)
    assert_close(c2conv.prepare(trained_with("Sub"), WEIGHTS, outputs=["y"]).run(X)[0], Y)


def test_a_net_whose_gradients_are_asked_for_runs_as_it_is():
    model = c2conv.prepare(trained_with("Sub"), WEIGHTS, outputs=["loss_autogen_grad"])
    assert_close(model.run({"x": X, "label": X})[0], np.ones_like(X))


def test_the_loss_can_be_asked_for():
    model = c2conv.prepare(trained_with("Sub"), WEIGHTS, outputs=["loss"])
    assert_close(model.run({"x": X, "label": X})[0], Y - X)


def test_an_input_is_refused_where_its_name_has_two_meanings():
    net = trained_with("SquaredL2Distance")
    first = [
        make_op("Copy", ["raw"], ["x"]),
        make_op("Mul", ["label", "x"], ["label"]),
        make_op("Tanh", ["x"], ["x"]),
    ]
    with pytest.raises(ModelError, match="several values of the blob 'x'"):
        c2conv.caffe2_to_onnx(
            make_net([*first, *net.op]), WEIGHTS, {"x": (1, X.shape)}, outputs=["loss"]
        )


def test_a_saved_batch_is_no_weight():
    ops = [
        make_op("SparseLengthsSum", ["table", "ids", "lengths"], ["bags"]),
        make_op("FC", ["x", "w", "b"], ["dense"]),
        make_op("Sum", ["bags", "dense"], ["y"]),
        make_op("Mul", ["y", "offset"], ["y"]),
        make_op("SquaredL2Distance", ["y", "label"], ["loss"]),
        make_op("ConstantFill", ["loss"], ["loss_autogen_grad"], value=1.0),
    ]
    saved = dict.fromkeys(["table", "x", "w", "offset"], np.eye(2, dtype="f4"))
    saved |= {"ids": np.int64([0, 1]), "lengths": np.int32([1, 1]), "b": WEIGHTS["b"]}
    with pytest.warns(c2conv.ModelWarning, match="trains"):
        model = c2conv.caffe2_to_onnx(make_net(ops), saved, {"x": (1, [2, 2])})
    assert [value.name for value in model.graph.input] == ["ids", "lengths", "x", "offset"]
    assert {tensor.name for tensor in model.graph.initializer}.isdisjoint(["x", "offset"])


@pytest.mark.parametrize("listed", [[], ["y"]])
def test_a_test_net_needs_no_loss(listed):
    ops = [
        make_op("TensorProtosDBInput", ["reader"], ["x", "label"], batch_size=1),
        make_op("Cast", ["label"], ["wide_label"], to=10),
        make_op("Conv", ["x", "w", "b"], ["y"], kernel=1),
    ]
    model = c2conv.prepare(make_net(ops, ["reader", "w", "b"], listed), WEIGHTS, "native")
    (result,) = model.run({"x": X})
    assert_close(result, Y)
