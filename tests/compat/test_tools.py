"""What scripts use beside nets, where Caffe2 has no printed result to compare with."""

import json
import pickle
import subprocess
import sys
import threading
import zipfile
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import onnx
import pytest

import c2conv
from c2conv.compat.proto import caffe2_pb2
from c2conv.compat.python import (
    brew,
    core,
    dyndep,
    memonger,
    model_helper,
    net_drawer,
    optimizer,
    rnn_cell,
    utils,
    workspace,
)
from c2conv.compat.python.layer_model_helper import LayerModelHelper
from c2conv.compat.python.models.download import ModelDownloader
from c2conv.compat.python.onnx import backend
from c2conv.compat.python.schema import Struct
from c2conv.compat.python.session import LocalSession
from c2conv.errors import ModelWarning


def test_a_preferred_engine_is_used_where_it_has_a_kernel():
    net = core.Net("net")
    net.Int8Quantize(net.Tanh("x", "t"), "q", Y_scale=0.1, Y_zero_point=3)
    net.Exp("x", "e")
    workspace.FeedBlob("x", np.ones(2, np.float32))
    try:
        core.SetEnginePref({caffe2_pb2.CPU: {"Int8Quantize": ["CUDNN", "DNNLOWP"]}}, {})
        core.SetOpEnginePref("Exp", {caffe2_pb2.CPU: ["DNNLOWP"]})
        created = workspace.Workspace.current.create_net(net)
    finally:
        core.SetEnginePref({}, {})
    assert [op.engine for op in created.net.ops] == ["", "DNNLOWP", ""]
    with pytest.raises(RuntimeError, match="Nothing is not a registered operator"):
        core.SetOpEnginePref("Nothing", {})


def test_feed_takes_a_tensor_that_needs_gradients():
    class Tensor:
        """Behaves as a torch tensor, which refuses to become an array until it is detached."""

        def __array__(self):
            raise RuntimeError("call detach first")

        detach = cpu = lambda self: self

        def numpy(self):
            return np.arange(3)

    workspace.FeedBlob("x", Tensor())
    assert workspace.FetchBlob("x").tolist() == [0, 1, 2]


def test_a_write_to_a_live_weight_reaches_a_net_that_has_run():
    net = core.Net("net")
    net.FC(["x", "w", "b"], "y")
    for name, shape in {"x": (1, 2), "w": (1, 2), "b": (1,)}.items():
        workspace.FeedBlob(name, np.ones(shape, np.float32))
    weight = workspace.Workspace.current.blobs["w"].tensor().data
    workspace.CreateNet(net)
    for value in (1, 5, 7):
        weight[...] = value
        workspace.RunNet(net)
        assert workspace.FetchBlob("y").item() == 2 * value + 1


def test_cancel_ends_a_wait_on_a_queue():
    workspace.RunOperatorOnce(core.CreateOperator("CreateBlobsQueue", [], "queue"))
    net = core.Net("net")
    net.Python(lambda inputs, outputs: threading.Thread(target=created.cancel).start())([], [])
    net.DequeueBlobs("queue", "x", timeout_secs=30.0)
    created = workspace.Workspace.current.create_net(net)
    with pytest.raises(RuntimeError, match="cancelled"):
        workspace.RunNet(net)


def test_a_recurrent_net_is_renamed_and_moved_with_its_step_net():
    model = model_helper.ModelHelper()
    output = rnn_cell.LSTM(model, "x", None, None, 2, 3, scope="lstm")[0]
    workspace.RunNetOnce(model.param_init_net)
    workspace.FeedBlob("x", np.float32(np.random.default_rng(0).normal(size=(4, 1, 2))))
    workspace.RunNetOnce(model.net)
    expected = workspace.FetchBlob(output)
    names = {str(blob): f"copy/{blob}" for blob in [*model.params, output]}
    for param in model.params:
        workspace.FeedBlob(names[str(param)], workspace.FetchBlob(param))
        workspace.ResetBlob(str(param))
    clone = model.net.Clone("clone", names)
    workspace.RunNetOnce(clone)
    np.testing.assert_array_equal(workspace.FetchBlob(names[str(output)]), expected)
    clone.RunAllOnGPU(3)
    steps = [arg.n for op in clone.Proto().op for arg in op.arg if arg.name == "step_net"]
    assert [step.device_option.device_id for step in steps] == [3]


