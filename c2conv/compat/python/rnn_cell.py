"""LSTM layers, as one RecurrentNetwork."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from c2conv.compat import missing_from
from c2conv.compat.python import brew, core
from c2conv.compat.python.model_helper import ModelHelper
from c2conv.compat.python.modeling.initializers import Initializer

_STATES = ("hidden", "cell")

__getattr__ = missing_from(__name__)


def LSTM(
    model: ModelHelper,
    input_blob: Any,
    seq_lengths: Any,
    initial_states: Sequence[Any] | None,
    dim_in: int,
    dim_out: int | Sequence[int],
    scope: str | None = None,
    outputs_with_grads: Sequence[int] = (0,),
    return_params: bool = False,
    memory_optimization: bool = False,
    forget_bias: float = 0.0,
    forward_only: bool = False,
    drop_states: bool = False,
    return_last_layer_only: bool = True,
    static_rnn_unroll_size: int | None = None,
) -> tuple[Any, ...]:
    """All hidden states, the last one, all cell states and the last one, of a [T, N, D] input.

    A list as `dim_out` stacks layers. The options for memory and unrolling change no result.
    """
    sizes = list(dim_out) if isinstance(dim_out, Sequence) else [dim_out]
    top = f"{scope}/" if scope else ""
    layers = [f"{top}layer_{index}/" for index in range(len(sizes))] if len(sizes) > 1 else [top]
    names = [(layer, state) for layer in layers for state in _STATES]
    if initial_states is None:
        zeros = Initializer("ConstantFill", value=0.0)
        initial_states = [
            model.create_param(f"{layer}initial_{state}_state", [sizes[index // 2]], zeros)
            for index, (layer, state) in enumerate(names)
        ]
    if len(initial_states) != len(names):
        raise AssertionError(f"it needs {len(names)} initial states, not {len(initial_states)}")
    gates = brew.fc(model, input_blob, f"{top}i2h", dim_in, 4 * sizes[0], axis=2)

    step = ModelHelper(name=scope or "lstm", param_model=model, init_params=model.init_params)
    item, timestep = step.net.AddScopedExternalInputs("input_t", "timestep")
    olds = step.net.AddScopedExternalInputs(*(f"{layer}{state}_t_prev" for layer, state in names))
    news: list[core.BlobReference] = []
    lengths = [] if seq_lengths is None else [seq_lengths]
    for index, (layer, size) in enumerate(zip(layers, sizes)):
        share = (
            brew.fc(step, news[-2], f"{layer}i2h", sizes[index - 1], 4 * size, axis=2)
            if index
            else item
        )
        hidden, cell = olds[2 * index : 2 * index + 2]
        total = brew.fc(step, hidden, f"{layer}gates_t", size, 4 * size, axis=2)
        news += step.net.LSTMUnit(
            [hidden, cell, step.net.Sum([total, share], total), *lengths, timestep],
            [f"{layer}{state}_state" for state in _STATES],
            forget_bias=float(forget_bias),
            drop_states=drop_states,
            sequence_lengths=bool(lengths),
        )
    step.net.AddExternalOutputs(*news)

    histories = [f"{scope}/{old}_states" for old in olds]
    outputs = [new + end for new in news for end in ("_all", "_last")]
    results = model.net.RecurrentNetwork(
        [gates, *initial_states, *step.net.external_inputs[2 + len(olds) :]],
        [*outputs, f"{top}step_workspaces"],
        alias_src=[history for history in histories for _ in range(2)],
        alias_dst=map(str, outputs),
        alias_offset=[1, -1] * len(histories),
        recurrent_states=histories,
        initial_recurrent_state_ids=range(1, 1 + len(histories)),
        link_internal=[*(str(blob) for pair in zip(olds, news) for blob in pair), str(item)],
        link_external=[*(history for history in histories for _ in range(2)), str(gates)],
        link_offset=[*[0, 1] * len(histories), 0],
        step_net=step.Proto(),
        timestep=str(timestep),
        outputs_with_grads=None
        if forward_only
        else [4 * (len(sizes) - 1) + i for i in outputs_with_grads],
    )[:-1]
    results = results[-4:] if return_last_layer_only else results
    if not return_params:
        return results
    params = {
        part: {"weights": f"{top}{name}_w", "biases": f"{top}{name}_b"}
        for part, name in [("input", "i2h"), ("recurrent", "gates_t")]
    }
    return (*results, params)
