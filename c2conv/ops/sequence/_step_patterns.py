"""Recognise a step net as a stack of plain LSTM or GRU layers, by its dataflow alone."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from c2conv.netdef.blobs import FLOAT32, INT32
from c2conv.netdef.dataflow import Node
from c2conv.netdef.net import Op
from c2conv.netdef.registry import engine_of
from c2conv.ops.core import dims
from c2conv.ops.core.dims import Shape
from c2conv.ops.core.inference import graph_of
from c2conv.ops.core.types import Tensor
from c2conv.ops.sequence import lstm_gru
from c2conv.ops.sequence.recurrent import recurrence


@dataclass(frozen=True)
class Linear:
    """An FC's parameters, as blobs among the RecurrentNetwork's inputs."""

    weights: str
    bias: str


@dataclass(frozen=True)
class Layer:
    unit: Op
    states: tuple[int, ...]
    """Which of the operator's states are its hidden state and its cell state."""
    below: tuple[int, Linear] | None
    """The state that it reads, and the FC to its gates. With none, it adds the input to them."""
    recurrence: Sequence[Linear]
    """One for all of an LSTM's gates, or one for each of a GRU's."""
    lengths: str | None
    linear_before_reset: bool


def layers_of(op: Op) -> Sequence[Layer]:
    """Return a RecurrentNetwork's layers, lowest first, or none if they miss any of its states."""
    try:
        return _Matcher(op).layers()
    except _MismatchError:
        return ()


