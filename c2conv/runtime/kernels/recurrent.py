"""The kernel for RecurrentNetwork."""

from __future__ import annotations

import numpy as np

from c2conv.netdef.blobs import FLOAT32, INT32, Array, Blob
from c2conv.netdef.net import Op
from c2conv.ops import recurrent
from c2conv.runtime.context import Context
from c2conv.runtime.registry import kernel


@kernel("RecurrentNetwork", limits="links and first states span one step")
def recurrent_network(ctx: Context, op: Op, first: Array, *others: Blob) -> list[Array]:
    rnn, inputs = op.decoded(recurrent.recurrence), (first, *others)
    shapes = recurrent.state_shapes(op, inputs)
    blobs = dict(zip(op.inputs, inputs))
    sequences = {inner: blobs[outer] for inner, outer in rnn.sequences.items()}
    histories = []
    for state in rnn.states:
        initial = inputs[state.initial]
        histories.append(np.empty((len(first) + 1, first.shape[1], initial.shape[-1]), FLOAT32))
        histories[-1][:1] = initial
        sequences |= dict.fromkeys(state.reads, histories[-1])
    sequences[rnn.timestep] = np.arange(len(first), dtype=INT32)
    writes = rnn.writes
    for time in range(len(first)):
        for name, sequence in sequences.items():
            blobs[name] = sequence[time : time + 1]
        results = ctx.run_net(rnn.step, blobs, writes)
        for state, history, shape, new in zip(rnn.states, histories, shapes, results):
            if new.shape != shape or new.dtype != FLOAT32:
                recurrent.check_new_state(state, new, shape)
            history[time + 1] = new.reshape(history.shape[1:])
    return [histories[index][start:] for index, start in rnn.results]
