import numpy as np
import pytest

from c2conv.compat.gradients.rules import RULES, no_gradient
from c2conv.compat.proto import caffe2_pb2
from c2conv.compat.python import core, model_helper, rnn_cell, workspace
from tests.support.differentiable import examples

EXAMPLES = list(examples())
STEP = 4e-3

pytestmark = pytest.mark.filterwarnings("error::c2conv.errors.ModelWarning")


def fetch_dense(gradient, like):
    if not isinstance(gradient, core.GradientSlice):
        return workspace.FetchBlob(gradient)
    dense = np.zeros_like(like)
    np.add.at(dense, *workspace.FetchBlobs(gradient))
    return dense


def check_gradients(net, inputs, targets):
    """Compare with central differences along random directions. Returns the inputs checked."""
    random, forward = np.random.default_rng(0), net.Clone("forward")

    def outputs(**changed):
        for name, array in (inputs | changed).items():
            workspace.FeedBlob(name, array)
        workspace.RunNetOnce(forward)
        return workspace.FetchBlobs(targets)

    upstream = {
        f"d{i}": np.float32(random.uniform(0.5, 1.5, y.shape)) for i, y in enumerate(outputs())
    }
    found = net.AddGradientOperators(dict(zip(targets, upstream)))
    for name, array in (inputs | upstream).items():
        workspace.FeedBlob(name, array)
    workspace.RunNetOnce(net)
    gradients = {name: fetch_dense(found[name], x) for name, x in inputs.items() if name in found}
    for name, gradient in gradients.items():
        assert (gradient.shape, gradient.dtype) == (inputs[name].shape, np.float32)
        for _ in range(2):
            way = np.float32(random.uniform(-1, 1, gradient.shape))
            ahead, behind = (outputs(**{name: inputs[name] + s * way}) for s in (STEP, -STEP))
            change = sum(
                np.vdot(np.float64(a) - b, d) for a, b, d in zip(ahead, behind, upstream.values())
            )
            assert np.vdot(gradient, way) == pytest.approx(change / STEP / 2, 5e-3, 2e-3), name
    return sorted(gradients)


@pytest.mark.parametrize("example", EXAMPLES, ids=lambda example: example.type)
def test_gradient_agrees_with_differences(example):
    net = core.Net("example")
    getattr(net, example.type)(example.names, example.outputs, **example.arguments)
    assert check_gradients(net, dict(zip(example.names, example.inputs)), example.targets)


def test_every_rule_is_checked():
    checked_below = {"Cast", "CopyCPUToGPU", "CopyGPUToCPU", "FloatToHalf", "HalfToFloat"}
    checked_below |= {"NegateGradient", "Python", "RecurrentNetwork", "ZeroGradient"}
    checked_below |= {"Do", "If", "While"}  # in test_control_gradients.py
    checked_below |= {"LambdaRankNdcg"}
    rules = {name for name, rule in RULES.items() if rule is not no_gradient}
    assert rules - {example.type for example in EXAMPLES} == checked_below


@pytest.mark.parametrize("seed", range(25))
def test_random_nets_with_shared_and_overwritten_blobs(seed):
    random, net, names = np.random.default_rng(seed), core.Net("random"), ["a", "b"]
    for index in range(8):
        kind = random.choice(["Sum", "Sum", "Sub", "Scale", "Alias"])
        inputs = list(map(str, random.choice(names, {"Sum": 3, "Sub": 2}.get(kind, 1))))
        in_place = kind != "Sub" and inputs[0] not in "ab" and random.random() < 0.5
        read_by_sub = {name for op in net.Proto().op if op.type == "Sub" for name in op.input}
        output = inputs[0] if in_place and inputs[0] not in read_by_sub else f"v{index}"
        getattr(net, kind)(inputs, output, scale=0.5 if kind == "Scale" else None)
        names.append(output)
    net.Tanh(net.Scale(net.Sum(names, "total"), "small", scale=0.02), "y")
    inputs = {name: np.float32(random.normal(size=3)) for name in "ab"}
    assert check_gradients(net, inputs, ["y", "total"]) == ["a", "b"]


