"""Recurrent layers, and the cells that they are made of."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any, ClassVar

import numpy as np

from c2conv.compat import missing_from
from c2conv.compat.building.cell_wrappers import (  # noqa: F401
    AttentionCell,
    DropoutCell,
    MultiRNNCell,
    MultiRNNCellInitializer,
    UnrolledCell,
)
from c2conv.compat.building.cells import (  # noqa: F401
    BasicRNNCell,
    Blobs,
    LayerNormLSTMCell,
    LayerNormMILSTMCell,
    LSTMCell,
    LSTMInitializer,
    MILSTMCell,
    RNNCell,
)
from c2conv.compat.python import workspace
from c2conv.compat.python.attention import AttentionType
from c2conv.compat.python.model_helper import ModelHelper

__getattr__ = missing_from(__name__)


def _LSTM(
    cell_class: type[Any],
    model: ModelHelper,
    input_blob: Any,
    seq_lengths: Any,
    initial_states: Blobs | None,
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
    **cell_kwargs: Any,
) -> tuple[Any, ...]:
    """Run cells over a [T, N, D] input. Return each state's values at all steps and at the last.

    A list as `dim_out` stacks layers. Scripts pass cell classes of their own to this function.
    """
    sizes = list(dim_out) if isinstance(dim_out, Sequence) else [dim_out]
    is_stack = len(sizes) > 1
    if is_stack and return_params:
        raise ValueError("return_params needs a single layer. Use model.GetParams()")
    cells = [
        cell_class(
            input_size=inputs,
            hidden_size=outputs,
            forget_bias=forget_bias,
            memory_optimization=memory_optimization,
            name=None if is_stack else scope,
            forward_only=forward_only,
            drop_states=drop_states,
            **cell_kwargs,
        )
        for inputs, outputs in zip([dim_in, *sizes], sizes)
    ]
    cell: RNNCell = cells[0]
    if is_stack:
        cell = MultiRNNCell(cells, name=scope, forward_only=forward_only)
    if static_rnn_unroll_size is not None:
        cell = UnrolledCell(cell, static_rnn_unroll_size)
    below = 2 * sum(len(each.get_state_names()) for each in cells[:-1])
    listed = [below + index for index in outputs_with_grads]
    _, states = cell.apply_over_sequence(model, input_blob, seq_lengths, initial_states, listed)
    states = tuple(states[below:] if return_last_layer_only else states)
    if not return_params:
        return states
    params = {"input": cells[0].get_input_params(), "recurrent": cells[0].get_recurrent_params()}
    return (*states, params)


LSTM = partial(_LSTM, LSTMCell)
BasicRNN = partial(_LSTM, BasicRNNCell)
MILSTM = partial(_LSTM, MILSTMCell)
LayerNormLSTM = partial(_LSTM, LayerNormLSTMCell)
LayerNormMILSTM = partial(_LSTM, LayerNormMILSTMCell)


def layered_LSTM(
    model: ModelHelper,
    input_blob: Any,
    seq_lengths: Any,
    initial_states: Blobs | None,
    dim_in: int,
    dim_out: int | Sequence[int],
    scope: str,
    outputs_with_grads: Sequence[int] = (0,),
    **options: Any,
) -> tuple[Any, ...]:
    """Stack LSTMs of which each starts from the last states of the one below."""
    sizes = list(dim_out) if isinstance(dim_out, Sequence) else [dim_out]
    for index, size in enumerate(sizes):
        listed = outputs_with_grads if index + 1 == len(sizes) else (0, 1, 3)
        scope = f"{scope}_layer_{index}" if index else scope
        states = LSTM(
            model, input_blob, seq_lengths, initial_states, dim_in, size, scope, listed, **options
        )
        input_blob, initial_states, dim_in = states[0], states[1:4:2], size
    return states


class LSTMWithAttentionCell(AttentionCell):
    _DECODER: ClassVar[type[LSTMCell]] = LSTMCell

    def __init__(
        self,
        encoder_output_dim: int,
        encoder_outputs: Any,
        encoder_lengths: Any,
        decoder_input_dim: int,
        decoder_state_dim: int,
        name: str,
        attention_type: int,
        weighted_encoder_outputs: Any,
        forget_bias: float,
        lstm_memory_optimization: bool,
        attention_memory_optimization: bool,
        forward_only: bool = False,
    ) -> None:
        encoder = encoder_output_dim, encoder_outputs, encoder_lengths
        settings = decoder_input_dim, decoder_state_dim, forget_bias, lstm_memory_optimization
        decoder = self._DECODER(*settings, name=f"{name}/decoder"), decoder_state_dim
        attention = attention_type, weighted_encoder_outputs, attention_memory_optimization
        super().__init__(*encoder, *decoder, *attention, name=name, forward_only=forward_only)


class MILSTMWithAttentionCell(LSTMWithAttentionCell):
    _DECODER = MILSTMCell

    def __init__(
        self, encoder_output_dim: int, encoder_outputs: Any, *args: Any, **kwargs: Any
    ) -> None:
        """It takes no `encoder_lengths`."""
        super().__init__(encoder_output_dim, encoder_outputs, None, *args, **kwargs)


def LSTMWithAttention(
    model: ModelHelper,
    decoder_inputs: Any,
    decoder_input_lengths: Any,
    initial_decoder_hidden_state: Any,
    initial_decoder_cell_state: Any,
    initial_attention_weighted_encoder_context: Any,
    encoder_output_dim: int,
    encoder_outputs: Any,
    encoder_lengths: Any,
    decoder_input_dim: int,
    decoder_state_dim: int,
    scope: str,
    attention_type: int = AttentionType.Regular,
    outputs_with_grads: Sequence[int] = (0, 4),
    weighted_encoder_outputs: Any = None,
    lstm_memory_optimization: bool = False,
    attention_memory_optimization: bool = False,
    forget_bias: float = 0.0,
    forward_only: bool = False,
) -> Blobs:
    """Return the hidden state, cell state and context, each at all steps and at the last."""
    encoder = encoder_output_dim, encoder_outputs, encoder_lengths
    decoder = decoder_input_dim, decoder_state_dim, scope, attention_type, weighted_encoder_outputs
    options = forget_bias, lstm_memory_optimization, attention_memory_optimization, forward_only
    settings: tuple[Any, ...] = (*encoder, *decoder, *options)
    cell = LSTMWithAttentionCell(*settings)
    firsts = [initial_decoder_hidden_state, initial_decoder_cell_state]
    firsts.append(initial_attention_weighted_encoder_context)
    if attention_type == AttentionType.SoftCoverage:
        firsts.append(cell.build_initial_coverage(model))
    lengths = decoder_input_lengths
    return cell.apply_over_sequence(model, decoder_inputs, lengths, firsts, outputs_with_grads)[1]


def GetLSTMParamNames() -> dict[str, list[str]]:
    gates = "input_gate", "forget_gate", "output_gate", "cell"
    return {"weights": [f"{gate}_w" for gate in gates], "biases": [f"{gate}_b" for gate in gates]}


def InitFromLSTMParams(
    lstm_pblobs: Mapping[str, Mapping[str, Any]], param_values: Mapping[str, Mapping[str, Any]]
) -> None:
    """Set the parameters that `return_params` named, from an array for each gate."""
    for part, arrays in param_values.items():
        for kind, gates in GetLSTMParamNames().items():
            blob, joined = lstm_pblobs[part][kind], [np.ravel(arrays[gate]) for gate in gates]
            shape = workspace.FetchBlob(blob).shape
            workspace.FeedBlob(blob, np.concatenate(joined).astype(np.float32).reshape(shape))
