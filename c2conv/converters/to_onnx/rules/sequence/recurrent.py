"""Export rules for RecurrentNetwork, which runs a step net once for each time step."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from c2conv.converters.to_onnx.builder import Builder
from c2conv.converters.to_onnx.registry import export_rule
from c2conv.converters.to_onnx.rules.sequence.control_flow import emit_loop
from c2conv.converters.to_onnx.rules.sequence.lstm_gru import gates_of, joined, reordered
from c2conv.converters.to_onnx.values import Value
from c2conv.errors import UnsupportedError
from c2conv.netdef.blobs import FLOAT32, INT32
from c2conv.netdef.net import Op
from c2conv.ops.core.dims import Shape
from c2conv.ops.core.types import TensorType
from c2conv.ops.sequence import recurrent
from c2conv.ops.sequence._step_patterns import Layer, fit, is_stepwise_fc, layers_of

_LSTM_ORDER: Sequence[int] = (0, 2, 1, 3)  # input, output, forget, new
_GRU_ORDER = (1, 0, 2)  # update, reset, new

States = dict[int, Value]
"""Values by the number of their state."""


@export_rule("RecurrentNetwork", limits="links and first states span one step")
def recurrent_network(g: Builder, op: Op, *inputs: Value) -> list[Value | None]:
    rnn, x = op.decoded(recurrent.recurrence), inputs[0]
    if x.shape[0] == 0:
        raise UnsupportedError("its input has no steps")
    if not all(state.is_plain for state in rnn.states):
        raise UnsupportedError("a state whose links span several steps is not supported")
    others = range(len(rnn.results), len(op.outputs))
    if needed := [op.outputs[index] for index in others if g.needs(index)]:
        raise UnsupportedError(f"only its states can be exported, and {needed[0]!r} is none")
    shapes = recurrent.state_shapes(op, inputs)
    firsts = [_first(g, inputs[s.initial], x, shape) for s, shape in zip(rnn.states, shapes)]
    wanted = [result for index, result in enumerate(rnn.results) if g.needs(index)]
    stacked = sorted({state for state, start in wanted if start != -1})

    outer, layers = dict(zip(op.inputs, inputs)), op.decoded(layers_of)
    # ONNX's LSTM gives no history of the cell state.
    if (
        layers
        and fit(layers, outer, x, shapes)
        and {layer.states[0] for layer in layers}.issuperset(stacked)
        and (bottom := _projected(g, x))
    ):
        lasts, histories = _as_layers(g, layers, outer, bottom, firsts)
        lasts = {i: g.unless_empty(g.size(x, 0), last, firsts[i]) for i, last in lasts.items()}
    else:
        lasts, histories = _as_loop(g, op, inputs, firsts, stacked)

    def result(state: int, start: int) -> Value:
        if abs(start) == 1:
            return histories[state] if start == 1 else lasts[state]
        return g.concat([firsts[state], histories[state]], 0)[start:]

    results = [result(*each) if g.needs(index) else None for index, each in enumerate(rnn.results)]
    return [*results, *[None] * len(others)]


def _projected(g: Builder, x: Value) -> Sequence[Value]:
    """Return the inputs of the FC that made the sequence, if one did. ONNX's LSTM includes it."""
    op, inputs = g.origins.get(x.onnx, (None, ()))
    is_fc = op is not None and is_stepwise_fc(op)
    return inputs if is_fc and [value.ndim for value in inputs] == [3, 2, 1] else ()


def _first(g: Builder, initial: Value, x: Value, shape: Shape) -> Value:
    if initial.ndim == 1:
        return g.emit("Expand", initial, g.vector([1, g.size(x, 1), 1])).shaped(shape)
    if initial.ndim == 2 or initial.shape[0] != 1:
        return g.reshape(initial, [1, *g.sizes(initial, -2)]).shaped(shape)
    return initial.shaped(shape) if initial.const is None else initial