@pytest.mark.parametrize("listed", [(0, 3), (0,), (1, 2)])
def test_lstm_and_python_operators(listed):
    model = model_helper.ModelHelper()
    states = rnn_cell.LSTM(model, "x", "lengths", ("h", "c"), 2, 2, "l", outputs_with_grads=listed)
    sine = model.net.Python(
        lambda inputs, outputs: outputs[0].feed(np.sin(inputs[0].data)),
        lambda inputs, outputs: outputs[0].feed(np.cos(inputs[0].data) * inputs[2].data),
    )
    workspace.RunNetOnce(model.param_init_net)
    random = np.random.default_rng(0)
    shapes = {str(param): workspace.FetchBlob(param).shape for param in model.params}
    shapes |= {"x": (3, 2, 2), "h": (1, 2, 2), "c": (2,)}
    inputs = {name: np.float32(random.normal(size=shape)) for name, shape in shapes.items()}
    workspace.FeedBlob("lengths", np.int32([3, 2]))
    assert check_gradients(
        model.net, inputs, [sine(states[0].Copy([], "y"), "y"), states[3]]
    ) == sorted(shapes)


@pytest.mark.parametrize(
    ("build", "expected"),
    [
        (lambda net: net.NegateGradient("x", "y"), -1),
        (lambda net: net.Copy("x", "y") and net.ZeroGradient("x", []), 1),
        (lambda net: net.Cast("x", "y", to=core.DataType.DOUBLE), 1),
        (lambda net: net.FloatToHalf("x", "half").HalfToFloat([], "y"), 1),
        (lambda net: net.Sum([net.StopGradient("x", "stopped"), "x"], "y"), 1),
    ],
)
def test_operators_that_steer_gradients(build, expected):
    build(net := core.Net("steering"))
    gradient = net.AddGradientOperators(["y"])["x"]
    workspace.FeedBlob("x", np.float32([2]))
    workspace.RunNetOnce(net)
    np.testing.assert_array_equal(
        workspace.FetchBlob(gradient), np.float32([expected]), strict=True
    )


def test_gradients_cross_devices_as_their_blobs_did():
    net = core.Net("devices")
    with core.DeviceScope(core.DeviceOption(caffe2_pb2.CUDA, 1)):
        net.CopyCPUToGPU("table", "there").Gather("ids", "rows").CopyGPUToCPU([], "back")
    gradient = net.AddGradientOperators(["back"])["table"]
    backward = net.Proto().op[4:]
    assert [op.type for op in backward] == ["CopyCPUToGPU", "CopyGPUToCPU", "CopyGPUToCPU"]
    assert {op.device_option.device_id for op in backward} == {1}
    assert list(gradient) == [op.output[0] for op in backward[1:]]


def test_the_unused_part_of_a_split_gets_zeros():
    net = core.Net("split")
    net.Split("x", ["first", "second"], axis=0)
    assert check_gradients(net, {"x": np.float32([1, 2])}, ["second"]) == ["x"]


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda net: net.Tanh("x", "y").Relu([], "y"), "needs 'y', which a later operator"),
        (lambda net: net.Glu("x", "y"), "Glu .* has no gradient"),
        (lambda net: net.Tanh("x", "t").Gather("i", "y"), "sparse gradient"),
        (lambda net: net.Add([net.Gather(["x", "i"], "g"), "x"], "y"), "both sparse and dense"),
        (lambda net: net.SpatialBN(list("xsbmv"), "y", is_test=1), "only in training"),
        (lambda net: net.Relu("x", "z"), "no blob 'y'"),
        (
            lambda net: net.Gather(["x", "i"], "y") and net.Copy("j", "i"),
            "needs 'i', which a later",
        ),
        (lambda net: net.LayerNorm("x", ["z", "y", "std"]), "depends on its output 'y'"),
    ],
)
def test_what_has_no_right_gradient_is_refused(build, message):
    build(net := core.Net("refused"))
    with pytest.raises(RuntimeError, match=message):
        net.AddGradientOperators(["y"])


