"""Recognise a step net as a stack of plain LSTM or GRU layers, by its dataflow alone."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from c2conv.converters.to_onnx.values import Value
from c2conv.netdef.dataflow import Node
from c2conv.netdef.net import Op
from c2conv.netdef.registry import engine_of
from c2conv.ops import cells
from c2conv.ops.inference import graph_of
from c2conv.ops.recurrent import Recurrence


@dataclass(frozen=True)
class Linear:
    weights: Value
    bias: Value


@dataclass(frozen=True)
class Layer:
    unit: Op
    states: tuple[int, ...]
    """Which of the operator's states are its hidden state and its cell state."""
    source: Value | int
    """The sequence that it reads: an outer one, or the history of an earlier layer's state."""
    projection: Linear
    recurrence: Sequence[Linear]
    """One for all of an LSTM's gates, or one for each of a GRU's."""
    lengths: Value | None
    linear_before_reset: bool


class _MismatchError(Exception):
    """The step net is something else."""


def _expect(holds: object) -> None:
    if not holds:
        raise _MismatchError


def _linear(op: Op, parameters: Sequence[Value | None], rows: int) -> Linear:
    """An FC on the last axis of a sequence, with `rows` outputs."""
    _expect(op.type == "FC" and not engine_of(op) and len(parameters) == 2)
    _expect(op.get_int("axis", 1) in (2, -1) and op.get_int("axis_w", 1) == 1)
    weights, bias = parameters
    if weights is None or bias is None:
        raise _MismatchError
    _expect(weights.ndim == 2 and weights.shape[0] == rows and bias.shape == (rows,))
    return Linear(weights, bias)


def recognise(
    rnn: Recurrence,
    outer: Mapping[str, Value],
    sizes: Sequence[int],
    origin: tuple[Op, Sequence[Value]] | None,
) -> list[Layer] | None:
    """The layers that make up every state, from the bottom; or None.

    `outer` starts with the input sequence, and `origin` is the operator that made that.
    """
    try:
        return _Matcher(rnn, outer, sizes, origin).layers()
    except _MismatchError:
        return None


