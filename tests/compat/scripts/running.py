"""Blobs, created nets, Python operators, queues and plans."""

import json

import numpy as np
from caffe2.proto import caffe2_pb2
from caffe2.python import brew, core, model_helper, workspace


def fails(action, *args, **kwargs):
    try:
        return action(*args, **kwargs)
    except (RuntimeError, ValueError) as error:
        return "RuntimeError" if isinstance(error, RuntimeError) else "ValueError"


def run(op_type, inputs, outputs, **arguments):
    op = core.CreateOperator(op_type, inputs, outputs, **arguments)
    if fails(workspace.RunOperatorOnce, op) is not True:
        return "RuntimeError"
    return [
        workspace.FetchBlob(name).tolist() for name in outputs if name not in ("handle", "spent")
    ]


def f32(*values):
    return np.array(values, "float32")


out = {}
feeds = [1, [1], np.zeros(1, "uint32"), "text", np.array(["a"]), np.zeros(2), np.float16([1])]
out["feeds"] = [fails(workspace.FeedBlob, "x", value) for value in feeds]
workspace.CreateBlob("unset")
out["unset"] = workspace.FetchBlob("unset").decode()
workspace.DeserializeBlob("y", workspace.SerializeBlob("x"))
out["serialized"] = str(workspace.FetchBlob("y").dtype)
out["absent"] = [fails(workspace.RunNet, "none"), fails(workspace.SwitchWorkspace, "none")]

model = model_helper.ModelHelper(name="net")
brew.softmax(
    model, brew.fc(model, brew.relu(model, brew.fc(model, "in", "a", 2, 2), "a"), "b", 2, 2), "p"
)
out["created"] = [fails(workspace.CreateNet, model.net)]
workspace.RunNetOnce(model.param_init_net)
for name in ("in", "a_w", "b_w"):
    workspace.FeedBlob(name, f32([1, -2], [3, 0.5]))
out["created"] += [fails(workspace.CreateNet, model.net) for _ in range(2)]
out["created"].append(workspace.HasBlob("p"))
out["runs"] = []
for name in ("in", "a_w", "b_b", "in"):
    workspace.FeedBlob(name, workspace.FetchBlob(name) / 2 + 0.25)
    workspace.RunNet("net")
    workspace.FeedBlob("in", -workspace.FetchBlob("in"))
    out["runs"].append([blob.tolist() for blob in workspace.FetchBlobs(["a", "b", "p"])])
shapes, types = workspace.InferShapesAndTypes([model.net])
out["inferred"] = [list(shapes["b"]), types["b"]]
with core.DeviceScope(core.DeviceOption(caffe2_pb2.CPU, random_seed=7)):
    noise = core.Net("noise")
    noise.GaussianFill([], "noise", shape=[2])
draws = []
for _ in range(2):
    workspace.CreateNet(noise, overwrite=True)
    draws += [workspace.RunNet(noise) and workspace.FetchBlob("noise").tolist() for _ in range(2)]
out["seeded"] = [draws[0] == draws[1], draws[0] == draws[2]]


def double(inputs, outputs):
    out["shape"] = repr(inputs[0].shape)
    outputs[0].data[...] *= 2


def peek(inputs, outputs, ws):
    outputs[0].init([2], core.DataType.INT32)
    outputs[0].data[...] = ws.blobs["v"].fetch() + inputs[0].fetch()
    ws.create_blob("made").feed(f32(9))


def broken(inputs, outputs):
    raise ValueError("broken")


workspace.FeedBlob("v", f32(1, 2))
net = core.Net("python")
net.Python(peek, pass_workspace=True)(net.Python(double)(["v"], ["v"]), ["peeked"])
workspace.RunNetOnce(net)
out["python"] = [workspace.FetchBlob(name).tolist() for name in ("v", "peeked", "made")]

