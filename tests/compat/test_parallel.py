"""Several devices in one process. scripts/parallel.py compares more of this with real Caffe2."""

import argparse

import numpy as np
import pytest

from c2conv.compat.python import (
    brew,
    core,
    experiment_util,
    model_helper,
    muji,
    optimizer,
    rnn_cell,
    workspace,
)
from c2conv.compat.python import data_parallel_model as dpm
from c2conv.compat.python.modeling import initializers
from tests.support import parallel

pytestmark = pytest.mark.filterwarnings("ignore:.*GPU")


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"parallelize": dpm.Parallelize_GPU, "use_nccl": True, "optimize_gradient_memory": True},
        {"shared_model": True},
        {"batch_norm": True, "combine_spatial_bn": True, "dynamic_memory_management": True},
        {"batch_norm": True, "combine_spatial_bn": True, "shared_model": True},
    ],
    ids=lambda options: "-".join(options),
)
def test_three_devices_end_with_the_weights_of_one(options):
    whole = parallel.train(parallel.build([0], batch_norm=options.get("batch_norm")))
    found = parallel.train(parallel.build([3, 0, 1], **options))
    assert len(found["table"]) == (1 if "shared_model" in options else 3)
    for name, (expected,) in whole.items():
        for copy in found[name]:
            np.testing.assert_allclose(copy, expected, 1e-4, 1e-5, err_msg=name)


def test_a_shared_models_checkpoint_has_its_parameters_and_their_momentum():
    model = parallel.build([0, 1], shared_model=True)
    weights = parallel.train(model)
    assert {"cpu_0/table", "cpu_0/h_w_momentum", "common"} < dpm.GetCheckpointParams(model)
    assert "common_momentum" in dpm.GetCheckpointParams(model)
    dpm.FinalizeAfterCheckpoint(model)
    assert not workspace.HasBlob("cpu_1/table")
    assert [workspace.FetchBlob("cpu_0/table").tolist()] == weights["table"]


def test_a_shared_model_reaches_into_recurrent_nets():
    def forward(model, scale):
        init = model.param_init_net
        zeros = init.ConstantFill([], "zeros", shape=[1, 2, 3])
        lengths = init.ConstantFill([], "lengths", shape=[2], value=2, dtype=core.DataType.INT32)
        x = init.ConstantFill([], "x", shape=[2, 2, 3], value=1.0)
        y = rnn_cell.LSTM(model, x, lengths, (zeros, zeros), 3, 3, "lstm")[0]
        return [model.Scale(model.SumElements(y, "sum"), "loss", scale=scale)]

    def trained(devices):
        workspace.ResetWorkspace()
        model = model_helper.ModelHelper()
        options = {"optimizer_builder_fun": lambda m: optimizer.build_sgd(m, 0.1)}
        dpm.Parallelize_CPU(model, str, forward, devices=devices, shared_model=True, **options)
        model.param_init_net.set_rand_seed(1, sequence_seed=False)
        dpm.RunInitNet(model)
        dpm.RunNet(model, 3)
        return np.concatenate([workspace.FetchBlob(param).ravel() for param in model.params])

    np.testing.assert_allclose(trained([0, 1]), trained([0]), 1e-5, 1e-6)


def test_sharing_gradient_memory_leaves_fewer_blobs_but_keeps_the_excluded():
    model = parallel.build([0, 1])
    workspace.RunNetOnce(model.param_init_net)
    before = model.net.UsedBlobNames()
    dpm.OptimizeGradientMemory(model, {"ids": [9], "lengths": [6]}, ["t_grad"], False)
    assert len(model.net.UsedBlobNames()) < len(before)
    assert {"cpu_0/t_grad", "cpu_1/t_grad"} < model.net.UsedBlobNames()


