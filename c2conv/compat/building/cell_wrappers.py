"""Recurrent cells that are made of other cells: stacks, dropout, attention and unrolling."""

from __future__ import annotations

import copy
from collections.abc import Iterable, Iterator, Sequence
from itertools import accumulate
from typing import Any

from c2conv.compat.building.cells import Blobs, ExtraInputs, RNNCell
from c2conv.compat.python import attention, brew, core
from c2conv.compat.python.attention import AttentionType
from c2conv.compat.python.model_helper import ModelHelper
from c2conv.compat.python.recurrent import resolved


class _Wrapper(RNNCell):
    """A cell with the input, states and output of `inner`, until a subclass says otherwise."""

    def __init__(self, inner: RNNCell, **kwargs: Any) -> None:
        super().__init__(**{"initializer": inner.initializer, **kwargs})
        self.inner = inner

    def _apply(self, *args: Any, **kwargs: Any) -> Blobs:
        return self.inner._apply(*args, **kwargs)

    def prepare_input(self, model: ModelHelper, input_blob: Any) -> Any:
        return self.inner.prepare_input(model, input_blob)

    def get_state_names(self) -> list[str]:
        return list(self.inner.get_state_names())

    def get_output_dim(self) -> int:
        return self.inner.get_output_dim()

    def get_output_state_index(self) -> int:
        return self.inner.get_output_state_index()

    def _prepare_output(self, model: ModelHelper, states: Blobs) -> Any:
        return self._finish(model, self.inner._prepare_output(model, states), states)

    def _prepare_output_sequence(self, model: ModelHelper, state_outputs: Blobs) -> Any:
        output = self.inner._prepare_output_sequence(model, state_outputs)
        return self._finish(model, output, state_outputs[::2])

    def _finish(self, model: ModelHelper, output: Any, states: Blobs) -> Any:
        """Change the inner cell's output, of one step or of all."""
        return output


class DropoutCell(_Wrapper):
    """Applies dropout to a cell's output, and leaves its states as they are."""

    def __init__(
        self,
        internal_cell: RNNCell,
        dropout_ratio: float | None = None,
        use_cudnn: bool = False,
        *,
        is_test: bool,
        **kwargs: Any,
    ) -> None:
        super().__init__(internal_cell, **kwargs)
        self.internal_cell, self.dropout_ratio, self.is_test = internal_cell, dropout_ratio, is_test
        self._uses = 0

    def _finish(self, model: ModelHelper, output: Any, states: Blobs) -> Any:
        if not self.dropout_ratio or self.forward_only:
            return output
        name, self._uses = f"{output}_with_dropout_mask{self._uses}", self._uses + 1
        with core.NameScope(self.name or ""):
            ratio = float(self.dropout_ratio)
            return brew.dropout(model, output, name, ratio=ratio, is_test=self.is_test)


class MultiRNNCellInitializer:
    def __init__(self, cells: Sequence[RNNCell]) -> None:
        self.cells = cells

    def create_states(self, model: ModelHelper) -> Blobs:
        states: list[Any] = []
        for index, cell in enumerate(self.cells):
            with core.NameScope(f"layer_{index}"):
                states += cell.first_states(model, None)
        return states


