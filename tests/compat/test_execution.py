import warnings

import numpy as np
import pytest

import c2conv
from c2conv.backend.engines import cuda
from c2conv.backend.engines.ort import OrtEngine
from c2conv.compat.execution import devices
from c2conv.compat.execution.workspaces import Workspace
from c2conv.compat.proto import caffe2_pb2
from c2conv.compat.python import core, workspace

RANDOM = np.random.default_rng(0)


def feed(name, *shape):
    workspace.FeedBlob(name, array := np.float32(RANDOM.normal(size=shape)))
    return array


@pytest.fixture
def compiled(monkeypatch):
    """The inputs and outputs of each model that onnxruntime compiles."""
    seen, original = [], OrtEngine.compile

    def compile_(engine, model):
        seen.append((len(model.graph.inputs), len(model.graph.outputs)))
        return original(engine, model)

    monkeypatch.setattr(OrtEngine, "compile", compile_)
    return seen


@pytest.fixture
def layer():
    net = core.Net("layer")
    net.FC(["x", "w", "b"], "hidden", engine="NNPACK").Tanh([], "y")
    net.RunAllOnIDEEP()
    feed("x", 2, 3), feed("w", 4, 3), feed("b", 4)
    workspace.CreateNet(net)
    return net


def expected_hidden():
    x, w, b = workspace.FetchBlobs("xwb")
    return x @ w.T + b


def assert_blob(name, expected):
    np.testing.assert_allclose(workspace.FetchBlob(name), expected, 1e-5, 1e-6)


def test_new_data_needs_no_new_compile(layer, compiled):
    for rows in (2, 5, 2):
        feed("x", rows, 3)
        workspace.RunNet(layer)
        assert_blob("y", np.tanh(expected_hidden()))
    assert compiled == [(1, 1)]


def test_a_hidden_blob_has_the_value_of_its_run_and_becomes_an_output(layer, compiled):
    for _ in range(4):
        workspace.RunNet(layer)
        expected = expected_hidden()
        feed("x", 2, 3)
        assert_blob("hidden", expected)
    assert compiled == [(1, 1), (1, 2)]


def test_a_weight_that_changes_is_an_input_until_it_settles(layer, compiled):
    for _ in range(3):
        feed("w", 4, 3)
        workspace.RunNet(layer)
        assert_blob("y", np.tanh(expected_hidden()))
    assert compiled == [(1, 1), (2, 1)]
    workspace.RunNet(layer, 40)
    assert compiled[2:] == [(1, 1)]
    assert_blob("y", np.tanh(expected_hidden()))


def update_rows(table, before=()):
    workspace.FeedBlob("one", np.float32([1]))
    workspace.FeedBlob("ids", np.int32([1]))
    workspace.FeedBlob("rows", np.ones((1, 3), np.float32))
    update = core.CreateOperator("ScatterWeightedSum", [table, "one", "ids", "rows", "one"], table)
    workspace.RunNetOnce(caffe2_pb2.NetDef(op=[*before, update]))


def test_a_sparse_update_works_in_place_unless_something_holds_the_table(layer):
    blobs, old = Workspace.current.store.blobs, workspace.FetchBlob("w")
    table = blobs["w"]
    update_rows("w", [core.CreateOperator("Gather", ["w", "ids"], "picked")])
    assert blobs["w"] is table
    assert_blob("picked", old[1:2])

    update_rows("w", [core.CreateOperator("Copy", "w", "copy")])
    assert_blob("copy", old + [[0], [1], [0], [0]])

    workspace.RunNet(layer)
    expected = expected_hidden()
    update_rows("w")
    assert_blob("hidden", expected)
    workspace.RunNet(layer)
    assert_blob("y", np.tanh(expected_hidden()))
    assert_blob("w", old + [[0], [3], [0], [0]])


def test_concurrent_updates_are_not_lost():
    workspace.FeedBlob("total", np.zeros(20_000, np.float32))
    workspace.FeedBlob("one", np.float32([1]))
    net = core.Net("add")
    net.Add(["total", "one"], "total")
    steps = [core.execution_step("adding", net, num_iter=100) for _ in range(4)]
    workspace.RunPlan(core.execution_step("all", steps, concurrent_substeps=True))
    assert_blob("total", 400)


def test_a_failing_step_stops_those_that_wait_or_loop():
    init, waits, loops, fails = map(core.Net, ["init", "waits", "loops", "fails"])
    waits.DequeueBlobs(init.CreateBlobsQueue([], "queue"), "item")
    never = loops.Const(False, "never")
    fails.Sleep([], [], ms=20)
    fails.Fail([], [])
    steps = [waits, core.execution_step("forever", loops, should_stop_blob=never), fails]
    workspace.RunNetOnce(init)
    job = workspace.RunPlanInBackground(core.execution_step("all", steps, concurrent_substeps=True))
    job._outcome.exception(timeout=30)
    assert job.is_done()
    with pytest.raises(RuntimeError, match=r"Fail .* it always fails"):
        job.is_succeeded()


