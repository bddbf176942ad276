from pathlib import Path

import numpy as np
import pytest

import c2conv
from c2conv.compat.python import core, memonger, model_helper, recurrent, rnn_cell, workspace
from c2conv.compat.python.attention import AttentionType
from c2conv.compat.python.predictor import mobile_exporter
from tests.compat.test_gradients import check_gradients

pytestmark = pytest.mark.filterwarnings("error::c2conv.errors.ModelWarning")

SEQUENCE, STATE = (3, 2, 2), (1, 2, 2)


def random_inputs(model, **shapes):
    workspace.RunNetOnce(model.param_init_net)
    workspace.FeedBlob("lengths", np.int32([3, 2]))
    shapes |= {str(param): workspace.FetchBlob(param).shape for param in model.params}
    random = np.random.default_rng(0)
    return {name: np.float32(random.uniform(-1, 1, shape)) for name, shape in shapes.items()}


def run(net, inputs, outputs):
    for name, array in inputs.items():
        workspace.FeedBlob(name, array)
    workspace.RunNetOnce(net)
    return workspace.FetchBlobs(outputs)


def lstm(name=None):
    return rnn_cell.LSTMCell(2, 2, 0.0, False, name=name)


@pytest.mark.parametrize(
    "cell",
    [
        rnn_cell.MultiRNNCell([lstm(), lstm(), lstm()], [1]),
        rnn_cell.MultiRNNCell([lstm(), lstm(), lstm()], [1, 2]),
        rnn_cell.BasicRNNCell(2, 2, 0.0, False, activation="tanh"),
        rnn_cell.UnrolledCell(rnn_cell.MultiRNNCell([lstm(), lstm()], [1]), 3),
    ],
    ids=["inner residual", "residuals", "basic", "unrolled"],
)
def test_gradients_that_caffe2_lacks_or_gets_wrong(cell):
    model = model_helper.ModelHelper()
    output, _ = cell.apply_over_sequence(model, "x", "lengths")
    inputs = random_inputs(model, x=SEQUENCE)
    assert check_gradients(model.net, inputs, [output]) == sorted(inputs)


@pytest.mark.parametrize("kind", AttentionType)
def test_attention_with_one_blob_for_all_initial_states(kind):
    model = model_helper.ModelHelper()
    arguments = "x", "lengths", "h", "h", "h", 2, "encoded", "lengths", 2, 2, "a", kind
    states = rnn_cell.LSTMWithAttention(model, *arguments)
    inputs = random_inputs(model, x=SEQUENCE, h=STATE, encoded=(4, 2, 2))
    assert check_gradients(model.net, inputs, [states[0], states[5]]) == sorted(inputs)


def recurrence(build_step, sequences=("x",), **options):
    """`build_step` makes the state "new" from "old", and from "x_t" for a sequence "x"."""
    model, step = model_helper.ModelHelper(), core.Net("step")
    build_step(step)
    inputs = [(f"{name}_t", name) for name in sequences]
    links = {"old": "new"}
    states = recurrent.recurrent_net(model.net, step, inputs, [("old", "h")], links, **options)
    return model, states


def test_two_sequences_and_a_step_that_overwrites_what_its_gradient_reads():
    model, states = recurrence(
        lambda net: net.Add(["x_t", "old"], "t").Sin([], "t").Mul("z_t", "new"), ("x", "z")
    )
    inputs = random_inputs(model, x=SEQUENCE, z=SEQUENCE, h=(2,))
    assert check_gradients(model.net, inputs, states) == ["h", "x", "z"]


def test_the_gradient_of_a_random_step_uses_the_masks_of_the_forward_pass():
    model, (every, _) = recurrence(
        lambda net: net.Dropout("x_t", ["kept", "mask"], is_test=0)[0].Add("old", "new")
    )
    found = model.AddGradientOperators({every: "dy"})
    ones = np.ones((4, 8, 8), np.float32)
    y, dx = run(model.net, {"x": ones, "dy": ones, "h": 0 * ones[:1]}, [every, found["x"]])
    kept = np.diff(y, axis=0, prepend=0)
    assert set(kept.flat) == {0, 2}
    np.testing.assert_array_equal(dx, kept * np.reshape([4, 3, 2, 1], (4, 1, 1)))


