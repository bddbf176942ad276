"""Recurrent cells. A cell adds one step's operators to a model, and can repeat them over time.

Parameters and results have Caffe2's names, so that its checkpoints load.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, ClassVar, NamedTuple, TypeAlias

from c2conv.compat.python import brew, core
from c2conv.compat.python.model_helper import ModelHelper
from c2conv.compat.python.modeling.initializers import Initializer
from c2conv.compat.python.recurrent import recurrent_net, resolved

Blobs: TypeAlias = Sequence[Any]
ExtraInputs: TypeAlias = Sequence[tuple[Any, int]] | None
"""Further inputs of a step, such as an attention context, each with its size."""


class StepNet(NamedTuple):
    """One step of a cell, as a model of its own."""

    model: ModelHelper
    item: core.BlobReference
    timestep: core.BlobReference
    olds: Blobs
    news: Blobs


class RNNCell:
    """The base of cells. A subclass defines `apply_override` and `get_state_names_override`."""

    def __init__(
        self, name: str | None = None, forward_only: bool = False, initializer: Any = None
    ) -> None:
        self.name = name
        self.forward_only = forward_only
        self.initializer = initializer
        self.recompute_blobs: list[Any] = []  # subclasses add to it, and it changes nothing here

    def scope(self, name: str) -> str:
        return name if self.name is None else f"{self.name}/{name}"

    def apply_over_sequence(
        self,
        model: ModelHelper,
        inputs: Any,
        seq_lengths: Any = None,
        initial_states: Blobs | None = None,
        outputs_with_grads: Sequence[int] | None = None,
    ) -> tuple[Any, Blobs]:
        """Return the output sequence, and each state's values at all steps and at the last."""
        firsts = self.first_states(model, initial_states)
        sequence = self.prepare_input(model, inputs)
        step = self.step_net(model, seq_lengths)
        if outputs_with_grads is None:
            outputs_with_grads = [2 * self.get_output_state_index()]
        states = recurrent_net(
            model.net,
            step.model.net,
            [(step.item, sequence)],
            zip(step.olds, firsts),
            dict(zip(step.olds, step.news)),
            step.timestep,
            self.name,
            outputs_with_grads,
            forward_only=self.forward_only,
        )
        return self._prepare_output_sequence(model, states), states

    def first_states(self, model: ModelHelper, given: Blobs | None) -> Blobs:
        """Return the initial states. If none are given, they are parameters."""
        if given is None:
            if self.initializer is None:
                raise ValueError("give the cell initial states, or an initializer")
            with core.NameScope(self.name or ""):
                given = self.initializer.create_states(model)
        if len(given) != (count := len(self.get_state_names())):
            raise AssertionError(f"it needs {count} initial states, not {len(given)}")
        return resolved(given)

    def step_net(self, model: ModelHelper, seq_lengths: Any) -> StepNet:
        step = ModelHelper(self.name, param_model=model, init_params=model.init_params)
        names = ["input_t", "timestep", *(f"{name}_prev" for name in self.get_state_names())]
        item, timestep, *olds = step.net.AddScopedExternalInputs(*names)
        news = self._apply(step, item, seq_lengths, olds, timestep, extra_inputs=None)
        step.net.AddExternalOutputs(*(new for new in news if new not in step.net.external_outputs))
        return StepNet(step, item, timestep, olds, news)

    def apply(
        self, model: ModelHelper, input_t: Any, seq_lengths: Any, states: Blobs, timestep: Any
    ) -> tuple[Any, Blobs]:
        """Add a single step, and return its output and the new states."""
        item = self.prepare_input(model, input_t)
        news = self._apply(model, item, seq_lengths, states, timestep, extra_inputs=None)
        return self._prepare_output(model, news), news

    def _apply(
        self,
        model: ModelHelper,
        input_t: Any,
        seq_lengths: Any,
        states: Blobs,
        timestep: Any,
        extra_inputs: ExtraInputs = None,
    ) -> Blobs:
        """Add a step on a prepared input, and return the new states."""
        inputs = resolved([input_t, seq_lengths, states, timestep, extra_inputs])
        with core.NameScope(self.name or ""):
            return self.apply_override(model, *inputs)

    def apply_override(self, model: ModelHelper, *inputs: Any) -> Blobs:
        """Take the arguments of `_apply`, inside the cell's name scope."""
        raise NotImplementedError(f"{type(self).__name__} must define apply_override")

    def get_state_names(self) -> list[str]:
        return [self.scope(name) for name in self.get_state_names_override()]

    def get_state_names_override(self) -> Sequence[str]:
        raise NotImplementedError(f"{type(self).__name__} must define get_state_names_override")

    def get_output_dim(self) -> int:
        raise NotImplementedError(f"{type(self).__name__} must define get_output_dim")

    def get_output_state_index(self) -> int:
        return 0

    def prepare_input(self, model: ModelHelper, input_blob: Any) -> Any:
        """Add what needs no state, and so can be done for all steps at once."""
        return input_blob

    def _prepare_output(self, model: ModelHelper, states: Blobs) -> Any:
        return states[self.get_output_state_index()]

    def _prepare_output_sequence(self, model: ModelHelper, state_outputs: Blobs) -> Any:
        return state_outputs[2 * self.get_output_state_index()]


