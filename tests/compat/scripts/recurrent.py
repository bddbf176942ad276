"""Every kind of recurrent cell: its parameters' names, its outputs and its gradients."""

import json

import numpy as np
from caffe2.proto import hsm_pb2
from caffe2.python import core, gru_cell, hsm_util, model_helper, recurrent, rnn_cell, workspace
from caffe2.python.attention import AttentionType

STEPS, BATCH, SIZE = 3, 2, 2
x, lengths, encoded, spans = map(core.BlobReference, ["x", "lengths", "encoded", "spans"])
states = [core.BlobReference(f"state{index}") for index in range(7)]


def observed(build, trains=True):
    """`build` returns some outputs, of which a loss uses the first."""
    model, random = model_helper.ModelHelper(name="model"), np.random.RandomState(0)
    outputs = build(model)
    found = {}
    if trains:
        found = model.AddGradientOperators([model.net.SumElements(model.net.Sin(outputs[0]))])
    workspace.ResetWorkspace()
    workspace.RunNetOnce(model.param_init_net)
    shapes = {str(name): workspace.FetchBlob(name).shape for name in model.params}
    shapes.update(dict.fromkeys(map(str, states), (1, BATCH, SIZE)))
    shapes.update(x=(STEPS, BATCH, SIZE), encoded=(4, BATCH, SIZE))
    for name, shape in sorted(shapes.items()):
        workspace.FeedBlob(name, random.uniform(-1, 1, shape).astype("float32"))
    for name, values in (lengths, [3, 2]), (spans, [2, 4]), ("time", [0]):
        workspace.FeedBlob(name, np.array(values, "int32"))
    for _ in range(2):
        workspace.RunNetOnce(model.net)

    def summary(name):
        values = workspace.FetchBlob(name)
        return [list(values.shape), float(values.ravel() @ np.cos(np.arange(values.size)))]

    return {
        "parameters": list(map(str, model.params)),
        "weights": list(map(str, model.weights)),
        "outputs": list(map(summary, outputs)),
        "gradients": {name: summary(found[name]) for name in sorted(shapes) if name in found},
    }


def layer(builder, firsts=None, sizes=SIZE, scope="rnn", **options):
    return lambda model: builder(model, x, lengths, firsts, SIZE, sizes, scope, **options)


def stack(residual):
    cells = [rnn_cell.LSTMCell(SIZE, SIZE, 0.5, False, name=name) for name in (None, "b", "c")]
    cells = [rnn_cell.DropoutCell(cell, 0.0, is_test=False) for cell in cells]
    return rnn_cell.MultiRNNCell(cells, residual, name="stack")


def over_sequence(cell, count, indices):
    def build(model):
        listed = [2 * index for index in indices]
        output, every = cell.apply_over_sequence(model, x, lengths, states[:count], listed)
        return [output, *every]

    return build


def attending(kind):
    arguments = x, lengths, *states[:3], SIZE, encoded, spans, SIZE, SIZE, "attend", kind, [4]
    return lambda model: rnn_cell.LSTMWithAttention(model, *arguments)[4::-1]


def attentive_stack():
    settings = SIZE, AttentionType.Recurrent, None, False
    return rnn_cell.AttentionCell(SIZE, encoded, None, stack([2]), *settings, name="attend")


def one_step(model):
    cell = attentive_stack()
    output, news = cell.apply(model, states[0], lengths, states, core.BlobReference("time"))
    return [output, cell.get_attention_weights(), *news]


class Leaky(rnn_cell.RNNCell):
    def apply_override(self, model, input_t, seq_lengths, states, timestep, extra_inputs=None):
        new = model.net.Tanh(model.net.Add([input_t, states[0]], "sum"), "new")
        model.net.AddExternalOutput(new)
        return [new]

    def get_state_names_override(self):
        return ["state"]


out = {
    name: observed(layer(getattr(rnn_cell, name), forget_bias=1.0))
    for name in ("MILSTM", "LayerNormLSTM", "LayerNormMILSTM")
}
for drops in (False, True):
    basic = {"activation": "relu" if drops else "tanh", "drop_states": drops, "forward_only": True}
    out[f"basic {drops}"] = observed(layer(rnn_cell.BasicRNN, states[:1], **basic), trains=False)
    out[f"gru {drops}"] = observed(layer(gru_cell.GRU, states[:1], linear_before_reset=drops))
out["empty scope"] = observed(layer(rnn_cell.LSTM, states[:2], scope=""))
out["unscoped"] = observed(layer(rnn_cell.MILSTM, sizes=[3, 2], scope=None))
out["layered"] = observed(
    layer(rnn_cell.layered_LSTM, states[:2], [SIZE, SIZE], forward_only=True), False
)
out["unrolled"] = observed(layer(rnn_cell.LSTM, states[:4], [SIZE] * 2, static_rnn_unroll_size=3))
for layers in ([1], [2], [1, 2]):
    cell = stack(layers)
    # Caffe2's gradients are wrong where a step reads a residual sum.
    out[f"residual {layers}"] = observed(over_sequence(cell, 6, cell.output_indices), layers == [2])
    out[f"names {layers}"] = [cell.get_state_names(), cell.output_indices]
for kind in range(4):
    out[f"attention {kind}"] = observed(attending(kind))
out["attentive stack"] = observed(over_sequence(attentive_stack(), 7, [2, 4, 6]))
out["one step"] = observed(one_step, trains=False)
out["own cell"] = observed(over_sequence(Leaky("leaky"), 1, [0]))

model = model_helper.ModelHelper(name="model")
Leaky("leaky").apply_over_sequence(model, x, None, states[:1])
workspace.RunNetOnce(model.net)
recurrent.retrieve_step_blobs(model.net, "seen")
out["step blobs"] = [workspace.FetchBlob(f"seen_leaky/sum{time}").tolist() for time in (0, 2)]

words = [hsm_util.create_node_with_words(each) for each in ([3, 0], [1, 2, 4])]
tree = hsm_pb2.TreeProto(root_node=hsm_util.create_node_with_nodes(words, "root"))
out["hierarchy"] = [m.SerializeToString().hex() for m in (hsm_util.create_hierarchy(tree), tree)]
print(json.dumps(out))