def test_a_random_step_that_was_built_for_inference_has_no_gradient():
    model, (every, _) = recurrence(
        lambda net: net.Dropout("x_t", ["kept", "mask"], is_test=0)[0].Add("old", "new"),
        forward_only=True,
    )
    model.AddGradientOperators([every])
    with pytest.raises(RuntimeError, match="without forward_only"):
        run(model.net, random_inputs(model, x=SEQUENCE, h=STATE), [])


def test_a_blob_of_the_workspace_that_a_step_overwrites_gets_the_last_steps_value():
    model, _ = recurrence(lambda net: net.Scale("x_t", "t", scale=2.0).Add("old", "new"))
    inputs = random_inputs(model, x=SEQUENCE, h=STATE, t=(7,))
    (last,) = run(model.net, inputs, ["t"])
    np.testing.assert_array_equal(last, 2 * inputs["x"][-1:])


def test_sharing_saves_the_gradients_between_recurrent_layers():
    model, top = model_helper.ModelHelper(), "x"
    for layer in "abc":
        top = rnn_cell.LSTM(model, top, "lengths", None, 2, 2, layer)[0]
    model.AddGradientOperators([model.SumElements(model.net.Sin(top), "loss")])
    results, plain = ["loss", *model.param_to_grad.values()], model.Proto()
    shared = memonger.share_grad_blobs(model.net, ["loss"], results, "")
    gates = {op.output[0] for op in shared.op if op.type == "RecurrentNetworkGradient"}
    assert len(gates) < 3
    inputs = random_inputs(model, x=SEQUENCE)
    np.testing.assert_equal(run(shared, inputs, results), run(plain, inputs, results))


def test_a_training_net_of_the_first_release_gives_todays_gradients():
    """`tools/record_released.py` saved the same model, with a RecurrentNetworkBackward."""
    released = c2conv.load_net(Path(__file__).parents[1] / "data/released/lstm_training.pb")
    assert "RecurrentNetworkBackward" in [op.type for op in released.op]
    model = model_helper.ModelHelper()
    states = rnn_cell.LSTM(model, "x", "lengths", None, 2, [3, 2], "lstm")
    model.AddGradientOperators({states[0]: "d_all", states[3]: "d_last"})
    inputs = random_inputs(model, x=SEQUENCE, d_all=SEQUENCE, d_last=STATE)
    gradients = [f"{name}_grad" for name in ("x", *model.params)]
    before = run(released, inputs, gradients)
    workspace.ResetWorkspace()
    workspace.FeedBlob("lengths", np.int32([3, 2]))
    for old, new in zip(before, run(model.net, inputs, gradients), strict=True):
        assert np.abs(new).max() > 1e-3
        np.testing.assert_allclose(old, new, 1e-5, 1e-7)


def test_the_mobile_exporters_recurrent_net_returns_only_tensors():
    model = model_helper.ModelHelper()
    states = rnn_cell.LSTM(model, "x", "lengths", None, 2, 2, "lstm")
    inputs = random_inputs(model, x=SEQUENCE)
    expected = run(model.net, inputs, states)
    init_net, net = mobile_exporter.Export(workspace, model.net, model.params)
    assert "lstm/step_workspaces" in net.external_output
    feed = {"x": inputs["x"], "lengths": np.int32([3, 2])}
    for source, init in (net, init_net), (c2conv.caffe2_to_onnx(net, init_net), None):
        found = c2conv.run_model(source, feed, init_net=init)
        for result, wanted in zip(found, expected, strict=True):
            np.testing.assert_allclose(result, wanted, 1e-4, 1e-6)