def test_mistakes_are_named():
    with pytest.raises(ValueError, match="the devices must differ"):
        parallel.build([0, 0])
    with core.NameScope("outer"), pytest.raises(AssertionError, match="outside them"):
        parallel.build([0])
    with pytest.raises(AssertionError, match="a list of loss blobs"):
        dpm.Parallelize_CPU(model_helper.ModelHelper(), str, lambda *_: None, str, devices=[0])
    with pytest.raises(ValueError, match="Call Parallelize first"):
        dpm.GetCheckpointParams(model_helper.ModelHelper())


A, B = [[1, 2], [3, 4]], [[10, 20], [30, 40]]
SUM = [[11, 22], [33, 44]]


@pytest.mark.parametrize(
    ("op_type", "expected"),
    [
        ("NCCLAllreduce", [SUM, SUM]),
        ("NCCLReduce", [SUM]),
        ("NCCLBroadcast", [B, B]),
        ("NCCLAllGather", [[A, B], [A, B]]),
        ("NCCLReduceScatter", SUM),
    ],
)
def test_nccl_operators(op_type, expected):
    workspace.FeedBlob("a", np.array(A, "float16"))
    workspace.FeedBlob("b", np.array(B, "float16"))
    net, outputs = core.Net("net"), ["a", "b"][: len(expected)]
    root = 1 if op_type in ("NCCLReduce", "NCCLBroadcast") else None
    getattr(net, op_type)(["a", "b"], outputs, root=root)
    shapes, _ = workspace.InferShapesAndTypes([net])
    workspace.RunNetOnce(net)
    for name, values in zip(outputs, expected):
        np.testing.assert_array_equal(workspace.FetchBlob(name), np.float16(values), strict=True)
        assert shapes[name] == list(np.shape(values))


def test_muji_gives_each_gpu_the_sum():
    for gpu in range(3):
        workspace.FeedBlob(f"x{gpu}", np.float32([gpu + 1]), muji.OnGPU(gpu))
    results = muji.Allreduce(net := core.Net("net"), ["x0", "x1", "x2"], "_sum")
    workspace.RunNetOnce(net)
    assert results == ["x0_sum", "x1_sum", "x2_sum"]
    assert [x.tolist() for x in workspace.FetchBlobs(results)] == [[6]] * 3


def test_the_trainers_log_has_a_header_and_a_row_for_each_call(tmp_path, monkeypatch):
    class Keeper(experiment_util.ExternalLogger, list):
        set_runtime_args = log = list.append

    monkeypatch.chdir(tmp_path)
    log = experiment_util.ModelTrainerLog("run", argparse.Namespace(lr=1), [kept := Keeper()])
    log.log(10, 1, {"loss": 2.5, "epoch": 0})
    log.log(30, 2, {"loss": 1.5, "epoch": 1})
    _, header, _, last = (tmp_path / log.filename).read_text().splitlines()
    row = dict(zip(header.split(","), last.split(","), strict=True))
    assert [row[key] for key in ("input_count", "cumulative_input_count", "loss")] == [
        "20",
        "30",
        "1.5",
    ]
    assert (kept[0]["lr"], kept[2]["epoch"]) == (1, 1)


def half_model(build, initializer, **options):
    """Take three steps on the sum of a parameter, whose gradient is 1."""
    model = model_helper.ModelHelper()
    param = model.create_param("w", [2], initializer("ConstantFill", value=1.0))
    x = (
        model.HalfToFloat(param, "x")
        if initializer is initializers.PseudoFP16Initializer
        else param
    )
    model.AddGradientOperators([model.SumElements(x, "loss")])
    build(model, **options)
    workspace.RunNetOnce(model.param_init_net)
    workspace.CreateNet(model.net)
    workspace.RunNet(model.net, 3)


