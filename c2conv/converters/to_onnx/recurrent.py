"""The export rule for RecurrentNetwork: LSTM and GRU nodes where they fit, or else a Loop."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from c2conv.converters.to_onnx.builder import Builder
from c2conv.converters.to_onnx.cells import gates_of, joined, reordered
from c2conv.converters.to_onnx.control import emit_loop
from c2conv.converters.to_onnx.registry import export_rule
from c2conv.converters.to_onnx.step_patterns import Layer, recognise
from c2conv.converters.to_onnx.values import Value
from c2conv.errors import UnsupportedError
from c2conv.netdef.blobs import FLOAT32, INT32, INT64
from c2conv.netdef.net import Op
from c2conv.ops import dims, recurrent
from c2conv.ops.dims import Shape
from c2conv.ops.types import TensorType

_LSTM_ORDER: Sequence[int] = (0, 2, 1, 3)  # input, output, forget, new
_GRU_ORDER = (1, 0, 2)  # update, reset, new
_END = np.iinfo(np.int64).max

States = dict[int, Value]
"""Values by the number of their state."""


@export_rule("RecurrentNetwork", limits="links and first states span one step")
def recurrent_network(g: Builder, op: Op, *inputs: Value) -> list[Value | None]:
    rnn, x = op.decoded(recurrent.recurrence), inputs[0]
    if x.shape[0] == 0:
        raise UnsupportedError("its input has no steps")
    shapes = recurrent.state_shapes(op, inputs)
    firsts = [_first(g, inputs[s.initial], x, shape) for s, shape in zip(rnn.states, shapes)]
    wanted = [result for index, result in enumerate(rnn.results) if g.needs(index)]
    stacked = sorted({state for state, start in wanted if start != -1})

    sizes, layers = [shape[2] for shape in shapes], None
    if dims.is_static(sizes):
        layers = recognise(rnn, dict(zip(op.inputs, inputs)), sizes, g.origins.get(x.onnx))
    # ONNX's LSTM gives no history of the cell state.
    if layers and {layer.states[0] for layer in layers}.issuperset(stacked):
        lasts, histories = _as_layers(g, layers, x, firsts)
    else:
        lasts, histories = _as_loop(g, op, inputs, firsts, stacked)

    def result(state: int, start: int) -> Value:
        if abs(start) == 1:
            return histories[state] if start == 1 else lasts[state]
        return g.emit("Slice", g.concat([firsts[state], histories[state]], 0), [start], [_END], [0])

    return [result(*each) if g.needs(index) else None for index, each in enumerate(rnn.results)]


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
        blobs = outer | {rnn.timestep: g.cast(time, INT32)}
        for inner, name in rnn.sequences.items():
            blobs[inner] = g.emit("Gather", outer[name], time).shaped((1, *outer[name].shape[1:]))
        blobs |= {name: value for state, value in zip(rnn.states, old) for name in state.reads}
        new = [
            value
            if value.shape == before.shape and None not in value.shape
            else g.reshape(value, [1, *g.sizes(before, 1)])
            for value, before in zip(g.inline(rnn.step, blobs, rnn.writes), old)
        ]
        return [go_on, *new, *(g.squeeze(new[state], [0]) for state in stacked)]

    carried = [(first, TensorType(FLOAT32, first.shape)) for first in firsts]
    results = emit_loop(g, g.scalar(g.size(inputs[0], 0)), None, carried, step)
    return dict(enumerate(results[: len(firsts)])), dict(zip(stacked, results[len(firsts) :]))


def _as_layers(
    g: Builder, layers: Sequence[Layer], x: Value, firsts: Sequence[Value]
) -> tuple[States, States]:
    lasts: States = {}
    histories: States = {}
    unmasked: dict[tuple[int, object], Value] = {}  # will do for a layer with the same lengths
    for layer in layers:
        source, key = layer.source, layer.lengths and layer.lengths.onnx
        if isinstance(source, int):
            source = unmasked.get((source, key), histories[source])
        first = [firsts[state] for state in layer.states]
        lengths = layer.lengths and g.cast(g.reshape(layer.lengths, [-1]), INT64)
        steps = g.scalar(g.size(x, 0))
        within = lengths and g.cast(g.emit("Min", g.emit("Max", lengths, 1), steps), INT32)
        y, *last = _emit_layer(g, layer, source, within, first)
        y = unmasked[layer.states[0], key] = g.squeeze(y, [1])
        if lengths:
            # Past a sequence's end Caffe2 repeats or drops its states, and ONNX does not say.
            lengths, drops = g.unsqueeze(lengths, [1]), layer.unit.get_bool("drop_states")
            counts = g.emit("GreaterOrEqual", lengths, steps if drops else 1)
            last = [g.emit("Where", counts, a, 0.0 if drops else b) for a, b in zip(last, first)]
            running = g.emit("Less", g.unsqueeze(g.arange(g.size(x, 0)), [1, 2]), lengths)
            y = g.emit("Where", running, y, 0.0 if drops else last[0])
        histories[layer.states[0]] = y
        lasts |= zip(layer.states, last)
    return lasts, histories


def _emit_layer(
    g: Builder, layer: Layer, x: Value, lengths: Value | None, first: Sequence[Value]
) -> list[Value]:
    projection, size = layer.projection, first[0].shape[2]
    if layer.unit.type == "LSTMUnit":
        op_type, settings, order = "LSTM", {}, _LSTM_ORDER
        recurrence = reordered(g, order, layer.recurrence[0].weights)
        biases = gates_of(g, layer.recurrence[0].bias, 4)
        biases[1] = _shifted(g, biases[1], layer.unit.get_float("forget_bias", 0.0))
    else:
        op_type, order = "GRU", _GRU_ORDER
        settings = {"linear_before_reset": int(layer.linear_before_reset)}
        recurrence = joined(g, [g.unsqueeze(layer.recurrence[i].weights, [0]) for i in order], 1)
        biases = [g.unsqueeze(linear.bias, [0]) for linear in layer.recurrence]
    weights = reordered(g, order, projection.weights)
    bias = joined(g, [reordered(g, order, projection.bias), *(biases[i] for i in order)], 1)
    operands = (x, weights, recurrence, bias, lengths, *first)
    return g.emit_many(op_type, 1 + len(first), *operands, hidden_size=size, **settings)


def _shifted(g: Builder, bias: Value, amount: float) -> Value:
    if bias.const is None:
        return g.emit("Add", bias, amount)
    return g.constant(bias.const + amount)