class MultiRNNCell(RNNCell):
    """A stack of cells. Each layer in `residual_output_layers` adds its input to its output."""

    def __init__(
        self,
        cells: Sequence[RNNCell],
        residual_output_layers: Iterable[int] | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(**{"initializer": MultiRNNCellInitializer(cells), **kwargs})
        self.cells, self.residual_output_layers = cells, list(residual_output_layers or ())
        self._starts = [0, *accumulate(len(cell.get_state_names()) for cell in cells)]
        lowest = len(cells) - 1
        while lowest and lowest in self.residual_output_layers:
            lowest -= 1
        self.output_connected_layers = list(range(lowest, len(cells)))
        """The layers whose outputs add up to that of the stack."""
        self.output_indices = [
            self._starts[index] + cells[index].get_output_state_index()
            for index in self.output_connected_layers
        ]

    def _layers(self, blobs: Blobs, per_state: int = 1) -> Iterator[tuple[RNNCell, Blobs]]:
        for cell, start, end in zip(self.cells, self._starts, self._starts[1:]):
            yield cell, blobs[per_state * start : per_state * end]

    def prepare_input(self, model: ModelHelper, input_blob: Any) -> Any:
        input_blob = resolved(input_blob)
        with core.NameScope(self.name or ""):
            return self.cells[0].prepare_input(model, input_blob)

    def apply_override(self, model: ModelHelper, *inputs: Any) -> Blobs:
        below, lengths, states, time, extras = inputs
        news: list[Any] = []
        for index, (cell, olds) in enumerate(self._layers(states)):
            with core.NameScope(f"layer_{index}"):
                item = cell.prepare_input(model, below) if index else below
                own = cell._apply(model, item, lengths, olds, time, None if index else extras)
                news += own
                if index + 1 < len(self.cells):
                    output = cell._prepare_output(model, own)
                    is_residual = index and index in self.residual_output_layers
                    below = model.net.Sum([output, below], "residual") if is_residual else output
        return news

    def get_state_names_override(self) -> Sequence[str]:
        cells = enumerate(self.cells)
        return [f"layer_{index}/{name}" for index, cell in cells for name in cell.get_state_names()]

    def get_output_dim(self) -> int:
        return self.cells[-1].get_output_dim()

    def get_output_state_index(self) -> int:
        return self._starts[-2] + self.cells[-1].get_output_state_index()

    def _prepare_output(self, model: ModelHelper, states: Blobs) -> Any:
        layers = list(self._layers(states))[self.output_connected_layers[0] :]
        outputs = [cell._prepare_output(model, own) for cell, own in layers]
        return model.net.Sum(outputs, self.scope("residual_output")) if outputs[1:] else outputs[0]

    def _prepare_output_sequence(self, model: ModelHelper, state_outputs: Blobs) -> Any:
        layers = list(self._layers(state_outputs, 2))[self.output_connected_layers[0] :]
        outputs = [cell._prepare_output_sequence(model, own) for cell, own in layers]
        name = self.scope("residual_output_sequence")
        return model.net.Sum(outputs, name) if outputs[1:] else outputs[0]


class AttentionCell(_Wrapper):
    """A decoder that attends to an encoder's outputs.

    Its states are the decoder's, then the context, and with SoftCoverage the summed weights. The
    decoder reads the last context, and the output joins its own output and the new context.
    """

    def __init__(
        self,
        encoder_output_dim: int,
        encoder_outputs: Any,
        encoder_lengths: Any,
        decoder_cell: RNNCell,
        decoder_state_dim: int,
        attention_type: int,
        weighted_encoder_outputs: Any,
        attention_memory_optimization: bool,
        **kwargs: Any,
    ) -> None:
        super().__init__(decoder_cell, **{"initializer": None, **kwargs})
        self.decoder_cell, self.decoder_state_dim = decoder_cell, decoder_state_dim
        self.encoder_output_dim, self.encoder_lengths = encoder_output_dim, encoder_lengths
        self.encoder_outputs, self.attention_type = encoder_outputs, AttentionType(attention_type)
        self.weighted_encoder_outputs = weighted_encoder_outputs
        self.encoder_outputs_transposed = self.coverage_weights = self.attention_weights_3d = None
        self._count = len(decoder_cell.get_state_names())

    def _projected(self, model: ModelHelper, name: str) -> Any:
        size = self.encoder_output_dim
        return brew.fc(model, self.encoder_outputs, self.scope(name), size, size, axis=2)

    def build_initial_coverage(self, model: ModelHelper) -> Any:
        """Return a zero for each step of the encoder, and add the coverage's parameters."""
        self.coverage_weights = self._projected(model, "coverage_weights")
        steps = model.net.Shape(self.encoder_outputs, self.scope("encoder_steps"), axes=[0])
        name = self.scope("initial_coverage")
        return model.net.ConstantFill(steps, name, value=0.0, input_as_shape=1)

    def prepare_input(self, model: ModelHelper, input_blob: Any) -> Any:
        if self.encoder_outputs_transposed is None:
            name = self.scope("encoder_outputs_transposed")
            self.encoder_outputs_transposed = model.net.Transpose(
                self.encoder_outputs, name, axes=[1, 2, 0]
            )
        if self.weighted_encoder_outputs is None and self.attention_type != AttentionType.Dot:
            self.weighted_encoder_outputs = self._projected(model, "weighted_encoder_outputs")
        return super().prepare_input(model, input_blob)

    def _apply(
        self,
        model: ModelHelper,
        input_t: Any,
        seq_lengths: Any,
        states: Blobs,
        timestep: Any,
        extra_inputs: ExtraInputs = None,
    ) -> Blobs:
        olds, (context, *coverage) = states[: self._count], states[self._count :]
        extras = [(context, self.encoder_output_dim), *(extra_inputs or ())]
        news = list(self.inner._apply(model, input_t, seq_lengths, olds, timestep, extras))
        self._query = self.inner._prepare_output(model, news)
        kind = self.attention_type
        if coverage and self.coverage_weights is None:
            raise ValueError("SoftCoverage needs the initial state from build_initial_coverage")
        context, self.attention_weights_3d, _, *coverage = attention.attend(
            model,
            self.name,
            self.encoder_outputs_transposed,
            self.encoder_output_dim,
            self.encoder_lengths,
            self._query,
            self.decoder_state_dim,
            keys=None if kind == AttentionType.Dot else self.weighted_encoder_outputs,
            last_context=context if kind == AttentionType.Recurrent else None,
            coverage=(coverage[0], self.coverage_weights) if coverage else None,
        )
        index = self.get_output_state_index()
        news[index] = model.net.Copy(news[index], self.scope("hidden_t_external"))
        return [*news, context, *coverage]

    def get_attention_weights(self) -> Any:
        """Return the weights of the last step that was added, as [batch, encoder steps, 1]."""
        return self.attention_weights_3d

    def get_state_names(self) -> list[str]:
        names = [*super().get_state_names(), self.scope("attention_weighted_encoder_context_t")]
        names[self.get_output_state_index()] = self.scope("hidden_t_external")
        has_coverage = self.attention_type == AttentionType.SoftCoverage
        return names + [self.scope("coverage_t")] * has_coverage

    def get_output_dim(self) -> int:
        return self.decoder_state_dim + self.encoder_output_dim

    def _prepare_output(self, model: ModelHelper, states: Blobs) -> Any:
        return self._finish(model, self._query, states)  # with the dropout that the step used

    def _finish(self, model: ModelHelper, output: Any, states: Blobs) -> Any:
        name = self.scope("states_and_context_combination")
        return brew.concat(model, [output, states[self._count]], name, axis=2)


class UnrolledCell(_Wrapper):
    """Writes out a cell's operators for each of `T` steps, so the net has no RecurrentNetwork."""

    def __init__(self, cell: RNNCell, T: int) -> None:
        super().__init__(cell, name=cell.name)
        self.cell, self.T = cell, T

    def apply_over_sequence(
        self,
        model: ModelHelper,
        inputs: Any,
        seq_lengths: Any = None,
        initial_states: Blobs | None = None,
        outputs_with_grads: Sequence[int] | None = None,
    ) -> tuple[Any, Blobs]:
        net, firsts = model.net, self.first_states(model, initial_states)
        sequence = resolved(self.prepare_input(model, inputs))
        step = self.step_net(model, seq_lengths)
        model.weights += step.model.weights
        model.biases += step.model.biases
        items = [sequence + f"_timestep_{time}" for time in range(self.T)]
        net.Split(sequence, items, axis=0)
        # Adding zeros of the shape [1, batch, 1] gives an initial state the axes that it lacks.
        zeros = net.ReduceSum(items[0], sequence + "_zeros", axes=[2], keepdims=1)
        zeros = net.ConstantFill(zeros, zeros, value=0.0)
        history = [[net.Add([first, zeros], old) for first, old in zip(firsts, step.olds)]]

        local = [step.timestep, *(name for op in step.model.Proto().op for name in op.output)]
        for time, item in enumerate(items):
            names = {str(blob): f"timestep_{time}/{blob}" for blob in local}
            clock = core.BlobReference(names[str(step.timestep)])
            net.ConstantFill([], clock, shape=[1], value=time, dtype=core.DataType.INT32)
            names |= {str(a): str(b) for a, b in zip([step.item, *step.olds], [item, *history[-1]])}
            for op in map(copy.deepcopy, step.model.Proto().op):
                for blobs in (op.input, op.output):
                    blobs[:] = [names.get(blob, blob) for blob in blobs]
                if new := [name for name in dict.fromkeys(op.input) if not net.BlobIsDefined(name)]:
                    net.AddExternalInputs(*new)
                net.extend_ops([op])
            history.append([net.GetBlobRef(names.get(str(new), new)) for new in step.news])

        states = []
        for last, values in zip(map(core.BlobReference, step.news), zip(*history[1:])):
            whole, _ = net.Concat(values, [last + "_concat", last + "_concat_info"], axis=0)
            states += [whole, values[-1]]
        return self._prepare_output_sequence(model, states), states
