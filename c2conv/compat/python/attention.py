"""Attention of a decoder's step over an encoder's outputs."""

from __future__ import annotations

from enum import IntEnum
from typing import Any

from c2conv.compat import missing_from
from c2conv.compat.python import brew
from c2conv.compat.python.model_helper import ModelHelper

__getattr__ = missing_from(__name__)


class AttentionType(IntEnum):
    Regular = 0
    Recurrent = 1
    Dot = 2
    SoftCoverage = 3


def s(scope: str | None, name: str) -> str:
    return f"{scope}/{name}"


def attend(
    model: ModelHelper,
    scope: str | None,
    values: Any,
    size: int,
    lengths: Any,
    query: Any,
    query_size: int,
    keys: Any = None,
    last_context: Any = None,
    coverage: tuple[Any, Any] | None = None,
) -> tuple[Any, ...]:
    """Add every kind of attention. Return the context, the weights, a list of intermediate blobs,
    and with `coverage` its new value.

    Args:
        values: The encoder's outputs, as [batch, size, steps].
        query: The decoder's state, as [1, batch, query_size].
        keys: What additive attention adds the query to, as [steps, batch, size]. Without them, the
            scores are the products of the query and the values.
        last_context: The last step's context, if that adds to the query.
        coverage: The sum of the earlier weights, as [1, batch, steps], and the vectors which that
            scales to add to the keys.
    """
    net = model.net

    def project(blob: Any, name: str, width: int) -> Any:
        return brew.fc(model, blob, s(scope, name), width, size, axis=2)

    terms = []
    if last_context is not None:
        terms.append(project(last_context, "weighted_prev_attention_context", size))
    if keys is not None or query_size != size:
        query = project(query, "weighted_decoder_hidden_state", query_size)
    if keys is None:
        column = net.Transpose(query, s(scope, "query"), axes=[1, 2, 0])
        scores = net.BatchMatMul([values, column], s(scope, "attention_logits"), trans_a=1)
    else:
        query = net.Sum([*terms, query], s(scope, "query")) if terms else query
        match = net.Add([keys, query], s(scope, "match"))
        if coverage:
            seen = net.Transpose(coverage[0], s(scope, "seen"), axes=[2, 1, 0])
            seen = net.Mul([coverage[1], seen], s(scope, "scaled_coverage_weights"))
            match = net.Add([match, seen], s(scope, "covered_match"))
        match = net.Tanh(match, s(scope, "decoder_hidden_encoder_outputs_sum"))
        scores = brew.fc(model, match, s(scope, "attention_logits"), size, 1, axis=2)
        # Softmax cancels the bias, so it is not trained.
        model.params[:] = [param for param in model.params if param != scores + "_b"]
        scores = net.Transpose(scores, s(scope, "attention_logits_transposed"), axes=[1, 0, 2])
    if lengths is not None:
        scores = net.SequenceMask([scores, lengths], s(scope, "masked_logits"), mode="sequence")
    weights = net.Softmax(scores, s(scope, "attention_weights_3d"), axis=1)
    mixed = net.BatchMatMul([values, weights], s(scope, "mixed"))
    context = net.Transpose(mixed, s(scope, "attention_weighted_encoder_context"), axes=[2, 0, 1])
    if not coverage:
        return context, weights, [scores]
    row = net.Transpose(weights, s(scope, "attention_weights_row"), axes=[2, 0, 1])
    return context, weights, [scores], net.Add([coverage[0], row], s(scope, "coverage_t"))


def apply_dot_attention(
    model: ModelHelper,
    encoder_output_dim: int,
    encoder_outputs_transposed: Any,
    decoder_hidden_state_t: Any,
    decoder_hidden_state_dim: int,
    scope: str,
    encoder_lengths: Any = None,
) -> tuple[Any, ...]:
    encoder = encoder_outputs_transposed, encoder_output_dim, encoder_lengths
    return attend(model, scope, *encoder, decoder_hidden_state_t, decoder_hidden_state_dim)


def apply_regular_attention(
    model: ModelHelper,
    encoder_output_dim: int,
    encoder_outputs_transposed: Any,
    weighted_encoder_outputs: Any,
    decoder_hidden_state_t: Any,
    decoder_hidden_state_dim: int,
    scope: str,
    encoder_lengths: Any = None,
) -> tuple[Any, ...]:
    encoder = encoder_outputs_transposed, encoder_output_dim, encoder_lengths
    decoder = decoder_hidden_state_t, decoder_hidden_state_dim
    return attend(model, scope, *encoder, *decoder, weighted_encoder_outputs)


def apply_recurrent_attention(
    model: ModelHelper,
    encoder_output_dim: int,
    encoder_outputs_transposed: Any,
    weighted_encoder_outputs: Any,
    decoder_hidden_state_t: Any,
    decoder_hidden_state_dim: int,
    attention_weighted_encoder_context_t_prev: Any,
    scope: str,
    encoder_lengths: Any = None,
) -> tuple[Any, ...]:
    encoder = encoder_outputs_transposed, encoder_output_dim, encoder_lengths
    decoder = decoder_hidden_state_t, decoder_hidden_state_dim
    context = attention_weighted_encoder_context_t_prev
    return attend(model, scope, *encoder, *decoder, weighted_encoder_outputs, context)


def apply_soft_coverage_attention(
    model: ModelHelper,
    encoder_output_dim: int,
    encoder_outputs_transposed: Any,
    weighted_encoder_outputs: Any,
    decoder_hidden_state_t: Any,
    decoder_hidden_state_dim: int,
    scope: str,
    encoder_lengths: Any,
    coverage_t_prev: Any,
    coverage_weights: Any,
) -> tuple[Any, ...]:
    encoder = encoder_outputs_transposed, encoder_output_dim, encoder_lengths
    decoder = decoder_hidden_state_t, decoder_hidden_state_dim
    coverage = coverage_t_prev, coverage_weights
    return attend(model, scope, *encoder, *decoder, weighted_encoder_outputs, coverage=coverage)
