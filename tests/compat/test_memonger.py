import numpy as np
import pytest

from c2conv.compat.proto import caffe2_pb2
from c2conv.compat.python import brew, core, memonger, model_helper, workspace


def tower(model, top, name):
    for index in range(5):
        layer = brew.fc(model, top, f"{name}{index}", 4, 4)
        top = brew.sum(model, [brew.relu(model, layer, layer), top], f"{name}{index}_sum")
    return top


def blobs_of(net):
    return {name for op in net.op for name in op.output}


@pytest.mark.parametrize("share_activations", [False, True])
def test_sharing_keeps_the_loss_and_the_gradients(share_activations):
    model = model_helper.ModelHelper()
    with core.NameScope("in"):
        top = tower(model, "data", "a")
    loss = model.AveragedLoss(tower(model, top, "outside"), "loss")
    model.AddGradientOperators([loss])
    grads, plain = set(model.param_to_grad.values()), model.Proto()
    shared = memonger.share_grad_blobs(
        model.net, [loss], grads, "in", {"in/a1"}, share_activations, {"in/data": [2, 4]}
    )
    gone = blobs_of(plain) - blobs_of(shared)
    assert len(blobs_of(shared)) < len(blobs_of(plain))
    assert all(name.startswith(("in/", "_in/")) for name in gone)
    assert "in/a1" not in gone
    assert share_activations or all("_grad" in name for name in gone)
    assert memonger.verify_graph_equality(plain, shared)

    workspace.RunNetOnce(model.param_init_net)
    workspace.FeedBlob("in/data", np.float32(np.arange(8).reshape(2, 4)))
    results = [
        workspace.RunNetOnce(net) and workspace.FetchBlobs([loss, *grads])
        for net in (shared, plain)
    ]
    np.testing.assert_equal(*results)


def test_no_blob_is_shared_between_cpu_and_gpu():
    model, gpu = model_helper.ModelHelper(), core.DeviceOption(caffe2_pb2.CUDA)
    top = tower(model, "data", "cpu")
    with core.DeviceScope(gpu):
        loss = model.AveragedLoss(tower(model, model.CopyCPUToGPU(top, "moved"), "gpu"), "loss")
    model.AddGradientOperators([loss])
    shared = memonger.share_grad_blobs(
        model.net, [loss], model.param_to_grad.values(), "", (), True
    )
    on_cpu, on_gpu = (
        {name for op in shared.op if op.device_option.device_type == kind for name in op.output}
        for kind in (caffe2_pb2.CPU, caffe2_pb2.CUDA)
    )
    assert on_cpu.isdisjoint(on_gpu)
    assert all(any(name.endswith("_shared") for name in side) for side in (on_cpu, on_gpu))


def test_inference_keeps_static_blobs_and_results():
    model = model_helper.ModelHelper()
    tower(model, "data", "a")
    result = memonger.optimize_interference(model.Proto(), ["a2"])
    assert {"a2", "a4_sum"} < blobs_of(result.net)
    assert len(blobs_of(result.net)) == len(result.assignments) < len(blobs_of(model.Proto()))
    assert memonger.verify_graph_equality(model.Proto(), result.net)
    workspace.RunNetOnce(model.param_init_net)
    workspace.FeedBlob("data", np.zeros((1, 4), np.float32))
    workspace.RunNetOnce(model.net)
    assert memonger.compute_statistics(result.assignments) == (160, 16 * len(result.assignments))
    result.net.op[3].input[0] = "data"
    assert not memonger.verify_graph_equality(model.Proto(), result.net)
