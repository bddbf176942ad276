"""Cloning, devices, gradients outside a net, costs, shapes, predictors and other tools."""

import json
import os
import tempfile

import numpy as np
from caffe2.proto import caffe2_pb2
from caffe2.python import brew, core, memonger, model_helper, scope, workspace
from caffe2.python import predictor_constants as constants
from caffe2.python.functional import Functional
from caffe2.python.predictor import predictor_exporter, predictor_py_utils

RANDOM = np.random.RandomState(0)


def feed(**shapes):
    for name, shape in sorted(shapes.items()):
        workspace.FeedBlob(name, RANDOM.randn(*shape).astype("float32"))


def values(blob):
    return workspace.FetchBlob(blob).tolist()


def ops(proto):
    return [" ".join([op.type, *op.input, ">", *op.output]) for op in proto.op]


def raised(action, *args):
    try:
        action(*args)
    except (AssertionError, RuntimeError) as error:
        return (isinstance(error, AssertionError) and "assertion") or "runtime"


out = {}
net, branch = core.Net("net"), core.Net("branch")
left, right = net.Split(net.Relu("x", "r"), ["left", "right"])
total = net.Add([net.Tanh(left, left), right], "total")
out["cut_in_operator"] = raised(net.ClonePartial, "part", [left], [total])
part, _ = net.ClonePartial("part", [(left, "a"), (right, "b")], [total])
masked = net.Clone("masked", op_id_mask=[1, 3], update_external_list=True).Proto()
bound, names = core.clone_and_bind_net(net, "bound", "copy/", {"x": "y"})
out["clones"] = [ops(part.Proto()), list(masked.external_input), ops(bound.Proto()), names]
branch.Relu(total, "z")
net.If("flag", [], then_net=branch.Proto())
out["nested"] = ops(net.Clone("renamed", {"total": "sum"}).Proto().op[-1].arg[0].n)
net = core.Net("net")
net.Tanh(net.Relu("x", "r"), "y")
net.reroute_tensor("r", core.CreateOperator("Exp", "r", "e"), [net.Proto().op[1]])
out["rerouted"] = ops(net.Proto())

gpu, other_gpu = (core.DeviceOption(caffe2_pb2.CUDA, index) for index in (1, 2))
init, net = core.Net("init"), core.Net("net")
init.ConstantFill([], "w", shape=[2])
with core.DeviceScope(gpu):
    init.Relu("w", "unused")
    net.Concat([net.Mul(["x", "w"], "a"), "w"], ["joined", "sizes"])
net.Relu("joined", "far", device_option=other_gpu)
net.Split(["far", "sizes"], ["p", "q"])
nets, devices = core.InjectDeviceCopiesAmongNets([init, net])
out["copies"] = [ops(each.Proto()) for each in nets], {n: d.device_id for n, d in devices.items()}
with core.DeviceScope(core.DeviceOption(0, extra_info=["b"])):  # noqa: SIM117
    with core.DeviceScope(core.DeviceOption(0, extra_info=["c", "a"])):
        out["extra_info"] = list(scope.CurrentDeviceScope().extra_info)


@core.GradientRegistry.RegisterGradient("Triple")
def triple_gradient(op, upstream):
    result = op.input[0] + "_grad"
    return core.CreateOperator("Scale", upstream[0], result, scale=3.0), [result]


feed(x=(2, 3), a=(2, 3), b=(2, 3), y_grad=(2, 3))
forward = [core.CreateOperator("Triple", "x", name) for name in "ab"]
forward.append(core.CreateOperator("Mul", ["a", "b"], "y"))
backward, grads = core.GradientRegistry.GetBackwardPass(forward, {"y": "y_grad"})
workspace.RunOperatorsOnce(backward)
out["custom_gradient"] = values(grads["x"])
backward, grads = core.GradientRegistry.GetGradientForOp(forward[-1], ["y_grad"])
workspace.RunOperatorsOnce(backward)
out["one_gradient"] = [values(grad) for grad in grads]

