"""Kernels for RecurrentNetwork, which runs a step net once for each time step."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from c2conv.errors import InvalidError
from c2conv.netdef.blobs import FLOAT32, INT32, Array, Blob
from c2conv.netdef.net import Net, Op
from c2conv.ops.core.nested import unique
from c2conv.ops.sequence import recurrent
from c2conv.ops.sequence._step_patterns import Layer, fit, layers_of
from c2conv.runtime.constants import derived
from c2conv.runtime.context import Context
from c2conv.runtime.nested_nets import run_net
from c2conv.runtime.registry import KERNELS, kernel
from c2conv.runtime.threads.budget import team

# A thread must get this many multiply-adds of a time step, to pay for handing them over.
_LEAST_WORK = 100_000


@dataclass
class Trace:
    """A run of a RecurrentNetwork. It is the operator's last output, which the gradient reads.

    Caffe2 keeps every blob of every step there. This keeps the states, and repeats a step when its
    other blobs are wanted. It records them only for a step that cannot be repeated.
    """

    rnn: recurrent.Recurrence
    blobs: dict[str, Blob]
    """The operator's inputs."""
    steps: int
    histories: list[Array]
    """Each state's values over time, from its initial ones on."""
    recorded: list[dict[str, Blob]] | None = None

    def step_inputs(self, time: int) -> dict[str, Blob]:
        """Return the blobs that exist before a step runs."""
        blobs = self.blobs | {self.rnn.timestep: np.array([time], INT32)}
        for inner, outer in self.rnn.sequences.items():
            blobs[inner] = self.blobs[outer][time : time + 1]
        for state, history in zip(self.rnn.states, self.histories):
            for name, window in state.reads.items():
                blobs[name] = history[time + window.start : time + window.stop]
        return blobs

    def step_blobs(self, ctx: Context, time: int, wanted: Sequence[str]) -> dict[str, Blob]:
        """Return a step's inputs and new states, and those of its other results in `wanted`."""
        blobs = self.step_inputs(time)
        if self.recorded is not None:
            blobs |= self.recorded[time]
        elif wanted and not self.is_repeatable:
            raise InvalidError(
                "the step net is random or has side effects, and its results were not kept. "
                "Give the RecurrentNetwork 'outputs_with_grads', or build it without forward_only"
            )
        elif wanted:
            blobs.update(zip(wanted, run_net(ctx, self.rnn.step, blobs, wanted)))
        for state, history in zip(self.rnn.states, self.histories):
            blobs[state.write] = history[time + state.depth][None]
        return blobs

    @cached_property
    def is_repeatable(self) -> bool:
        return is_repeatable(self.rnn.step)

    @cached_property
    def intermediates(self) -> tuple[str, ...]:
        """The blobs that a step writes, other than the states. Inference makes no dropout mask."""
        outputs = (
            op.outputs[:1] if op.type == "Dropout" and op.get_bool("is_test") else op.outputs
            for op in self.rnn.step.ops
        )
        return tuple(name for name in unique(*outputs) if name not in self.rnn.writes)


def is_repeatable(net: Net) -> bool:
    return all((rule := KERNELS.get(op)) and rule.is_pure(op) for op in net.ops)


@kernel("RecurrentNetwork", beats_engines=lambda op, threads: bool(op.decoded(layers_of)))
def recurrent_network(ctx: Context, op: Op, first: Array, *others: Blob) -> list[Blob]:
    trace = unrolled(ctx, op, (first, *others))
    results: list[Blob] = [trace.histories[index][start:] for index, start in trace.rnn.results]
    if shared := op.decoded(recurrent.overwritten):
        last = trace.step_blobs(ctx, trace.steps - 1, shared) if trace.steps else trace.blobs
        results += [last[name] for name in shared]
    return [*results, trace]