out["old_iter"] = [run("Iter", [], ["count"]) for _ in range(2)]
workspace.FeedBlob("total", f32(1, 1))
out["accumulated"] = run("Accumulate", ["v"], ["total"], gamma=0.5)
out["queue"] = [
    run("CreateBlobsQueue", [], ["handle"], capacity=3, num_blobs=1),
    *(
        workspace.FeedBlob("spent", f32(n)) and run("EnqueueBlobs", ["handle", "spent"], ["spent"])
        for n in range(3)
    ),
    run("DequeueBlobs", ["handle"], ["got"]),
    run("CloseBlobsQueue", ["handle"], []),
    run("SafeDequeueBlobs", ["handle"], ["got", "done"], num_records=3),
    run("SafeDequeueBlobs", ["handle"], ["got", "done"]),
    run("DequeueBlobs", ["handle"], ["got"]),
    workspace.FeedBlob("spent", f32(4))
    and run("SafeEnqueueBlobs", ["handle", "spent"], ["spent", "done"]),
    run("CreateBlobsQueue", [], ["handle"], capacity=1, num_blobs=1),
    run("DequeueBlobs", ["handle"], ["got"], timeout_secs=0.05),
]
late = core.Net("late")
late.DequeueBlobs("handle", "got", timeout_secs=0.01)
workspace.CreateNet(late)
out["allowed"] = workspace.RunNet(late, allow_fail=True)
run("CreateCounter", [], ["handle"], init_count=2)
kinds = ["CountDown", "CountDown", "CheckCounterDone", "CountDown", "CountUp", "RetrieveCount"]
out["counter"] = [run(kind, ["handle"], ["seen"]) for kind in kinds]
out["counter"].append(run("ResetCounter", ["handle"], ["seen"], init_count=5))
workspace.RunOperatorOnce(core.CreateOperator("CreateMutex", [], "mutex"))
saved = {name: workspace.SerializeBlob(name) for name in ("mutex", "handle")}
for name, data in saved.items():
    workspace.ResetBlob(name)
    workspace.DeserializeBlob(name, data)
out["saved"] = [run("RetrieveCount", ["handle"], ["seen"]), [data.hex() for data in saved.values()]]
out["saved"].append(run("AtomicIter", ["mutex", "count"], ["count"]))
workspace.FeedBlob("yes", np.array([True]))
run("CreateAtomicBool", [], ["handle"])
out["flag"] = [run("CheckAtomicBool", ["handle"], ["seen"])]
run("ConditionalSetAtomicBool", ["handle", "yes"], [])
out["flag"].append(run("CheckAtomicBool", ["handle"], ["seen"]))


def counted(build):
    """How often a plan runs a net."""
    init, tick = core.Net("init"), core.Net("tick")
    tick.AtomicIter([init.CreateMutex([], "mutex"), init.Const(np.zeros(1, "int64"), "n")], "n")
    enough = tick.GE(["n", init.Const(np.full(1, 3, "int64"), "three")], "enough")
    workspace.RunNetOnce(init)
    return [fails(workspace.RunPlan, build(tick, enough)), workspace.FetchBlob("n").tolist()]


step = core.execution_step
failing = core.Net("failing")
failing.Python(broken)([], [])
out["broken"] = fails(workspace.RunNetOnce, failing)
out["plans"] = [
    counted(lambda net, stop: step("s", [step("t", net, num_iter=2), net], num_iter=3)),
    counted(lambda net, stop: step("s", net, num_iter=0)),
    counted(lambda net, stop: step("s", [net, net], should_stop_blob=stop)),
    counted(lambda net, stop: step("s", [net, net], should_stop_blob=stop)),
    counted(lambda net, stop: step("s", net, should_stop_blob=stop, only_once=True)),
    counted(lambda net, stop: step("s", [step("t", net, num_iter=20)], num_concurrent_instances=3)),
    counted(lambda net, stop: step("s", [net, net], num_iter=4, concurrent_substeps=True)),
    counted(lambda net, stop: step("s", core.Net("idle"), report_net=net, report_interval=9)),
    counted(lambda net, stop: step("s", [net, failing, net])),
    counted(lambda net, stop: step("s", net, should_stop_blob=core.BlobReference("n"))),
]
print(json.dumps(out))