def test_multi_precision_sgd_keeps_steps_that_float16_would_lose():
    build, rate = optimizer.build_multi_precision_sgd, {"base_learning_rate": 2e-4}
    half_model(build, initializers.PseudoFP16Initializer, **rate)
    np.testing.assert_allclose(workspace.FetchBlob("w_fp32"), 1 - 6e-4, 1e-6)
    np.testing.assert_array_equal(workspace.FetchBlob("w"), np.float16([1 - 6e-4] * 2), strict=True)
    half_model(build, initializers.ReversePseudoFP16Initializer, **rate)
    assert workspace.FetchBlob("w_fp16")[0] == np.float16(1 - 6e-4)
    half_model(optimizer.build_fp16_sgd, initializers.PseudoFP16Initializer, **rate)
    assert workspace.FetchBlob("w").tolist() == [1, 1]


@pytest.mark.parametrize(
    ("initializer", "dtype"),
    [(initializers.PseudoFP16Initializer, "float16"), (initializers.Initializer, "float32")],
)
def test_fp16_sgd_decays_and_keeps_momentum(initializer, dtype):
    options = {"momentum": 0.5, "weight_decay": 1.0, "nesterov": False}
    half_model(optimizer.build_fp16_sgd, initializer, base_learning_rate=0.25, **options)
    # The steps are 0.5, 0.25 + 0.375 and 0.3125 + 0.21875.
    expected = np.array([-0.65625] * 2, dtype)
    np.testing.assert_array_equal(workspace.FetchBlob("w"), expected, strict=True)


def test_a_sparse_update_never_truncates_its_state_to_integers():
    feeds = {"w": np.ones((2, 1), "float32"), "h": np.zeros((2, 1), int), "i": np.array([1])}
    for name, value in (feeds | {"g": np.float32([[0.5]]), "lr": np.float32([1])}).items():
        workspace.FeedBlob(name, value)
    momentum = core.CreateOperator(
        "SparseMomentumSGDUpdate", ["g", "h", "lr", "w", "i"], list("ghw")
    )
    with pytest.raises(RuntimeError, match="updates is int64"):
        workspace.RunOperatorOnce(momentum)
    workspace.RunOperatorOnce(core.CreateOperator("SparseAdagrad", [*"whig", "lr"], ["w", "h"]))
    assert workspace.FetchBlob("h").tolist() == [[0], [0.25]]


def test_a_float16_model_trains_like_its_float32_form():
    def updates(dtype, initializer):
        def forward(model, scale):
            with brew.arg_scope(
                [brew.conv, brew.fc], WeightInitializer=initializer, BiasInitializer=initializer
            ):
                x = brew.conv(model, "data", "conv", 2, 3, 3, no_bias=True)
                x = brew.tanh(model, brew.spatial_bn(model, x, "bn", 3, is_test=0), "tanh")
                y = brew.fc(model, brew.average_pool(model, x, "pool", kernel=2), "y", 3, 2)
            y = model.HalfToFloat(y, "wide") if dtype == "float16" else y
            return [model.AveragedLoss(model.Sqr(y, "squares"), "loss")]

        def optimize(model):
            optimizer.add_weight_decay(model, 0.1)
            return optimizer.build_multi_precision_sgd(model, 0.1, momentum=0.9)

        model = model_helper.ModelHelper()
        options = {"optimizer_builder_fun": optimize, "combine_spatial_bn": True}
        dpm.Parallelize_CPU(model, str, forward, devices=[0, 1], **options)
        model.param_init_net.set_rand_seed(1, sequence_seed=False)
        for device, data in enumerate(np.random.default_rng(0).normal(size=(2, 4, 2, 4, 4))):
            workspace.FeedBlob(f"cpu_{device}/data", data.astype(dtype))
        dpm.RunInitNet(model)
        dpm.RunNet(model, 3)
        assert [workspace.FetchBlob(f"cpu_1/{n}").dtype for n in ("y_w", "bn_s")] == [dtype, "f4"]
        return np.concatenate([x.ravel() for x in workspace.FetchBlobs(model.GetAllParams())])

    half = updates("float16", initializers.PseudoFP16Initializer)
    np.testing.assert_allclose(half, updates("float32", initializers.Initializer), 2e-3, 1e-3)
