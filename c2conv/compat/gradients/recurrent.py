"""The gradient rule of RecurrentNetwork."""

from __future__ import annotations

from typing import Any

from c2conv.compat.gradients.builder import GradientBuilder
from c2conv.errors import InvalidError, UnsupportedError
from c2conv.netdef.build import make_net
from c2conv.netdef.dataflow import free_blobs
from c2conv.ops.sequence.recurrent import Recurrence, recurrence, trace_output
from c2conv.runtime.kernels.sequence.recurrent import is_repeatable


def differentiate_recurrence(g: GradientBuilder) -> None:
    op, rnn = g.op, recurrence(g.op)
    if not all(state.is_plain for state in rnn.states):
        raise UnsupportedError("a state whose links span several steps has no gradient")
    if not trace_output(op):
        raise InvalidError("its gradient needs a last output for the steps' results, so list one")
    # Caffe2 ignores the outputs that `outputs_with_grads` omits, even if a loss uses them.
    used = [index for index, name in enumerate(op.outputs[:-1]) if g.upstream(index)]
    listed = [rnn.outputs.index(op.outputs[index]) for index in used]
    # A net from Caffe2 holds its own way back through a step.
    arguments = {} if op.get_names("backward_link_internal") else _backward_step(g, rnn)
    inputs = [*map(g.dy, used), *g.xs(), op.outputs[-1]]

    params = arguments.get("param", op.get_ints("param"))
    links = arguments.get("backward_link_external", op.get_names("backward_link_external"))
    if "param" not in arguments and not op.get_names("param_grads"):
        arguments["param_grads"] = [f"{op.inputs[index]}_grad" for index in params]
    outputs, earlier = [], []
    for index in (0, *params, *(state.initial for state in rnn.states)):
        if index in g.results:  # the blob has a second role, such as the start of another state
            earlier.append((index, str(g.results[index])))
        outputs.append(g.dx(index))
        if len(outputs) == 1 and f"{op.inputs[0]}_grad" not in links:
            del g.results[0]  # the first input only tells the number of steps
    g.emit_with_arguments(
        "RecurrentNetworkGradient", inputs, outputs, outputs_with_grads=listed, **arguments
    )
    for index, part in earlier:
        g.emit("Sum", [total := str(g.results[index]), part], [total])


def _backward_step(g: GradientBuilder, rnn: Recurrence) -> dict[str, Any]:
    """Differentiate the step net, and return the arguments that describe the result."""
    ops, seeds = [op.proto for op in rnn.step.ops], {name: f"{name}_flow" for name in rnn.writes}
    forward = list(ops)
    gradients = g.add_backward_pass(ops, seeds)
    if all(new is old for new, old in zip(ops, forward)):
        ops = ops[len(forward) :]
    elif not is_repeatable(rnn.step):
        # Copies of overwritten inputs were inserted, so the way back must repeat the step.
        raise UnsupportedError(
            "its step net is random, and overwrites a blob that a gradient needs. "
            "Give each result a name of its own"
        )
    found = {name: gradients[name] for name in free_blobs(rnn.step.ops) if name in gradients}
    if not all(isinstance(gradient, str) for gradient in found.values()):
        raise UnsupportedError("its step has a sparse gradient. Use EnsureDense")
    links = [(found[name], of, 0) for name, of in rnn.sequences.items() if name in found]
    sequences = {of for _, of, _ in links} - {g.op.inputs[0]}
    for name, state in zip(g.op.get_names("recurrent_states"), rnn.states):
        links.append((seeds[state.write], name, 1))
        links += [(found[read], name, 0) for read in state.reads if read in found]
    # A further sequence counts as a parameter, whose gradient only its link adds to.
    params = [name for name in dict.fromkeys(g.op.inputs) if name in found or name in sequences]
    if g.op.inputs[0] in params:
        raise UnsupportedError("its step net reads the first input whole. Give it a Copy of that")
    return {
        "backward_step_net": make_net(ops),
        "backward_link_internal": [inner for inner, _, _ in links],
        "backward_link_external": [f"{outer}_grad" for _, outer, _ in links],
        "backward_link_offset": [offset for _, _, offset in links],
        "param": [g.op.inputs.index(name) for name in params],
        "param_grads": [found.get(name, "") for name in params],
    }