@pytest.mark.parametrize("example", EXAMPLES, ids=lambda example: example.type)
def test_working_in_place_changes_no_gradient(example):
    inputs = dict(zip(example.names, example.inputs))

    def gradients(first_output):
        net, outputs = core.Net("example"), [first_output, *example.outputs[1:]]
        getattr(net, example.type)(example.names, outputs, **example.arguments)
        targets = [outputs[example.outputs.index(name)] for name in example.targets]
        found = net.AddGradientOperators([net.Sqr(name, f"{name}_squared") for name in targets])
        for name, array in inputs.items():
            workspace.FeedBlob(name, array)
        workspace.RunNetOnce(net)
        return {name: fetch_dense(found[name], x) for name, x in inputs.items() if name in found}

    expected = gradients(example.outputs[0])
    for name in inputs.keys() - example.outputs:
        np.testing.assert_equal(gradients(name), expected, name)


def test_a_chain_of_operators_in_place():
    net = core.Net("chain")
    net.Sqr("x", "x").Sin([], "x").Add("wide", "x").Mul("x", "x")
    inputs = {"x": np.float32([0.3, -0.7]), "wide": np.float32([[1, 2], [0, -1]])}
    assert check_gradients(net, inputs, ["x"]) == ["wide", "x"]


def test_a_gradient_that_is_handed_on_is_not_overwritten():
    net = core.Net("residual")
    net.Scale("x", "a", scale=1.0).Scale([], "a", scale=5.0)
    net.Sum(["a", net.Scale("z", "b", scale=1.0)], "a")
    found = net.AddGradientOperators([net.Scale("a", "y", scale=2.0)])
    for name in "xz":
        workspace.FeedBlob(name, np.float32([3]))
    workspace.RunNetOnce(net)
    assert workspace.FetchBlobs([found["b"], found["x"]]) == [2, 10]


def test_operators_in_place_after_skipped_ones():
    net = core.Net("skipping")
    net.Sqr("x", "x_saved").Copy([], "a").Sqr([], "a")
    gradient = net.AddGradientOperators(["a"], skip=2)["a"]
    workspace.FeedBlob("x", np.float32([3]))
    workspace.RunNetOnce(net)
    assert workspace.FetchBlobs([gradient, "a", "x_saved"]) == [18, 81, 9]


def test_a_weight_that_is_stopped_in_place_has_no_gradient():
    net = core.Net("frozen")
    net.StopGradient("w", "w").Mul("x", "y")
    assert sorted(map(str, net.AddGradientOperators(["y"]))) == ["x", "y"]


def test_a_loss_may_use_the_probabilities_of_softmax_with_loss():
    net = core.Net("entropy")
    net.SoftmaxWithLoss(["x", "labels"], ["p", "loss"])[0].Log([], "logs")
    inputs = {"x": np.float32([[1, 2, 0], [0, -1, 3]]), "labels": np.int32([0, 2])}
    assert check_gradients(net, inputs, ["loss", "logs"]) == ["x"]


def test_indices_count_as_constants():
    net = core.Net("indices")
    values, places = net.TopK("x", ["values", "places"], k=2)
    net.Mul([values, places.Cast([], "weights", to=core.DataType.FLOAT)], "y")
    assert check_gradients(net, {"x": np.float32([1, 3, 2])}, ["y"]) == ["x"]


def test_lambda_rank_pulls_with_half_the_slope_of_its_loss():
    """The loss counts each pair twice, and the pull counts it once."""
    net = core.Net("ranking")
    net.LambdaRankNdcg(["x", "relevance", "lengths"], ["loss", "pulls"])
    forward = net.Clone("forward")
    gradient = net.AddGradientOperators(["loss"])["x"]
    x, way = np.float32([0.3, -1, 2, 0.5, 1]), np.float32([1, 0.5, -1, -0.3, 0.8])
    workspace.FeedBlob("relevance", np.float32([2, 1, 0, 1, 3]))
    workspace.FeedBlob("lengths", np.int32([3, 2]))

    def loss(scores, net):
        workspace.FeedBlob("x", scores)
        workspace.RunNetOnce(net)
        return workspace.FetchBlob("loss").sum()

    slope = (loss(x + STEP * way, forward) - loss(x - STEP * way, forward)) / STEP / 2
    loss(x, net)
    assert workspace.FetchBlob(gradient) @ way == pytest.approx(slope / 2, 5e-3)
