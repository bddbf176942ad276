"""Branches and loops, as steps and as operators, with the gradient of a branch."""

import json

import numpy as np
from caffe2.python import brew, control, core, model_helper, workspace
from caffe2.python.net_builder import NetBuilder, ops

out, log = {}, []


def logged(action):
    del log[:]
    action()
    return list(log)


def note(net, *blobs):
    net.Python(lambda inputs, _: log.append([x.data.tolist() for x in inputs]))(list(blobs), [])


def make_net(build):
    net = core.Net("net")
    result = build(net)
    if result is not None:
        net.AddExternalOutput(result)
    return net


# Each step runs twice, since the stop blobs of its first run must not end the second.
start = make_net(lambda net: net.Const(0, "n"))
count = make_net(lambda net: note(net, net.Add(["n", net.Const(1)], "n")))
mark = make_net(lambda net: note(net))
is_small = make_net(lambda net: net.LT(["n", net.Const(2)]))
is_large = make_net(lambda net: net.GE(["n", net.Const(2)], "is_large"))
either = control.MergeConditionNets("either", [is_large, is_small], "Or")
for name, step in {
    "For": control.For("a", [count, mark], 2),
    "While": control.While("a", is_small, count),
    "Until": control.Until("a", is_large, [count, mark]),
    "Until a blob": control.Do(
        "a", is_large, control.Until("b", "is_large", [count, is_large, mark])
    ),
    "DoWhile": control.DoWhile("a", is_large, count),
    "DoUntil": control.DoUntil("a", is_large, [count, mark]),
    "If": control.If("a", is_large, count, mark),
    "IfNot": control.IfNot("a", is_large, count, mark),
    "Switch": control.Switch("a", (is_small, count), (is_large, mark), (either, count)),
    "DoParallel": control.DoParallel("a", control.Do("b", mark), control.For("c", mark, 2)),
}.items():
    twice = control.For("twice", [control.Do("start", start), step], 2)
    out[name] = logged(lambda twice=twice: workspace.RunPlan(core.Plan(twice)))

with NetBuilder() as block, ops.loop(4) as outer:
    with ops.If(ops.EQ([outer.iter(), ops.Const(0)])) as branch:
        note(ops, ops.Const(-1))
    with (
        branch.Elif(ops.LT([outer.iter(), ops.Const(3)])) as branch,
        ops.loop(outer.iter()) as inner,
    ):
        note(ops, outer.iter(), inner.iter())
    with branch.Else():
        note(ops, ops.Const(-2))
    with ops.stop_guard() as guard:
        ops.stop_if(ops.GT([outer.iter(), ops.Const(1)]))
        note(ops)
    note(ops, guard.has_stopped())
plan = core.Plan(core.to_execution_step(block))
out["blocks"] = logged(lambda: workspace.RunPlan(plan))
out["rebuilt plan"] = logged(lambda: workspace.RunPlan(core.Plan.create_from_proto(plan.Proto())))

with NetBuilder(_use_control_ops=True) as block:
    n, total = ops.Const(0), ops.Const(0)
    with ops.WhileNet():
        with ops.Condition():
            ops.LT([ops.Add([n, ops.Const(1)], n), ops.Const(4)])
        square = ops.Mul([n, n])
        with ops.IfNet(ops.NE([n, ops.Const(2)])):
            note(ops, ops.Add([total, square], total))
        with ops.Else():
            note(ops)
out["operators"] = logged(lambda: workspace.RunNetOnce(block.get()[0]))
out["left"] = [workspace.FetchBlob(total).tolist(), workspace.HasBlob(str(square))]

model, body, test, then, otherwise = (model_helper.ModelHelper(name) for name in "abcde")
body.net.Scale("x", "x", scale=2.0)
test.net.LT(["x", "limit"], "go")
brew.loop(model, "go", ["x", "limit"], body, test)
workspace.FeedBlob("x", np.float32([3]))
workspace.FeedBlob("limit", np.float32([20]))
workspace.RunNetOnce(model.net)
out["brew.loop"] = workspace.FetchBlob("x").tolist()

model = model_helper.ModelHelper("branches")
then.net.Tanh(then.net.Mul(["x", "w"]), "y")
otherwise.net.Mul(["x", "x"], "y")
brew.cond(model, "go", ["x", "w", "y"], then, otherwise)
gradients = model.AddGradientOperators(["y"])
workspace.FeedBlob("x", np.float32([0.5, -1]))
workspace.FeedBlob("w", np.float32([2, 0.25]))
for go in (True, False):
    workspace.FeedBlob("go", np.array(go))
    workspace.RunNetOnce(model.net)
    out[f"brew.cond {go}"] = [workspace.FetchBlob(gradients[b]).tolist() for b in ("x", "w")]

# A gradient Do gets the workspaces of the forward ones back, the latest first.
net, forward, backward = core.Net("scopes"), core.Net("forward"), core.Net("backward")
scope, names = net.CreateScope([]), {"inner_blobs": ["inner"], "outer_blobs_idx": [0]}
forward.Negative("inner", "local")
note(backward, "inner", "local")
for value in (1.0, 2.0):
    net.Do(
        [net.Const(value, "x"), scope], [scope], net=forward.Proto(), copy_external_blobs=1, **names
    )
for _ in range(2):
    note(net, net.HasScope(scope))
    net.Do([scope], [scope], net=backward.Proto())
    net.Proto().op[-1].is_gradient_op = True
note(net, net.HasScope(scope))
out["scopes"] = logged(lambda: workspace.RunNetOnce(net))

net, body = core.Net("counted"), core.Net("body")
turn, go, x = body.AddExternalInput("turn", "go", "carried")
note(body, turn, x)
body.AddExternalOutput(body.Copy(go), body.Scale(x, scale=3.0))
net.ONNXWhile(
    [net.Const(3), net.Const(True), net.Const([1.0])], 1, body=body.Proto(), has_trip_count=1
)
out["ONNXWhile"] = logged(lambda: workspace.RunNetOnce(net))

print(json.dumps(out))
