"""An old script on ResNet-50, which compat.py runs on both sides: `compat_script.py TASK`."""

import json
import sys
import time

import numpy as np
from caffe2.python import core, memonger, model_helper, optimizer, workspace
from caffe2.python.models import resnet


def build(batch, size, is_test, updates=False):
    model = model_helper.ModelHelper(name="resnet50")
    with core.NameScope("tower"):
        label = None if is_test else "label"
        result = resnet.create_resnet50(model, "data", 3, 1000, label, is_test, no_bias=True)
    if not is_test:
        model.AddGradientOperators([result[1]])
    if updates:
        optimizer.build_sgd(model, 1e-5, momentum=0.9)
    random = np.random.RandomState(0)
    workspace.RunNetOnce(model.param_init_net)
    for param in model.weights:
        if len(shape := workspace.FetchBlob(param).shape) > 1:
            bound = (3 / np.prod(shape[1:])) ** 0.5
            workspace.FeedBlob(param, np.float32(random.uniform(-bound, bound, shape)))
    workspace.FeedBlob("tower/label", np.int32(random.randint(0, 1000, batch)))
    workspace.FeedBlob("tower/data", np.float32(random.randn(batch, 3, size, size)))
    return model, result


def timed(model, output, runs):
    """The result is that of the second run. Over many updates, roundings add up."""
    data, times, results = workspace.FetchBlob("tower/data"), [], []
    workspace.CreateNet(model.net)
    for _ in range(1 + runs):
        start = time.perf_counter()
        workspace.FeedBlob("tower/data", data)
        workspace.RunNet(model.net)
        results.append(float(workspace.FetchBlob(output).max()))
        times.append(1000 * (time.perf_counter() - start))
    return {"first ms": times[0], "median ms": np.median(times[1:]), "result": results[1]}


def inference():
    return timed(*build(1, 224, True), 20)


def training():
    model, (_, loss) = build(2, 224, False, updates=True)
    return timed(model, loss, 5)


def memory():
    """Caffe2 never shrinks a blob, so each counts with the largest tensor that it held."""
    model, (_, loss) = build(2, 224, False)
    grads = list(map(str, model.param_to_grad.values()))
    shapes, _ = workspace.InferShapesAndTypes([model.net])
    nets = {"unshared": model.Proto()}
    for label, options in {
        "gradients": {},
        "activations": {"share_activations": True},
        "activations, with shapes": {"share_activations": True, "blob_shapes": shapes},
    }.items():
        workspace.SwitchWorkspace("empty", True)
        nets[label] = memonger.share_grad_blobs(model.net, [loss], set(grads), "tower/", **options)
        workspace.SwitchWorkspace("default")
    report, results = {}, []
    for label, net in nets.items():
        largest = {}
        for op in net.op:
            workspace.RunOperatorOnce(op)
            for name in set(op.output).difference(grads):
                largest[name] = max(largest.get(name, 0), workspace.FetchBlob(name).nbytes)
        results[1:] = [workspace.FetchBlobs([loss, *grads])]
        assert all(map(np.array_equal, results[0], results[-1])), f"{label}: other gradients"
        report[f"{label} MB"] = sum(largest.values()) / 1e6
    return {**report, "result": float(results[0][0])}


if __name__ == "__main__":
    workspace.GlobalInit(["caffe2", "--caffe2_log_level=2"])
    tasks = {task.__name__: task for task in (inference, training, memory)}
    print(json.dumps(tasks[sys.argv[1]]()))