def _as_loop(
    g: Builder, op: Op, inputs: Sequence[Value], firsts: Sequence[Value], stacked: Sequence[int]
) -> tuple[States, States]:
    rnn, outer = op.decoded(recurrent.recurrence), dict(zip(op.inputs, inputs))

    def step(number: Value, go_on: Value, *old: Value) -> list[Value]:
        time = g.reshape(number, [1])
        blobs = outer | {rnn.timestep: time.cast(INT32)}
        for inner, name in rnn.sequences.items():
            blobs[inner] = outer[name].take(time).shaped((1, *outer[name].shape[1:]))
        blobs |= {name: value for state, value in zip(rnn.states, old) for name in state.reads}
        new = [
            value
            if value.shape == before.shape and None not in value.shape
            else g.reshape(value, [1, *g.sizes(before, 1)])
            for value, before in zip(g.inline(rnn.step, blobs, rnn.writes), old)
        ]
        return [go_on, *new, *(new[state].squeeze(0) for state in stacked)]

    carried = [(first, TensorType(FLOAT32, first.shape)) for first in firsts]
    results = emit_loop(g, g.scalar(g.size(inputs[0], 0)), None, carried, step)
    histories = dict(zip(stacked, results[len(firsts) :]))
    if not isinstance(steps := g.size(inputs[0], 0), int):  # a Loop that never runs gives no sizes
        for state, history in histories.items():
            histories[state] = g.reshape(history, [g.vector([steps, *g.sizes(firsts[state], 1)])])
    return dict(enumerate(results[: len(firsts)])), histories


def _as_layers(
    g: Builder,
    layers: Sequence[Layer],
    outer: Mapping[str, Value],
    bottom: Sequence[Value],
    firsts: Sequence[Value],
) -> tuple[States, States]:
    x = bottom[0]
    lasts: States = {}
    histories: States = {}
    unmasked: dict[tuple[int, str | None], Value] = {}  # for the next layer, if it masks alike
    for layer in layers:
        projected = bottom
        if layer.below:
            state, projection = layer.below
            source = unmasked.get((state, layer.lengths), histories[state])
            projected = source, outer[projection.weights], outer[projection.bias]
        first = [firsts[state] for state in layer.states]
        lengths = outer[layer.lengths] if layer.lengths else None
        if lengths and lengths.ndim != 1:
            lengths = g.reshape(lengths, [-1])
        steps = g.scalar(g.size(x, 0)).cast(INT32)
        within = lengths and lengths.maximum(1).minimum(steps)
        y, *last = _emit_layer(g, layer, outer, projected, within, first)
        y = unmasked[layer.states[0], layer.lengths] = y.squeeze(1)
        if lengths:
            # Past a sequence's end Caffe2 repeats or drops its states, and ONNX does not say.
            lengths, drops = lengths.unsqueeze(1), layer.unit.get_bool("drop_states")
            counts = lengths >= (steps if drops else 1)
            last = [counts.where(a, 0.0 if drops else b) for a, b in zip(last, first)]
            times = g.arange(g.size(x, 0)).cast(INT32).unsqueeze(1, 2)
            y = (times < lengths).where(y, 0.0 if drops else last[0])
        histories[layer.states[0]] = y
        lasts |= zip(layer.states, last)
    return lasts, histories


def _emit_layer(
    g: Builder,
    layer: Layer,
    outer: Mapping[str, Value],
    projected: Sequence[Value],
    lengths: Value | None,
    first: Sequence[Value],
) -> list[Value]:
    x, weights, bias = projected
    own_weights = [outer[linear.weights] for linear in layer.recurrence]
    own_biases = [outer[linear.bias] for linear in layer.recurrence]
    if layer.unit.type == "LSTMUnit":
        op_type, settings, order = "LSTM", {}, _LSTM_ORDER
        recurrence = reordered(g, order, own_weights[0])
        biases = gates_of(g, own_biases[0], 4)
        biases[1] = _shifted(g, biases[1], layer.unit.get_float("forget_bias", 0.0))
    else:
        op_type, order = "GRU", _GRU_ORDER
        settings = {"linear_before_reset": int(layer.linear_before_reset)}
        recurrence = joined(g, [own_weights[i].unsqueeze(0) for i in order], 1)
        biases = [each.unsqueeze(0) for each in own_biases]
    weights = reordered(g, order, weights)
    bias = joined(g, [reordered(g, order, bias), *(biases[i] for i in order)], 1)
    operands = (x, weights, recurrence, bias, lengths, *first)
    size = own_weights[0].shape[1]
    return g.emit_many(op_type, 1 + len(first), *operands, hidden_size=size, **settings)


def _shifted(g: Builder, bias: Value, amount: float) -> Value:
    if bias.const is None:
        return bias + amount
    return g.constant(bias.const + amount)
