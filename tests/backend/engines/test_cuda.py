"""`pytest -m gpu` runs the tests that need a GPU. The others use mocks of the driver."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import c2conv
from c2conv.backend.engines import cuda
from c2conv.errors import EngineError
from c2conv.models import demo
from c2conv.netdef.build import make_net, make_op
from tests.support.cases import all_cases, assert_matches
from tests.support.paths import on_backend

RELU = make_net([make_op("Relu", ["x"], ["y"])], "x", "y")


def has_gpu():
    try:
        return bool(cuda.gpu_names())
    except EngineError:
        return False


HAS_GPU = has_gpu()


def gpu(test):
    return pytest.mark.gpu(pytest.mark.skipif(not HAS_GPU, reason="there is no GPU")(test))


without_gpu = pytest.mark.skipif(HAS_GPU, reason="there is a GPU")


@without_gpu
@pytest.mark.parametrize("model", [RELU, c2conv.caffe2_to_onnx(demo.FOLDER)], ids=["net", "onnx"])
def test_no_gpu_is_an_error_that_says_what_is_missing(model):
    with pytest.raises(EngineError, match=r"cannot use the device cuda:0: .*NVIDIA driver"):
        c2conv.prepare(model, device="cuda")


@without_gpu
def test_a_driver_alone_never_runs_on_the_cpu(monkeypatch):
    monkeypatch.setattr(cuda, "gpu_names", lambda: ["a mock"])
    with pytest.raises(EngineError, match="pip install"):
        c2conv.prepare(RELU, device="cuda")


def test_a_gpu_beyond_the_last_is_refused(monkeypatch):
    monkeypatch.setattr(cuda, "gpu_names", lambda: ["a mock"] * 2)
    with pytest.raises(EngineError, match="the last GPU is cuda:1"):
        c2conv.prepare(RELU, device="cuda:7")


@gpu
@pytest.mark.filterwarnings("ignore::c2conv.errors.ModelWarning")
@pytest.mark.parametrize(
    "case",
    [case for case in all_cases() if "auto" not in case.refused] if HAS_GPU else [None],
    ids=lambda case: case and case.id,
)
def test_recorded_case(case):
    assert_matches(case, on_backend(case, "auto", device="cuda"))


@gpu
@pytest.mark.filterwarnings("error::c2conv.errors.ModelWarning")
@pytest.mark.parametrize("keep_native", [(), ["Relu"]])
def test_a_trained_model_gives_caffe2s_numbers_from_many_threads(keep_native):
    digits = demo.held_out()
    model = c2conv.prepare(demo.FOLDER, device="cuda", keep_native=keep_native)
    with ThreadPoolExecutor(8) as pool:
        found = [y for (y,) in pool.map(model.run, np.array_split(digits.images, 47))]
    np.testing.assert_allclose(np.concatenate(found), digits.caffe2_probabilities, atol=1e-5)


@gpu
@pytest.mark.filterwarnings("error::c2conv.errors.ModelWarning")
def test_a_value_stays_on_the_gpu_past_a_native_operator():
    ops = [("Exp", "x", "a"), ("Tanh", "a", "b"), ("Mul", "ab", "y")]
    net = make_net([make_op(kind, [*reads], [name]) for kind, reads, name in ops], "x", "y")
    model = c2conv.prepare(net, device="cuda", keep_native=["Tanh"])
    xs = [np.random.default_rng(seed).random((seed + 1, 4096), np.float32).T for seed in range(32)]
    with ThreadPoolExecutor(8) as pool:
        for x, (y,) in zip(xs, list(pool.map(model.run, xs))):
            np.testing.assert_allclose(y, np.exp(x) * np.tanh(np.exp(x)), 1e-5)


@gpu
def test_tf32_is_off_unless_asked_for():
    a, b = np.random.default_rng(0).standard_normal((2, 512, 512), np.float32)
    net = make_net([make_op("MatMul", ["a", "b"], ["y"])], "ab", "y")
    exact = a.astype(np.float64) @ b
    errors = [
        abs(c2conv.run_model(net, [a, b], device="cuda", **options)[0] - exact).max()
        for options in ({}, {"tf32": True})
    ]
    assert errors[0] < 1e-3
    if errors[1] == errors[0]:
        pytest.skip("this GPU has no TF32")
    assert errors[1] > 10 * errors[0]


@gpu
def test_what_onnxruntime_leaves_to_the_cpu_is_named():
    net = make_net([make_op("Acos", ["x"], ["a"]), make_op("Exp", ["a"], ["y"])], "x", "y")
    with pytest.warns(c2conv.ModelWarning, match="runs 1 x Acos on the CPU"):
        c2conv.run_model(net, np.zeros(3, np.float32), device="cuda")


@gpu
def test_an_index_out_of_range_is_an_error():
    net = make_net([make_op("Gather", ["t", "i"], ["r"]), make_op("Exp", ["r"], ["y"])], "ti", "y")
    with pytest.raises(c2conv.Error, match="Gather"):
        c2conv.run_model(net, [np.ones((4, 2), np.float32), np.array([4])], device="cuda")


@gpu
def test_verify_passes_on_the_gpu():
    assert c2conv.verify(demo.FOLDER, device="cuda")


@gpu
def test_an_old_script_runs_its_net_on_the_gpu(monkeypatch):
    from c2conv.compat.python import core, workspace

    compiled, compile_ = [], cuda.CudaEngine.compile_resident
    monkeypatch.setattr(
        cuda.CudaEngine, "compile_resident", lambda *a: compiled.append(a) or compile_(*a)
    )
    digits = demo.held_out()
    init, net = (
        core.Net(c2conv.load_net(demo.FOLDER / f"{n}_net.pb")) for n in ("init", "predict")
    )
    init.RunAllOnGPU()
    net.RunAllOnGPU()
    with workspace.WorkspaceGuard("gpu"):
        workspace.RunNetOnce(init)
        workspace.FeedBlob("image", digits.images, core.DeviceOption(workspace.GpuDeviceType))
        workspace.CreateNet(net)
        workspace.RunNet(net)
        found = workspace.FetchBlob("probabilities")
    np.testing.assert_allclose(found, digits.caffe2_probabilities, atol=1e-5)
    assert compiled
