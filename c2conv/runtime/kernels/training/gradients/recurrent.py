"""Gradients of recurrent cells, and of a whole recurrence."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from c2conv.errors import InvalidError, UnsupportedError
from c2conv.netdef.blobs import Array, Blob
from c2conv.netdef.dataflow import free_blobs
from c2conv.netdef.net import Net, Op
from c2conv.netdef.schema import NetDef
from c2conv.ops.core.inference import closed
from c2conv.ops.sequence import lstm_gru
from c2conv.ops.sequence.lstm_gru import UnitInputs
from c2conv.ops.training.gradients import forward_of
from c2conv.runtime.context import Context
from c2conv.runtime.kernels.nn.activations import sigmoid
from c2conv.runtime.kernels.sequence.recurrent import Trace, unrolled
from c2conv.runtime.kernels.training.gradients.elementwise import summed_like
from c2conv.runtime.nested_nets import run_net
from c2conv.runtime.registry import kernel


def _unit_inputs(op: Op, inputs: tuple[Array, ...]) -> UnitInputs[Array]:
    lstm_gru.unit_shape(forward_of(op), inputs)
    return lstm_gru.unit_inputs(forward_of(op), inputs)


def _unless_ended(
    op: Op, given: UnitInputs[Array], upstream: list[Array], results: list[Array]
) -> list[Array]:
    """A sequence that has ended hands its states' gradients on, and its gates get none."""
    if given.lengths is not None:
        ended = given.lengths.ravel() <= given.timestep.flat[0]
        results[-1][0, ended] = 0
        for result, passing in zip(results, upstream):
            result[0, ended] = 0 if op.get_bool("drop_states") else passing[0, ended]
    return results


@kernel("LSTMUnitGradient")
def lstm_unit(ctx: Context, op: Op, *inputs: Array) -> list[Array]:
    given, (cell, dhidden, dcell) = _unit_inputs(op, inputs[:-4]), inputs[-3:]
    input_gate, forget, output_gate, new = np.split(given.gates, 4, 2)
    input_gate, output_gate, new, tanh_cell = (
        sigmoid(input_gate),
        sigmoid(output_gate),
        np.tanh(new),
        np.tanh(cell),
    )
    forget = sigmoid(forget + op.get_float("forget_bias", 0))
    inner = dcell + dhidden * output_gate * (1 - tanh_cell * tanh_cell)
    gates = [
        inner * new * input_gate * (1 - input_gate),
        inner * given.states[1] * forget * (1 - forget),
        dhidden * tanh_cell * output_gate * (1 - output_gate),
        inner * input_gate * (1 - new * new),
    ]
    results = [np.zeros_like(cell), inner * forget, np.concatenate(gates, 2)]
    return _unless_ended(op, given, [dhidden, dcell], results)


@kernel("GRUUnitGradient")
def gru_unit(ctx: Context, op: Op, *inputs: Array) -> list[Array]:
    given, dy = _unit_inputs(op, inputs[:-2]), inputs[-1]
    _, update, new = np.split(given.gates, 3, 2)
    kept, new = sigmoid(update), np.tanh(new)
    gates = [
        np.zeros_like(dy),
        dy * (given.states[0] - new) * kept * (1 - kept),
        dy * (1 - kept) * (1 - new * new),
    ]
    return _unless_ended(op, given, [dy], [dy * kept, np.concatenate(gates, 2)])


@dataclass(frozen=True)
class _BackwardStep:
    """A net that goes back through one step, and what its blobs mean."""

    net: Net
    seeds: Mapping[str, int]
    """The blobs that it reads as the gradients of the new states, with those states' numbers."""
    to_states: Sequence[tuple[str, int]]
    """The blobs that it leaves as the gradients of the old states."""
    to_inputs: Sequence[tuple[str, str, bool]]
    """Its other results, each with the operator's input, and whether it is for one step of it."""


def _backpropagate(
    ctx: Context,
    trace: Trace,
    step: _BackwardStep,
    upstream: Mapping[int, Array],
    totals: Mapping[str, Array],
) -> list[Array]:
    """Go back through time from the gradients of some outputs, and add to the inputs' `totals`.

    Return the gradient of each initial state, with a row for each sequence.
    """
    dstates = [np.zeros_like(history) for history in trace.histories]
    for output, dy in upstream.items():
        index, start = trace.rnn.results[output]
        dstates[index][start:] += dy.reshape(dstates[index][start:].shape)
    reads = free_blobs(closed(step.net.ops, [*trace.blobs, *trace.rnn.own, *trace.intermediates]))
    wanted = [name for name in reads if name in trace.intermediates]
    outputs = [name for name, _ in step.to_states] + [name for name, _, _ in step.to_inputs]
    for time in reversed(range(trace.steps)):
        blobs = trace.step_blobs(ctx, time, wanted)
        blobs.update((name, dstates[index][time + 1][None]) for name, index in step.seeds.items())
        targets = [dstates[index][time] for _, index in step.to_states]
        targets += [
            totals[of][time] if by_step else totals[of] for _, of, by_step in step.to_inputs
        ]
        for target, result in zip(targets, run_net(ctx, step.net, blobs, outputs)):
            target += result.reshape(target.shape)
    return [dstate[0] for dstate in dstates]