feed(x=(2, 4, 5, 5), w=(6, 2, 3, 3), m=(7, 100), v=(7,), c=(4,), left=(3, 2, 4), right=(3, 4, 5))
for kind, inputs, arguments in [
    *(
        (kind, ["x"], {})
        for kind in ["Gelu", "HardSigmoid", "LeakyRelu", "Relu", "ReluN", "ThresholdedRelu"]
    ),
    *((kind, ["x", "x"], {}) for kind in ("Add", "Sub", "Mul", "Div", "Concat")),
    ("Sum", ["x", "x", "x"], {}),
    ("Split", ["x"], {}),
    ("SpatialBN", ["x", "c", "c", "c", "c"], {"is_test": 1}),
    ("Conv", ["x", "w"], {"kernel": 3, "group": 2, "stride": 2}),
    ("FC", ["x", "m", "v"], {}),
    ("BatchMatMul", ["left", "right"], {}),
]:
    op = core.CreateOperator(kind, inputs, "y", **arguments)
    out[f"cost of {kind}"] = list(workspace.GetOperatorCost(op, inputs))

net = core.Net("net")
count = net.ConstantFill([], "count", shape=[1], dtype=core.DataType.INT64)
rate = net.LearningRate(count, "rate", base_lr=0.1, policy="fixed")
net.MomentumSGDUpdate(["g", "m", rate, "w"], ["step", "m", "w"])
net.Relu("w", "after_update")
net.Unique(count, "distinct")
out["shapes"] = workspace.InferShapesAndTypes([net], {name: [2, 3] for name in "gmw"})[0]


def counter(start):
    seen = []

    def count_runs(inputs, outputs):
        seen.append(None)
        outputs[0].feed(np.array(start + len(seen)))

    return count_runs


net = core.Net("net")
net.Python((counter, [10], {}))([], "runs")
out["builders"] = []
for runs in (3, 2):
    workspace.CreateNet(net, overwrite=True)
    workspace.RunNet(net, runs)
    out["builders"].append(values("runs"))

workspace.StartImmediate(i_know=True)
net.Scale(net.ConstantFill([], "ones", shape=[2], value=1.0), "twos", scale=2.0)
out["immediate"] = [workspace.FetchImmediate("twos").tolist(), workspace.HasBlob("twos")]
workspace.StopImmediate()
best = Functional.TopK(np.array([1, 3, 2], "float32"), k=2)
out["functional"] = [[each.tolist() for each in best], best["output_1"].tolist()]

model = model_helper.ModelHelper(name="model")
mixed = brew.group_conv_deprecated(model, "x", "mixed", 4, 2, 3, group=2)
mean, _ = brew.moments_with_running_stats(model, mixed, "moments", 2)
brew.fc(model, brew.relu(model, mean, "active"), "y", 2, 3, axis=0)
workspace.RunNetOnce(model.param_init_net)
feed(**{str(param): workspace.FetchBlob(param).shape for param in model.params})
freeing = memonger.release_blobs_when_used(model.Proto(), {"active"})
out["freed"] = sorted(
    op.input[0] for op in freeing.op if op.type == "Free" and "_split_" not in op.input[0]
)
workspace.RunNetOnce(freeing)
meta = predictor_exporter.PredictorExportMeta(model.net, model.params, ["x"], ["y"])
x, expected = workspace.FetchBlob("x"), values("y")
with tempfile.TemporaryDirectory() as folder:
    path = os.path.join(folder, "predictor.minidb")
    predictor_exporter.save_to_db("minidb", path, meta)
    workspace.ResetWorkspace()
    predictor = predictor_exporter.prepare_prediction_net(path, "minidb")
    saved = predictor_exporter.load_from_db(path, "minidb")
workspace.FeedBlob("x", x)
workspace.RunNetOnce(predictor)
key = constants.predictor_constants.PARAMETERS_BLOB_TYPE
out["predictor"] = [expected, values("y"), list(predictor_py_utils.GetBlobs(saved, key))]
out["predictor_nets"] = {entry.key: ops(entry.value)[-1] for entry in saved.nets}
print(json.dumps(out))