class LSTMInitializer:
    """Makes initial states that are parameters, and start at zero."""

    def __init__(self, hidden_size: int, states: Sequence[str] = ("hidden", "cell")) -> None:
        self.hidden_size, self._states = hidden_size, states

    def create_states(self, model: ModelHelper) -> Blobs:
        zeros, shape = Initializer("ConstantFill", value=0.0), [self.hidden_size]
        return [model.create_param(f"initial_{name}_state", shape, zeros) for name in self._states]


class _GatedCell(RNNCell):
    """A cell whose gates add a projection of the input to one of the hidden state."""

    _GATES: ClassVar[int] = 1
    _STATES: ClassVar[tuple[str, ...]] = ("hidden",)

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        forget_bias: float,
        memory_optimization: bool,
        drop_states: bool = False,
        initializer: Any = None,
        **kwargs: Any,
    ) -> None:
        initializer = initializer or LSTMInitializer(hidden_size, self._STATES)
        super().__init__(initializer=initializer, **kwargs)
        self.input_size, self.hidden_size = input_size, hidden_size
        self.gates_size = self._GATES * hidden_size
        self.forget_bias, self.drop_states = float(forget_bias), drop_states
        self.memory_optimization = memory_optimization

    def prepare_input(self, model: ModelHelper, input_blob: Any) -> Any:
        sizes = self.input_size, self.gates_size
        return brew.fc(model, input_blob, self.scope("i2h"), *sizes, axis=2)

    def get_state_names_override(self) -> Sequence[str]:
        return [f"{name}_t" for name in self._STATES]

    def get_output_dim(self) -> int:
        return self.hidden_size

    def get_input_params(self) -> dict[str, str]:
        return {"weights": self.scope("i2h_w"), "biases": self.scope("i2h_b")}

    def get_recurrent_params(self) -> dict[str, str]:
        return {"weights": self.scope("gates_t_w"), "biases": self.scope("gates_t_b")}

    def _gate(self, model: ModelHelper, hidden: Any, name: str) -> Any:
        return brew.fc(model, hidden, name, self.hidden_size, self.hidden_size, axis=2)

    def _unit(
        self, add: Any, inputs: Blobs, lengths: Any, time: Any, outputs: Blobs, **arguments: Any
    ) -> Any:
        arguments |= {"drop_states": self.drop_states, "sequence_lengths": lengths is not None}
        return add([*inputs, *[lengths] * (lengths is not None), time], outputs, **arguments)


