"""Every optimizer, on a model with dense and sparse gradients; and stacked LSTMs."""

import json

import numpy as np
from caffe2.python import brew, core, model_helper, optimizer, rnn_cell, workspace
from caffe2.python.modeling.initializers import Initializer


def start(model, **feeds):
    random = np.random.RandomState(1)
    workspace.ResetWorkspace()
    workspace.RunNetOnce(model.param_init_net)
    shapes = {str(param): workspace.FetchBlob(param).shape for param in model.params}
    for name, shape in sorted({**shapes, **feeds}.items()):
        is_shape = isinstance(shape, tuple)
        workspace.FeedBlob(name, random.randn(*shape).astype("float32") if is_shape else shape)


def trained(build, sparse=True, dense=True):
    optimizer.reset_optimizer_instance_count()
    model = model_helper.ModelHelper(name="model")
    rows = core.BlobReference("rows")
    if sparse:
        table = model.create_param("table", [4, 3], Initializer("XavierFill"))
        rows = model.net.Add([model.Gather([table, "ids"], "a"), model.Gather([table, "ids"], "b")])
    if dense:
        rows = brew.fc(model, brew.tanh(model, brew.fc(model, rows, "h", 3, 2), "h"), "y", 2, 3)
    model.AddGradientOperators([model.SoftmaxWithLoss([rows, "label"], ["p", "loss"])[1]])
    built = build(model)
    start(model, rows=(3, 3), ids=np.array([2, 0, 2], "int32"), label=np.array([0, 1, 2], "int32"))
    workspace.CreateNet(model.net)
    workspace.RunNet(model.net, 3)
    state = sorted(map(str, built.get_auxiliary_parameters().local))
    values = [workspace.FetchBlob(name).ravel().tolist() for name in model.params + state]
    return [state, values, workspace.FetchBlob("optimizer_iteration").tolist()]


def decayed(model):
    optimizer.add_weight_decay(model, 0.1)
    return optimizer.build_sgd(model, 0.1, policy="inv", gamma=0.5, power=0.75)


o = optimizer
out = {
    "sgd": trained(decayed),
    "momentum": trained(lambda m: o.build_sgd(m, 0.1, momentum=0.9, nesterov=False)),
    "clipped": trained(lambda m: o.build_sgd(m, 0.1, max_gradient_norm=0.1, allow_lr_injection=1)),
    "lars": trained(lambda m: o.build_sgd(m, 0.1, lars=0.5, sparse_dedup_aggregator="mean")),
    "adagrad": trained(lambda m: o.build_adagrad(m, 0.1, weight_decay=0.2)),
    "adagrad_decay": trained(lambda m: o.build_adagrad(m, 0.1, decay=0.5), sparse=False),
    "adagrad_rows": trained(lambda m: o.build_adagrad(m, 0.1, rowWise=True), dense=False),
    "adam": trained(lambda m: o.build_adam(m, 0.1, policy="step", stepsize=2, gamma=0.5)),
    "adam_rows": trained(lambda m: o.build_adam(m, 0.1, rowWise=True), dense=False),
    "adadelta": trained(lambda m: o.build_adadelta(m, 0.5)),
    "rms_prop": trained(lambda m: o.build_rms_prop(m, 0.1, momentum=0.5), sparse=False),
}
out["rate"] = workspace.FetchBlob("RmsPropOptimizer_0_lr_cpu").tolist()

for key, lengths, sizes, used, options in [
    ("stacked", "lengths", [2, 3], [0], {}),
    ("last", None, 2, [1], {"outputs_with_grads": [1]}),
    ("dropped", "lengths", 2, [0, 2], {"outputs_with_grads": [0, 2], "drop_states": True}),
]:
    model = model_helper.ModelHelper(name=key)
    with core.NameScope("s"):
        states = rnn_cell.LSTM(model, "x", lengths, None, 2, sizes, scope="lstm", **options)
    losses = [model.net.SumElements(model.net.Sqr(states[index])) for index in used]
    grads = model.AddGradientOperators([model.net.Sum(losses, "loss")])
    start(model, **{"s/x": (3, 2, 2), "s/lengths": np.array([3, 1], "int32")})
    workspace.RunNetOnce(model.net)
    wanted = [*map(str, model.params), "s/x"]
    out[key] = {name: workspace.FetchBlob(grads[name]).ravel().tolist() for name in wanted}
    out[key]["states"] = [[str(s), workspace.FetchBlob(s).ravel().tolist()] for s in states]

net = core.Net("in_place")
total = net.Sum([net.Relu(net.Mul(["x", "x"], "a"), "a"), net.Tanh("x", "b"), "x"], "y")
net.Add([net.Scale(total, total, scale=2.0), "bias"], total, broadcast=1)
grads = net.AddGradientOperators([net.Sigmoid(total, "z")])
workspace.FeedBlob("x", np.array([[0.1, -0.2], [0.3, 0.4]], "float32"))
workspace.FeedBlob("bias", np.array([0.5, -1], "float32"))
workspace.RunNetOnce(net)
out["in_place"] = {
    n: [str(grads[n]), workspace.FetchBlob(grads[n]).tolist()] for n in ("x", "bias")
}
out["second_pass"] = str(net.AddGradientOperators([net.Exp("x", "other")])["x"])
print(json.dumps(out))