def test_a_gradient_outside_a_net_refuses_an_overwritten_input():
    op = core.CreateOperator("Mul", ["a", "b"], "a")
    with pytest.raises(RuntimeError, match="needs the input 'a', which it overwrites"):
        core.GradientRegistry.GetGradientForOp(op, ["a_grad"])
    with pytest.raises(RuntimeError, match="needs the input 'a', which it overwrites"):
        core.GradientRegistry.GetBackwardPass([op], ["a"])


def test_memonger_shares_blobs_after_an_operator_of_unknown_type():
    net = core.Net("net")
    net.Tanh(net.Tanh(net.Tanh(net.Tanh(net.IndexFreeze("a", "a"), "b"), "c"), "d"), "e")
    shared = memonger.optimize_inference_for_dag(net, ["a"])
    assert shared.op[1].output == shared.op[3].output
    net.Proto().op[0].output[0] = "other"
    with pytest.raises(RuntimeError, match="it works in place"):
        memonger.optimize_inference_for_dag(net, ["a"])


def test_a_library_of_unknown_operators_is_reported(tmp_path):
    dyndep.InitOpsLibrary("@/caffe2/modules:no_file")
    (known := tmp_path / "libcaffe2_detectron_ops_gpu.so").touch()
    dyndep.InitOpsLibrary(str(known))
    (custom := tmp_path / "libcustom.so").touch()
    with pytest.warns(UserWarning, match="cannot load .*libcustom"):
        dyndep.InitOpsLibrary(str(custom))


def test_a_missing_layer_is_not_taken_for_the_operator_of_its_name():
    with pytest.raises(AttributeError, match="does not offer the layer or method Conv"):
        LayerModelHelper("model", Struct(), Struct()).Conv()


def test_zoo_models_come_from_the_local_folder(tmp_path, monkeypatch):
    monkeypatch.setenv("CAFFE2_MODELS", str(tmp_path))
    with pytest.raises(RuntimeError, match="downloads no models"):
        ModelDownloader().get_c2_model("tiny")
    (folder := tmp_path / "tiny").mkdir()
    for name, op_type in {"init": "ConstantFill", "predict": "Relu"}.items():
        net = caffe2_pb2.NetDef(op=[core.CreateOperator(op_type, [], "x")])
        (folder / f"{name}_net.pb").write_bytes(net.SerializeToString())
    (folder / "value_info.json").write_text(json.dumps({"x": [1, [2]]}))
    init, net, value_info = ModelDownloader().get_c2_model("tiny")
    assert (init.op[0].type, net.name, value_info) == ("ConstantFill", "tiny", {"x": [1, [2]]})


def scaling_model():
    return onnx.parser.parse_model("""<ir_version: 8, opset_import: ["": 13]>
        scale (float[1, 2] x) => (float[1, 2] y) <float[2] w = {2, 3}> { y = Mul(x, w) }""")


def test_the_onnx_backend_takes_other_sizes_than_a_model_declares():
    x, model = np.ones((3, 2), np.float32), scaling_model()
    assert backend.run_model(model, [x], backend="native").y.tolist() == [[2, 3]] * 3
    model.producer_name = "c2conv"  # our exports hold their sizes as constants
    with pytest.raises(c2conv.Error, match=r"must be float32\[1,2\]"):
        backend.run_model(model, [x], backend="native")


def test_the_onnx_backend_reads_weights_from_a_zip_archive(tmp_path):
    model = scaling_model()
    model.graph.initializer[0].ClearField("float_data")
    with zipfile.ZipFile(tmp_path / "model.zip", "w") as archive:
        archive.writestr("__MODEL_PROTO", model.SerializeToString())
        archive.writestr("w", np.float32([4, 5]).tobytes())
    prepared = backend.prepare_zip_archive(tmp_path / "model.zip", backend="native")
    assert prepared.run(np.ones((1, 2), np.float32)).y.tolist() == [[4, 5]]


def test_the_timeout_guard_ends_only_a_block_that_hangs():
    script = """if True:
        import time
        from c2conv.compat.python.timeout_guard import CompleteInTimeOrDie
        with CompleteInTimeOrDie(60):
            print("in time")
        with CompleteInTimeOrDie(0.01):
            time.sleep(60)
    """
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert (done.stdout, done.returncode != 0) == ("in time\n", True)
    assert done.stderr.startswith("error: the call did not finish in 0.01 s")