class BasicRNNCell(_GatedCell):
    def __init__(self, *args: Any, activation: str | None = None, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        if activation not in ("relu", "tanh"):
            raise RuntimeError(f"activation must be 'relu' or 'tanh', not {activation!r}")
        self.activation = activation

    def apply_override(self, model: ModelHelper, *inputs: Any) -> Blobs:
        (item, lengths, (old,), time, _), net = inputs, model.net
        total = net.Sum([self._gate(model, old, "gates_t"), item], "gates_t")
        activate = net.Relu if self.activation == "relu" else net.Tanh
        if lengths is None:
            return [activate(total, "hidden_t")]

        def masked(state: Any, compare: Any, name: str) -> Any:
            is_kept = compare([lengths, time], f"{name}_rows", broadcast=1)
            factors = net.Cast(is_kept, f"{name}_factors", to=core.DataType.FLOAT)
            return net.Mul([state, factors], name, broadcast=1, axis=1)

        new = masked(activate(total, "activated"), net.GT, "hidden_valid")
        if self.drop_states:
            return [new]
        return [net.Add([new, masked(old, net.LE, "hidden_ended")], "hidden_t")]


class GRUCell(_GatedCell):
    _GATES = 3

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        forget_bias: float,
        memory_optimization: bool,
        drop_states: bool = False,
        linear_before_reset: bool = False,
        **kwargs: Any,
    ) -> None:
        sizes = input_size, hidden_size
        super().__init__(*sizes, forget_bias, memory_optimization, drop_states, **kwargs)
        self.linear_before_reset = linear_before_reset

    def apply_override(self, model: ModelHelper, *inputs: Any) -> Blobs:
        (item, lengths, (old,), time, _), net = inputs, model.net
        shares = net.Split(item, ["reset_share", "update_share", "output_share"], axis=2)
        reset, update = (
            net.Sum([self._gate(model, old, f"{name}_gate_t"), share], name)
            for name, share in zip(("reset", "update"), shares)
        )
        opened = net.Sigmoid(reset, "opened")
        if self.linear_before_reset:
            new = net.Mul([opened, self._gate(model, old, "output_gate_t")], "gated")
        else:
            new = self._gate(model, net.Mul([opened, old], "gated"), "output_gate_t")
        parts = [reset, update, net.Sum([new, shares[2]], "candidate")]
        gates, _ = net.Concat(parts, ["gates_t", "gate_sizes"], axis=2)
        return [self._unit(net.GRUUnit, [old, gates], lengths, time, ["hidden_t"])]


class LSTMCell(_GatedCell):
    _GATES = 4
    _STATES = ("hidden", "cell")
    _RESULTS: ClassVar[tuple[str, ...]] = ("hidden_state", "cell_state")
    _NORMALIZES: ClassVar[bool] = False

    def apply_override(self, model: ModelHelper, *inputs: Any) -> Blobs:
        item, lengths, states, time, extras = inputs
        source, size = states[0], self.hidden_size + sum(size for _, size in extras or ())
        if extras:
            source = brew.concat(model, [source, *(blob for blob, _ in extras)], "joined", axis=2)
        gates = self._gates(model, item, source, size)
        if self._NORMALIZES:
            gates = brew.layer_norm(model, gates, "gates_t_norm", self.gates_size, axis=-1)[0]
        unit, bias = model.net.LSTMUnit, self.forget_bias
        return self._unit(unit, [*states, gates], lengths, time, self._RESULTS, forget_bias=bias)

    def _gates(self, model: ModelHelper, item: Any, source: Any, size: int) -> Any:
        product = brew.fc(model, source, "gates_t", size, self.gates_size, axis=2)
        return model.net.Sum([product, item], product)


class MILSTMCell(LSTMCell):
    """An LSTM with multiplicative integration (Wu et al., 2016)."""

    _RESULTS = ("hidden_t_intermediate", "cell_t")

    def _gates(self, model: ModelHelper, item: Any, source: Any, size: int) -> Any:
        product = brew.fc(model, source, "prev_t", size, self.gates_size, axis=2)
        params = [
            model.create_param(name, [self.gates_size], Initializer("ConstantFill", value=value))
            for name, value in {"alpha": 1.0, "beta1": 1.0, "beta2": 1.0, "b": 0.0}.items()
        ]
        factor = model.net.ElementwiseLinear([item, *params[:2]], "factor", axis=2)
        shift = model.net.ElementwiseLinear([item, *params[2:]], "shift", axis=2)
        return model.net.Sum([model.net.Mul([factor, product], "integrated"), shift], "gates_t")


class LayerNormLSTMCell(LSTMCell):
    _RESULTS = ("hidden_t", "cell_t")
    _NORMALIZES = True


class LayerNormMILSTMCell(MILSTMCell):
    _NORMALIZES = True