def test_a_lone_model_cannot_wait_on_a_queue_or_call_python():
    net = core.Net("waits")
    net.AddExternalOutput(net.Add([net.CreateBlobsQueue([], "q").DequeueBlobs([], "y"), "x"], "z"))
    with pytest.raises(c2conv.Error, match="would wait forever"):
        c2conv.run_model(net.Proto(), np.float32([1]), backend="native")
    net = core.Net("calls")
    net.Python(print)("x", "y")
    with pytest.raises(c2conv.Error, match="Python: no native kernel"):
        c2conv.prepare(net.Proto(), backend="native")


def test_a_cuda_scope_without_a_gpu_runs_on_the_cpu_and_says_so_once(monkeypatch):
    monkeypatch.setattr(devices, "gpu_count", lambda: 0)
    devices._warn_of_missing_gpu.cache_clear()
    gpu = core.DeviceOption(caffe2_pb2.CUDA, 7)
    with core.DeviceScope(gpu), warnings.catch_warnings(record=True, action="always") as said:
        x = feed("x", 3)
        workspace.RunOperatorOnce(core.CreateOperator("Negative", "x", "y"))
    assert ["run on the CPU" in str(warning.message) for warning in said] == [True]
    assert_blob("y", -x)


def test_a_gpu_that_a_machine_with_gpus_lacks_is_an_error_only_where_it_would_run(monkeypatch):
    monkeypatch.setattr(devices, "gpu_count", lambda: 1)
    monkeypatch.setattr(cuda, "gpu_names", lambda: ["a GPU"])
    with core.DeviceScope(core.DeviceOption(caffe2_pb2.CUDA, 7)):
        x, w, b = feed("x", 2, 3), feed("w", 4, 3), feed("b", 4)
        (net := core.Net("dense")).FC(["x", "w", "b"], "y")
    workspace.RunNetOnce(net)  # on native kernels, as training is
    assert_blob("y", x @ w.T + b)
    workspace.CreateNet(net)
    with pytest.raises(RuntimeError, match="cuda:7: the last GPU is cuda:0"):
        workspace.RunNet(net)


def test_a_large_momentum_update_reaches_a_created_net_and_spares_earlier_values():
    x, w, b, grad = feed("x", 2, 256), feed("w", 128, 256), feed("b", 128), feed("g", 128, 256)
    workspace.FeedBlob("v", velocity := np.zeros_like(w))
    workspace.FeedBlob("lr", np.float32([0.5]))
    (dense := core.Net("dense")).FC(["x", "w", "b"], "y")
    update = core.Net("update")
    update.Reshape("w", ["before", "shape"], shape=[-1])
    update.MomentumSGDUpdate(["g", "v", "lr", "w"], ["step", "v", "w"], momentum=0.25)
    workspace.CreateNet(dense)
    for _ in range(3):
        workspace.RunNet(dense)
        np.testing.assert_allclose(workspace.FetchBlob("y"), x @ w.T + b, atol=1e-3)
        for _ in range(2):
            workspace.RunNetOnce(update)
            np.testing.assert_allclose(workspace.FetchBlob("before"), w.ravel(), atol=1e-5)
            velocity = 0.25 * velocity + 0.5 * grad
            w = w - velocity


def test_files_go_under_the_root_folder(tmp_path):
    x = feed("a/../../x", 2)
    database = {"db": "saved.minidb", "db_type": "minidb"}
    workspace.RunOperatorOnce(core.CreateOperator("Print", "a/../../x", [], to_file=1))
    workspace.RunOperatorOnce(core.CreateOperator("Save", "a/../../x", [], **database))
    assert sorted(path.name for path in tmp_path.iterdir()) == ["a_.._.._x.log", "saved.minidb"]
    workspace.ResetWorkspace()
    workspace.RunOperatorOnce(core.CreateOperator("Load", [], [], load_all=1, **database))
    assert_blob("a/../../x", x)


def test_a_branch_reads_and_writes_the_workspace():
    then, net, x = core.Net("then"), core.Net("outer"), feed("x", 2)
    then.Negative("x", "x")
    net.If(net.Const(True), [], then_net=then.Proto())
    net.FC([net.ExpandDims("x", "row", dims=[0]), "w", "b"], "y")
    w, b = feed("w", 1, 2), feed("b", 1)
    workspace.CreateNet(net)
    workspace.RunNet(net, 3)
    assert_blob("y", [b - w @ x])


def test_average_precision_covers_the_earlier_runs_of_a_net():
    net = core.Net("precision")
    net.APMeter(["scores", "labels"], "precision")
    found = []
    for run, (scores, labels) in enumerate([([0.9, 0.1], [0, 1]), ([0.5], [1])]):
        workspace.FeedBlob("scores", np.float32(scores)[:, None])
        workspace.FeedBlob("labels", np.int32(labels)[:, None])
        if not run:
            workspace.CreateNet(net)
        workspace.RunNet(net)
        found.append(workspace.FetchBlob("precision").item())
    assert found == pytest.approx([1 / 2, (1 / 2 + 2 / 3) / 2])