def fit(
    layers: Sequence[Layer], blobs: Mapping[str, object], x: Tensor, states: Sequence[Shape]
) -> bool:
    """Whether the input and the parameters have just the types that plain layers take.

    The weights tell a state's size where its own shape leaves that open.
    """
    sizes: dict[int, int] = {}
    for layer in layers:
        size = (None, *getattr(blobs[layer.recurrence[0].weights], "shape", ()))[-1]
        if not isinstance(size, int) or not all(
            _may_equal(states[i][2], size) for i in layer.states
        ):
            return False
        sizes[layer.states[0]], width = size, size * lstm_gru.GATE_COUNTS[layer.unit.type]
        linears = [(each, width // len(layer.recurrence), size) for each in layer.recurrence]
        if layer.below:
            linears.append((layer.below[1], width, sizes[layer.below[0]]))
        elif not _is_floats(x, (*x.shape[:2], width)):
            return False
        if not all(
            _is_floats(blobs[each.weights], (rows, columns))
            and _is_floats(blobs[each.bias], (rows,))
            for each, rows, columns in linears
        ):
            return False
        if layer.lengths and not _is_lengths(blobs[layer.lengths], x.shape[1]):
            return False
    return True


def _may_equal(a: dims.Dim, b: dims.Dim) -> bool:
    return a == b or not dims.is_static((a, b))


def _is_floats(blob: object, shape: Shape) -> bool:
    return getattr(blob, "dtype", None) == FLOAT32 and getattr(blob, "shape", None) == shape


def _is_lengths(blob: object, batch: dims.Dim) -> bool:
    count = dims.product(getattr(blob, "shape", ()))
    return getattr(blob, "dtype", None) == INT32 and _may_equal(count, batch)


def is_stepwise_fc(op: Op) -> bool:
    """Whether it is an FC on the last axis of a sequence."""
    return (
        op.type == "FC"
        and not engine_of(op)
        and len(op.inputs) == 3
        and op.get_int("axis", 1) in (2, -1)
        and op.get_int("axis_w", 1) == 1
    )


class _MismatchError(Exception):
    """The step net is not a stack of plain layers."""


def _expect(holds: object) -> None:
    if not holds:
        raise _MismatchError


class _Matcher:
    def __init__(self, op: Op) -> None:
        rnn = op.decoded(recurrence)
        _expect(all(state.is_plain for state in rnn.states))
        self._graph = graph_of(rnn.step, {*op.inputs, *rnn.own}, rnn.writes).pruned()
        self._makers = {name: node for node in self._graph.nodes for name in node.outputs}
        self._fixed = set(self._graph.sources).intersection(op.inputs) - rnn.own
        self._items = [name for name, of in rnn.sequences.items() if of == op.inputs[0]]
        self._states = {name: i for i, state in enumerate(rnn.states) for name in state.reads}
        self._hidden: dict[str, int] = {}
        self._timestep = rnn.timestep

    def layers(self) -> list[Layer]:
        layers = [self._layer(n) for n in self._graph.nodes if n.op.type in lstm_gru.GATE_COUNTS]
        covered = sorted(state for layer in layers for state in layer.states)
        _expect(layers and covered == list(range(len(self._graph.outputs))))
        return layers

    def _source(self, name: str) -> str:
        """Follow Copy and inference-mode Dropout back to the value that they pass on."""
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
        """Return the two operands of a sum or a product. One that a `first` makes comes first."""
        node = self._maker(name, *op_types)
        _expect(len(node.inputs) == 2 and not node.op.get_bool("broadcast"))
        operands = [self._source(operand) for operand in node.inputs]
        maker = self._makers.get(operands[0])
        return operands if maker and maker.op.type in first else operands[::-1]

    def _product(self, name: str) -> tuple[str, Linear]:
        """Return the input and the parameters of the FC that makes this value."""
        node = self._maker(name, "FC")
        _expect(is_stepwise_fc(node.op) and self._fixed.issuperset(node.inputs[1:]))
        return self._source(node.inputs[0]), Linear(*node.inputs[1:])

    def _recurrence(self, name: str, hidden: str) -> Linear:
        source, linear = self._product(name)
        _expect(source == hidden)
        return linear

    def _layer(self, node: Node) -> Layer:
        _expect(not engine_of(node.op))
        given = lstm_gru.unit_inputs(node.op, [self._source(name) for name in node.inputs])
        _expect(given.timestep == self._timestep and set(given.states) <= self._states.keys())
        _expect(given.lengths is None or given.lengths in self._fixed)
        states = tuple(self._states[name] for name in given.states)
        _expect(node.outputs == tuple(self._source(self._graph.outputs[i]) for i in states))
        match = self._lstm if node.op.type == "LSTMUnit" else self._gru
        share, recurrence, linear_before_reset = match(given.gates, given.states[0])
        below = None if share in self._items else self._below(share)
        self._hidden[node.outputs[0]] = states[0]
        return Layer(node.op, states, below, recurrence, given.lengths, linear_before_reset)

    def _below(self, share: str) -> tuple[int, Linear]:
        source, projection = self._product(share)
        _expect(source in self._hidden)
        return self._hidden[source], projection

    def _lstm(self, gates: str, hidden: str) -> tuple[str, list[Linear], bool]:
        recurrent, share = self._operands(gates, ("Sum", "Add"), ["FC"])
        if self._source(self._maker(recurrent, "FC").inputs[0]) != hidden:
            recurrent, share = share, recurrent
        return share, [self._recurrence(recurrent, hidden)], False

    def _gru(self, gates: str, hidden: str) -> tuple[str, list[Linear], bool]:
        # GRUUnit ignores the first third of its gates: the reset gate acts through the last.
        _, update, new = self._thirds(self._maker(gates, "Concat"), is_joined=True)
        update_share, update = self._operands(update, ("Sum", "Add"), ["Split"])
        new_share, new = self._operands(new, ("Sum", "Add"), ["Split"])
        linear_before_reset = self._maker(new, "Mul", "FC").op.type == "Mul"
        if linear_before_reset:
            opened, product = self._operands(new, ["Mul"], ["Sigmoid"])
            candidate = self._recurrence(product, hidden)
        else:
            gated, candidate = self._product(new)
            opened, state = self._operands(gated, ["Mul"], ["Sigmoid"])
            _expect(state == hidden)
        reset = self._maker(opened, "Sigmoid").inputs[0]
        reset_share, reset = self._operands(reset, ("Sum", "Add"), ["Split"])
        split = self._maker(reset_share, "Split")
        _expect(self._thirds(split, is_joined=False) == (reset_share, update_share, new_share))
        recurrence = [self._recurrence(gate, hidden) for gate in (reset, update)]
        return self._source(split.inputs[0]), [*recurrence, candidate], linear_before_reset

    def _thirds(self, node: Node, is_joined: bool) -> tuple[str, ...]:
        op, parts = node.op, node.inputs if is_joined else node.outputs
        _expect(len(parts) == 3 and (is_joined or len(node.inputs) == 1))
        _expect(op.get_int("axis", 1) in (2, -1) and not op.get_bool("add_axis"))
        _expect(len(set(op.get_ints("split"))) <= 1)
        return parts