def test_drawings_have_a_node_for_each_value_and_keep_names_as_text():
    pydot = pytest.importorskip("pydot")
    net, odd = core.Net("net"), 'a:"<b>'
    net.Add([net.Relu(net.Tanh("x", odd), odd), net.Exp(odd, "e")], "y")
    (graph,) = pydot.graph_from_dot_data(net_drawer.GetPydotGraph(net).to_string())
    assert (len(graph.get_nodes()), len(graph.get_edges())) == (4 + 5, 9)
    assert [node.get_label() for node in graph.get_nodes()].count(json.dumps(odd)) == 2
    minimal = [net_drawer.GetPydotGraphMinimal(net, minimal_dependency=m) for m in (False, True)]
    assert [len(each.get_edges()) for each in minimal] == [4, 3]
    steps = [core.execution_step(name, net) for name in "ab"]
    plan = core.Plan(core.execution_step("both", steps, concurrent_substeps=True))
    assert [edge.get_style() for edge in net_drawer.GetPlanGraph(plan).get_edges()] == [
        "dashed"
    ] * 4


def test_a_blob_of_one_element_converts_to_a_number_and_is_otherwise_a_plain_array(monkeypatch):
    workspace.FeedBlob("lr", np.float32([[2.5]]))
    assert type(workspace.FetchBlob("lr")) is np.ndarray  # unless our command runs the script
    monkeypatch.setattr("c2conv.compat.execution.old_numpy._is_restored", True)
    lr, plain = workspace.FetchBlob("lr"), np.float32([[2.5]])
    assert (float(lr), int(lr), float(lr * 2), repr(lr)) == (2.5, 2, 5, repr(plain))
    assert (type(lr * np.ones(3)), type(lr.sum())) == (np.ndarray, np.float32)
    for protocol in (2, pickle.HIGHEST_PROTOCOL):
        assert pickle.dumps(lr, protocol) == pickle.dumps(plain, protocol)


def test_detectron_finds_its_library_and_its_statistics():
    name = "lib/libcaffe2_detectron_ops_gpu.so"
    library = next(path for folder in sys.path if (path := Path(folder, name)).exists())
    dyndep.InitOpsLibrary(str(library))
    assert str(library) in dyndep.GetImportedOpsLibraries()
    assert utils.GetGPUMemoryUsageStats()["max_by_gpu"][:8].max() == 0
    assert workspace.GetCUDAVersion() == 0


def test_a_python_operator_may_switch_workspaces_in_a_sessions_own():
    def look(inputs, outputs):
        with workspace.WorkspaceGuard("aside"):
            seen.append(workspace.HasBlob("private"))
        seen.extend([workspace.HasBlob("private"), workspace.CurrentWorkspace()])

    net, seen = core.Net("looking"), []
    net.Python(look)([net.Const(1, "private")], [])
    own = workspace.Workspace()
    LocalSession(own).run(net)
    assert seen == [False, True, workspace.CurrentWorkspace()]


def test_a_python_operator_names_an_input_that_is_no_tensor():
    workspace.FeedBlob("text", "abc")
    with pytest.raises(RuntimeError, match="input 'text' is no tensor"):
        workspace.RunOperatorOnce(core.CreatePythonOperator(print, ["text"], []))


def test_seeds_by_definition_differ_and_do_not_depend_on_the_place():
    def seeds(*names):
        net = core.Net("seeded")
        for name in names:
            net.GaussianFill([], name, shape=[1])
        net.set_rand_seed(1, sequence_seed=False, seed_on_op_def=True)
        return [op.device_option.random_seed for op in net.Proto().op]

    assert seeds("a", "b") == seeds("b", "a")[::-1]
    assert len(set(seeds("a", "b"))) == 2


@pytest.mark.parametrize(
    ("build", "option"),
    [(optimizer.build_adam, {"lars": 0.5}), (optimizer.build_adagrad, {"parameters": ["y_w"]})],
)
def test_an_option_that_caffe2_passes_over_gives_a_warning(build, option):
    model = model_helper.ModelHelper()
    model.AddGradientOperators([brew.packed_fc(model, "x", "y", 2, 1)])
    with pytest.warns(ModelWarning, match=f"as in Caffe2.*{next(iter(option))}"):
        build(model, 0.1, **option)


def test_blobs_are_reset_and_converted_from_caffe():
    blob = SimpleNamespace(num=0, shape=SimpleNamespace(dim=[2, 1]), data=[1, 2])
    workspace.FeedBlob("x", utils.CaffeBlobToNumpyArray(blob))
    assert workspace.FetchBlob("x").tolist() == [[1], [2]]
    utils.ResetBlobs(["x"])
    assert b"uninitialized" in workspace.FetchBlob("x")