class _Matcher:
    def __init__(
        self,
        rnn: Recurrence,
        outer: Mapping[str, Value],
        sizes: Sequence[int],
        origin: tuple[Op, Sequence[Value]] | None,
    ) -> None:
        own = rnn.own
        self._graph = graph_of(rnn.step, {*outer, *own}, rnn.writes).pruned()
        self._makers = {name: node for node in self._graph.nodes for name in node.outputs}
        self._fixed = {n: outer[n] for n in self._graph.sources if n in outer and n not in own}
        self._items = [name for name, of in rnn.sequences.items() if of == next(iter(outer))]
        self._states = {name: i for i, state in enumerate(rnn.states) for name in state.reads}
        self._hidden: dict[str, int] = {}
        self._timestep, self._sizes, self._origin = rnn.timestep, sizes, origin

    def layers(self) -> list[Layer]:
        layers = [self._layer(n) for n in self._graph.nodes if n.op.type in cells.GATE_COUNTS]
        covered = sorted(state for layer in layers for state in layer.states)
        _expect(layers and covered == list(range(len(self._sizes))))
        return layers

    def _source(self, name: str) -> str:
        """The value that this one is a copy of."""
        while (node := self._makers.get(name)) and name == node.outputs[0]:
            op = node.op
            if op.type != "Copy" and not (op.type == "Dropout" and op.get_bool("is_test")):
                break
            name = node.inputs[0]
        return name

    def _maker(self, name: str, *op_types: str) -> Node:
        node = self._makers.get(self._source(name))
        if node is None or node.op.type not in op_types or engine_of(node.op):
            raise _MismatchError
        return node

    def _operands(self, name: str, op_types: Sequence[str], first: Sequence[str]) -> list[str]:
        """The two operands of a sum or a product, with one that `first` makes in front."""
        node = self._maker(name, *op_types)
        _expect(len(node.inputs) == 2 and not node.op.get_bool("broadcast"))
        operands = [self._source(operand) for operand in node.inputs]
        maker = self._makers.get(operands[0])
        return operands if maker and maker.op.type in first else operands[::-1]

    def _product(self, name: str, rows: int) -> tuple[str, Linear]:
        """What an FC reads, and its parameters."""
        node = self._maker(name, "FC")
        parameters = [self._fixed.get(parameter) for parameter in node.inputs[1:]]
        return self._source(node.inputs[0]), _linear(node.op, parameters, rows)

    def _recurrence(self, name: str, hidden: str, rows: int) -> Linear:
        source, linear = self._product(name, rows)
        _expect(source == hidden)
        return linear

    def _layer(self, node: Node) -> Layer:
        given = cells.unit_inputs(node.op, [self._source(name) for name in node.inputs])
        _expect(given.timestep == self._timestep and set(given.states) <= self._states.keys())
        _expect(given.lengths is None or given.lengths in self._fixed)
        states = tuple(self._states[name] for name in given.states)
        _expect(node.outputs == tuple(self._source(self._graph.outputs[i]) for i in states))
        size = self._sizes[states[0]]
        match = self._lstm if node.op.type == "LSTMUnit" else self._gru
        share, recurrence, linear_before_reset = match(given.gates, given.states[0], size)
        source, projection = self._input(share, size * cells.GATE_COUNTS[node.op.type])
        self._hidden[node.outputs[0]] = states[0]
        lengths = None if given.lengths is None else self._fixed[given.lengths]
        return Layer(node.op, states, source, projection, recurrence, lengths, linear_before_reset)

    def _input(self, share: str, rows: int) -> tuple[Value | int, Linear]:
        if share in self._items and self._origin:
            op, inputs = self._origin
            _expect(inputs and inputs[0].ndim == 3)
            return inputs[0], _linear(op, inputs[1:], rows)
        source, projection = self._product(share, rows)
        _expect(source in self._hidden)
        return self._hidden[source], projection

    def _lstm(self, gates: str, hidden: str, size: int) -> tuple[str, list[Linear], bool]:
        recurrent, share = self._operands(gates, ("Sum", "Add"), ["FC"])
        if self._source(self._maker(recurrent, "FC").inputs[0]) != hidden:
            recurrent, share = share, recurrent
        return share, [self._recurrence(recurrent, hidden, 4 * size)], False

    def _gru(self, gates: str, hidden: str, size: int) -> tuple[str, list[Linear], bool]:
        # GRUUnit ignores the first third of its gates: the reset gate acts through the last.
        _, update, new = self._thirds(self._maker(gates, "Concat"), is_joined=True)
        update_share, update = self._operands(update, ("Sum", "Add"), ["Split"])
        new_share, new = self._operands(new, ("Sum", "Add"), ["Split"])
        linear_before_reset = self._maker(new, "Mul", "FC").op.type == "Mul"
        if linear_before_reset:
            opened, product = self._operands(new, ["Mul"], ["Sigmoid"])
            candidate = self._recurrence(product, hidden, size)
        else:
            gated, candidate = self._product(new, size)
            opened, state = self._operands(gated, ["Mul"], ["Sigmoid"])
            _expect(state == hidden)
        reset = self._maker(opened, "Sigmoid").inputs[0]
        reset_share, reset = self._operands(reset, ("Sum", "Add"), ["Split"])
        split = self._maker(reset_share, "Split")
        _expect(self._thirds(split, is_joined=False) == (reset_share, update_share, new_share))
        recurrence = [self._recurrence(gate, hidden, size) for gate in (reset, update)]
        return self._source(split.inputs[0]), [*recurrence, candidate], linear_before_reset

    def _thirds(self, node: Node, is_joined: bool) -> tuple[str, ...]:
        op, parts = node.op, node.inputs if is_joined else node.outputs
        _expect(len(parts) == 3 and (is_joined or len(node.inputs) == 1))
        _expect(op.get_int("axis", 1) in (2, -1) and not op.get_bool("add_axis"))
        _expect(len(set(op.get_ints("split"))) <= 1)
        return parts