def unrolled(ctx: Context, op: Op, inputs: Sequence[Blob]) -> Trace:
    """Run all steps."""
    rnn, first = op.decoded(recurrent.recurrence), inputs[0]
    shapes = recurrent.state_shapes(op, inputs)
    trace = Trace(rnn, dict(zip(op.inputs, inputs)), len(first), [])
    for state, shape in zip(rnn.states, shapes):
        trace.histories.append(ctx.output((len(first) + state.depth, *shape[1:]), FLOAT32))
        trace.histories[-1][: state.depth] = inputs[state.initial]
    layers = op.decoded(layers_of)
    if layers and fit(layers, trace.blobs, first, shapes):
        for layer in layers:
            _run_layer(ctx, layer, trace.blobs, first, trace.histories)
    else:
        is_read = bool(op.get_ints("outputs_with_grads")) or recurrent.overwritten(op)
        if is_read and not trace.is_repeatable:
            trace.recorded = []
        _run_steps(ctx, trace)
    return trace


def _run_steps(ctx: Context, trace: Trace) -> None:
    rnn, shapes = trace.rnn, [(1, *history.shape[1:]) for history in trace.histories]
    wanted = rnn.writes if trace.recorded is None else rnn.writes + trace.intermediates
    for time in range(trace.steps):
        results = run_net(ctx, rnn.step, trace.step_inputs(time), wanted)
        for state, history, shape, new in zip(rnn.states, trace.histories, shapes, results):
            if new.shape != shape or new.dtype != FLOAT32:
                recurrent.check_new_state(state, new, shape)
            history[time + state.depth] = new.reshape(shape[1:])
        if trace.recorded is not None:
            trace.recorded.append(dict(zip(wanted, results)))


def _run_layer(
    ctx: Context, layer: Layer, blobs: Mapping[str, Array], x: Array, histories: Sequence[Array]
) -> None:
    """Run a plain LSTM or GRU layer on the compiled loops."""
    from c2conv.runtime.jit.matmul import pack

    steps, batch = x.shape[:2]
    hidden, *cell = (histories[state] for state in layer.states)
    size = hidden.shape[2]
    lengths = blobs[layer.lengths].flatten() if layer.lengths else np.full(batch, steps, INT32)
    gates = 4 if layer.unit.type == "LSTMUnit" else 1  # a GRU has a matrix for each gate
    panels = [derived(pack, blobs[linear.weights], gates) for linear in layer.recurrence]
    bias = np.concatenate([blobs[linear.bias] for linear in layer.recurrence])[None]
    if layer.unit.type == "LSTMUnit":
        bias[:, size : 2 * size] += layer.unit.get_float("forget_bias", 0.0)
    else:  # the reset gate may scale this part, so the input's bias must not join it
        new_bias = bias[:, 2 * size :].copy()
        bias[:, 2 * size :] = 0
    if layer.below:
        state, projection = layer.below
        bias += blobs[projection.bias]
        x = _project(ctx, histories[state][1:], blobs[projection.weights], lengths)
    x, drops = np.ascontiguousarray(x), layer.unit.get_bool("drop_states")
    threads = team(batch * bias.size * size // _LEAST_WORK)
    if layer.unit.type == "LSTMUnit":
        from c2conv.runtime.jit.lstm import sweep_lstm

        sweep_lstm(x, panels[0], bias, lengths, drops, hidden, cell[0], threads)
    else:
        from c2conv.runtime.jit.gru import sweep_gru

        reset, update, new = panels
        late = layer.linear_before_reset
        sweep_gru(x, reset, update, new, bias, new_bias, late, lengths, drops, hidden, threads)


def _project(ctx: Context, source: Array, weights: Array, lengths: Array) -> Array:
    """Multiply the steps that lie within their sequences by the weights. The others stay unset."""
    from c2conv.runtime.jit.matmul import PANEL, multiply, pack

    steps, batch, size = source.shape
    panels = derived(pack, weights)
    y = ctx.scratch((steps * batch, len(panels) * PANEL), FLOAT32)
    rows = np.flatnonzero(np.arange(steps)[:, None] < lengths)
    threads = team(len(rows) * weights.size // _LEAST_WORK)
    multiply(source.reshape(len(y), size), rows, panels, y, threads)
    return y.reshape(steps, batch, y.shape[1])
