from caffe2.python import gru_cell, memonger, model_helper, rnn_cell

from tests.support.recipes import Recipe, floats, i32, op, subnet


def running_sum(first, offsets):
    """Two sequences, and a step net that is stored as text, as in old files."""
    step = [op("Mul", ["x_t", "z_t"], "t"), op("Add", ["t", "old"], "t"), op("Tanh", "t", "new")]
    outputs = [f"y{index}" for index in range(len(offsets))]
    rnn = op(
        "RecurrentNetwork",
        ["x", "z", "first"],
        [*outputs, "workspaces"],
        step_net=str(subnet(step, ["x_t", "z_t", "old"])),
        recurrent_states=["history"],
        initial_recurrent_state_ids=[2],
        link_internal=["old", "new", "x_t", "z_t"],
        link_external=["history", "history", "x", "z"],
        link_offset=[0, 1, 0, 0],
        alias_src=["history"] * len(offsets),
        alias_dst=outputs,
        alias_offset=offsets,
    )
    given = {"x": floats(4, 2, 3), "z": floats(5, 2, 3), "first": first}
    return Recipe("Loop", [rnn], given, outputs)


def built(name, builder, sizes, kinds="hc", lengths=(4, 0, 2, 9), keep=None, edit=None, **options):
    """A net from Caffe2's own builders. `keep` picks from the last layer's outputs."""
    model = model_helper.ModelHelper(name="model")
    batch = len(lengths) if lengths else 4
    given = {"x": floats(4, batch, 2)}
    for layer, size in enumerate(sizes):
        given |= {f"{kind}{layer}": floats(1, batch, size) for kind in kinds}
    states = list(given)[1:]
    if lengths:
        given["lengths"] = i32(lengths)
    model.net.AddExternalInputs(*given)
    options = {"forward_only": True, **options}
    results = builder(model, "x", lengths and "lengths", states, 2, sizes, "rnn", **options)
    weights = _weights(model)
    ops = list(model.net.Proto().op)
    if edit:
        edit(next(argument.n for argument in ops[-1].arg if argument.name == "step_net").op)
    outputs = [str(results[index]) for index in keep or {"h": (0, 1), "hc": (0, 1, 3)}[kinds]]
    return Recipe(name, ops, given, outputs, weights)


def trained(builder, sizes, kinds="hc", losses=(0,), share=False, **options):
    """Caffe2's own backward pass, after its memonger with `share`."""
    model = model_helper.ModelHelper(name="model")
    given = {"x": floats(3, 2, 2), "lengths": i32([3, 2])}
    states = [f"{kind}{layer}" for layer in range(len(sizes)) for kind in kinds]
    given |= {name: floats(*[1, 2][: 2 * ("h" in name)], sizes[int(name[1])]) for name in states}
    options["outputs_with_grads"] = losses
    results = builder(model, "x", "lengths", states, 2, sizes, "rnn", **options)
    terms = [model.net.SumElements(model.net.Sin(results[index])) for index in losses]
    found = model.AddGradientOperators([model.net.Sum(terms, "loss")])
    outputs = [str(found[name]) for name in [*states, *model.params]]
    net = model.net.Proto()
    if share:
        net = memonger.share_grad_blobs(model.net, ["loss"], set(outputs), "")
    given |= _weights(model)
    return Recipe("Trained", list(net.op), given, ["loss", *outputs], refused=["export"])


def _weights(model):
    return {
        fill.output[0]: floats(*next(a.ints for a in fill.arg if a.name == "shape"), low=-1, high=1)
        for fill in model.param_init_net.Proto().op
        if fill.output[0] in model.params
    }


def windowed():
    """A step writes an item, and reads the last three. The whole history is an output too."""
    step = [op("Tanh", "x_t", "item"), op("ReduceSum", "window", "total", axes=[0])]
    rnn = op(
        "RecurrentNetwork",
        ["x", "padding", "first"],
        ["totals", "items", "workspaces"],
        step_net=subnet(step, ["x_t", "window"]),
        recurrent_states=["items", "sums"],
        initial_recurrent_state_ids=[1, 2],
        link_internal=["window", "item", "total", "x_t"],
        link_external=["items", "items", "sums", "x"],
        link_offset=[0, 2, 1, 0],
        link_window=[3, 1, 1, 1],
        alias_src=["sums"],
        alias_dst=["totals"],
        alias_offset=[1],
    )
    given = {"x": floats(4, 2, 3), "padding": floats(2, 2, 3), "first": floats(3)}
    return Recipe("Window", [rnn], given, ["totals", "items"], refused=["export"])


def swap_states(step):
    step[2].input[0], step[2].input[1] = step[2].input[1], step[2].input[0]


def subtract_input(step):
    step[1].type = "Sub"


def swap_reset_and_update(step):
    step[0].output[0], step[0].output[1] = step[0].output[1], step[0].output[0]


def cases():
    lstm, gru = rnn_cell.LSTM, gru_cell.GRU
    yield built("LSTM", lstm, [3], forget_bias=1.0, forward_only=False)
    yield built("LSTM", lstm, [3], drop_states=True)
    yield built("LSTM", lstm, [3], lengths=None)
    yield built("LSTM", lstm, [3, 2], forget_bias=0.5)
    yield built("LSTM", lstm, [19, 16], lengths=(1, 3, 4, 1, 3, 2, 3, -1))
    extreme = built("LSTM", lstm, [3])
    yield extreme
    yield built("GRU", gru, [3], "h")
    stack = {"keep": (2, 3), "return_last_layer_only": False}
    yield built("GRU", gru, [3, 2], "h", linear_before_reset=True, drop_states=True, **stack)
    yield built("Loop", lstm, [3], keep=(0, 1, 2, 3))
    yield built("Loop", lstm, [3], edit=swap_states)
    yield built("Loop", lstm, [3], edit=subtract_input)
    yield built("Loop", gru, [3], "h", edit=swap_reset_and_update)
    yield built("Loop", rnn_cell.MILSTM, [3])
    yield built("Loop", rnn_cell.BasicRNN, [3], "h", activation="tanh")
    yield running_sum(floats(1, 2, 3), [1, -1])
    yield running_sum(floats(2, 3), [0, -2, 3])
    yield running_sum(floats(3), [-1])
    yield windowed()
    yield trained(lstm, [3], losses=(0, 1, 3), forget_bias=0.5)
    yield trained(lstm, [3, 2], drop_states=True, share=True)
    yield trained(rnn_cell.MILSTM, [2], memory_optimization=True)
    yield trained(gru, [3], "h", losses=(1,))