def _decode(op: Op, sequences: Collection[str], params: Mapping[str, str]) -> _BackwardStep:
    """Read a RecurrentNetworkGradient. Its links name the gradient of a blob `x` as `x_grad`."""

    def renamed(name: str) -> str:
        return op.get_str(f"{name}.rename", name)  # by Caffe2's memonger

    states = {f"{name}_grad": index for index, name in enumerate(op.get_names("recurrent_states"))}
    seeds, to_states = {}, []
    to_inputs = [(renamed(gradient), param, False) for param, gradient in params.items()]
    for inner, outer, offset in zip(
        map(renamed, op.get_names("backward_link_internal")),
        op.get_names("backward_link_external"),
        op.get_ints("backward_link_offset"),
        strict=True,
    ):
        if outer in states and offset == 1:
            seeds[inner] = states[outer]
        elif outer in states and offset == 0:
            to_states.append((inner, states[outer]))
        elif outer.removesuffix("_grad") in sequences and offset == 0:
            to_inputs.append((inner, outer.removesuffix("_grad"), True))
        else:
            raise UnsupportedError(f"its link to {outer!r}, at the offset {offset}, is of no input")
    net = op.get_net("backward_step_net") if op.has("backward_step_net") else Net(NetDef(), ())
    return _BackwardStep(net, seeds, to_states, to_inputs)


@kernel("RecurrentNetworkGradient", limits="links and first states span one step")
def recurrence(ctx: Context, op: Op, *inputs: Blob) -> list[Array]:
    """The inputs are the outputs' gradients, the forward inputs, and last the forward run's trace.

    The results are the gradients of the first input, of those in `param`, and of the first states.
    """
    listed, trace = op.get_ints("outputs_with_grads"), inputs[-1]
    if not isinstance(trace, Trace):
        raise InvalidError("its last input must be the last output of a RecurrentNetwork")
    if not all(state.is_plain for state in trace.rnn.states):
        raise UnsupportedError("a state whose links span several steps has no gradient")
    names, values = op.inputs[len(listed) :], inputs[len(listed) :]
    positions = op.get_ints("param")
    step_names = op.get_names("param_grads") or op.outputs[1:]
    sequences = trace.rnn.sequences.values()
    params = {names[i]: name for i, name in zip(positions, step_names) if name}
    totals = {names[i]: np.zeros_like(values[i]) for i in (0, *positions)}
    step = _decode(op, [name for name in sequences if name in totals], params)
    dstates = _backpropagate(ctx, trace, step, dict(zip(listed, inputs)), totals)
    for name in op.unread:
        op.argument(name)  # it has all the arguments of the forward operator
    firsts = (summed_like(d[None], values[s.initial]) for s, d in zip(trace.rnn.states, dstates))
    return [*(totals[names[i]] for i in (0, *positions)), *firsts]


@kernel("RecurrentNetworkBackward", limits="only c2conv's own gradients have it")
def self_contained_recurrence(ctx: Context, op: Op, *inputs: Blob) -> list[Array]:
    """The gradient in nets that c2conv's first release saved. It repeats the forward pass itself.

    The inputs are the forward ones, then the outputs' gradients. `backward_step_net` goes from
    `state_grads` to the gradients `step_grads` of the step's inputs `step_inputs`. The results are
    the gradients of the inputs in `differentiable`.
    """
    listed = op.get_ints("outputs_with_grads")
    trace = unrolled(ctx, op, inputs[: -len(listed)])
    states, sequences = trace.rnn.states, trace.rnn.sequences
    numbers = {name: index for index, state in enumerate(states) for name in state.reads}
    pairs = list(zip(op.get_names("step_grads"), op.get_names("step_inputs")))
    step = _BackwardStep(
        op.get_net("backward_step_net"),
        {name: index for index, name in enumerate(op.get_names("state_grads"))},
        [(gradient, numbers[of]) for gradient, of in pairs if of in numbers],
        [(grad, sequences.get(of, of), of in sequences) for grad, of in pairs if of not in numbers],
    )
    totals = {op.inputs[i]: np.zeros_like(inputs[i]) for i in op.get_ints("differentiable")}
    dstates = _backpropagate(ctx, trace, step, dict(zip(listed, inputs[-len(listed) :])), totals)
    for state, dstate in zip(states, dstates):
        totals[op.inputs[state.initial]] += summed_like(dstate[None], inputs[state.initial])
    return list(totals.values())
