"""Shape rules for RecurrentNetwork, which runs a step net once for each time step."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence, Set
from dataclasses import dataclass

from c2conv.errors import InvalidError, UnsupportedError
from c2conv.netdef.blobs import FLOAT32, INT32
from c2conv.netdef.build import make_op
from c2conv.netdef.net import Net, Op
from c2conv.ops.core import dims, nested
from c2conv.ops.core.dims import Shape
from c2conv.ops.core.nested import Block, Types, unique
from c2conv.ops.core.registry import Inputs, shape_rule
from c2conv.ops.core.types import Demand, Tensor, TensorType, check_dtype, check_rank

TIMESTEP = TensorType(INT32, (1,))


@dataclass(frozen=True)
class State:
    initial: int
    """The operator's input that holds the first value."""
    reads: Mapping[str, range]
    """The step net's names for earlier values, with their places in the history at step 0."""
    write: str
    depth: int = 1
    """How many steps the first value spans, and so where step 0 writes."""

    @property
    def is_plain(self) -> bool:
        """Whether each step sees just the last value."""
        return self.depth == 1 and all(window == range(1) for window in self.reads.values())


@dataclass(frozen=True)
class Recurrence:
    step: Net
    timestep: str
    states: tuple[State, ...]
    sequences: dict[str, str]
    """Maps a blob of the step net to the outer sequence of which it holds one step."""
    results: tuple[tuple[int, int], ...]
    """For each output, a state and where in its history the output starts. 0 is the first value."""
    outputs: tuple[str, ...]
    """The blobs that get the `results`."""

    @property
    def writes(self) -> tuple[str, ...]:
        return tuple(state.write for state in self.states)

    @property
    def own(self) -> set[str]:
        """The blobs that the operator sets before each step."""
        return {self.timestep, *self.sequences, *(n for state in self.states for n in state.reads)}


def _columns(op: Op, texts: Sequence[str], numbers: str) -> list[tuple[tuple[str, ...], int]]:
    names, values = [op.get_names(name) for name in texts], op.get_ints(numbers)
    if any(len(column) != len(values) for column in names):
        raise InvalidError(f"{numbers!r} must be as long as {' and '.join(map(repr, texts))}")
    return list(zip(zip(*names), values))


def recurrence(op: Op) -> Recurrence:
    if op.has("recurrent_inputs") and not op.has("initial_recurrent_state_ids"):
        raise UnsupportedError(
            "it names its first states in 'recurrent_inputs', as only early versions of Caffe2 "
            "did; give their positions in 'initial_recurrent_state_ids'"
        )
    pairs = _columns(op, ["link_internal", "link_external"], "link_offset")
    lengths = op.get_ints("link_window") or [1] * len(pairs)
    if len(lengths) != len(pairs):
        raise InvalidError("'link_window' must be as long as 'link_offset'")
    links: dict[str, dict[str, range]] = {}
    for ((inner, outer), offset), length in zip(pairs, lengths):
        links.setdefault(outer, {})[inner] = range(offset, offset + length)
    step = op.get_net("step_net")
    states: dict[str, State] = {}
    for (name,), index in _columns(op, ["recurrent_states"], "initial_recurrent_state_ids"):
        if not 0 <= index < len(op.inputs):
            raise InvalidError(f"it has no input {index} to start the state {name!r} from")
        states[name], step = _state(name, index, links.pop(name, {}), step)
    if any(window != range(1) for linked in links.values() for window in linked.values()):
        raise UnsupportedError("an input sequence must be linked at the offset 0, for one step")
    aliases = _columns(op, ["alias_src", "alias_dst"], "alias_offset")
    # A state is a blob of its own, with the whole history, so a net may list it as an output.
    aliases += [((name, name), 0) for name in states if name in op.proto.output]
    for (source, _), _ in aliases:
        if source not in states:
            raise UnsupportedError(f"an output comes from {source!r}, which is not a state")
    return Recurrence(
        step,
        op.get_str("timestep", "timestep"),
        tuple(states.values()),
        {inner: outer for outer, linked in links.items() for inner in linked},
        tuple((list(states).index(source), offset) for (source, _), offset in aliases),
        tuple(output for (_, output), _ in aliases),
    )


def _state(name: str, initial: int, links: dict[str, range], step: Net) -> tuple[State, Net]:
    """Sort a state's links into its write and its reads. Return it, and the step net to run."""
    writers = {blob: index for index, op in enumerate(step.ops) for blob in op.outputs}
    write = max(links, key=lambda inner: (links[inner].start, inner in writers), default="")
    place = links.pop(write, range(0))
    is_inside = all(0 <= window.start < window.stop <= place.stop for window in links.values())
    if len(place) != 1 or place.start < 0 or write not in writers or not is_inside:
        raise UnsupportedError(
            f"its step net must write one step of the state {name!r}, and read no later one"
        )
    for inner in [inner for inner, window in links.items() if window.stop == place.stop]:
        # In Caffe2 this window shares its last step's memory with the write. Here it is put
        # together once that step has been written.
        links[past := f"{inner}_before_{write}"] = links.pop(inner)[:-1]
        join = Op(make_op("Concat", [past, write], [inner, f"{past}_sizes"], axis=0))
        after = writers[write] + 1
        step = Net(step.header, (*step.ops[:after], join, *step.ops[after:]))
    return State(initial, links, write, place.start), step


def trace_output(op: Op) -> list[str]:
    """Return the last output, which holds what the gradient needs of a run, if there is one."""
    return [name for name in op.proto.output[-1:] if name not in op.decoded(recurrence).outputs]


def overwritten(op: Op) -> tuple[str, ...]:
    """Return the outer blobs that the step net uses as its own. They get the last step's values."""
    return op.outputs[len(op.decoded(recurrence).outputs) : len(op.outputs) - len(trace_output(op))]


def _close(op: Op, known: Set[str]) -> Op:
    """List the outer blobs that the step net reads and writes."""
    rnn = recurrence(op)
    own = rnn.own
    block = Block.of(rnn.step, {*known, *own})
    block.refuse_writes_to({*own, *block.reads, *op.proto.input}.difference(rnn.writes))
    for name in rnn.writes:
        if name in block.reads or name not in block.writes:
            raise InvalidError(f"its step net must write the state {name!r}, before any use of it")
    count = 1 + max((state.initial for state in rnn.states), default=0)
    first = op.inputs[:count]
    shared = [name for name in block.writes if name in known and name not in rnn.writes]
    reads = (name for name in block.reads if name not in own)
    outer = unique(rnn.sequences.values(), reads, shared)
    captured = [name for name in outer if name not in first]
    return op.with_blobs([*first, *captured], [*rnn.outputs, *shared, *trace_output(op)])


def state_shapes(op: Op, inputs: Sequence[Tensor]) -> list[Shape]:
    """Return each state's shape at one step. An initial value may lack the outer axes."""
    rnn = op.decoded(recurrence)
    check_rank(inputs[0], 2, None, "its first input")
    shapes: list[Shape] = []
    for state in rnn.states:
        first = inputs[state.initial]
        check_dtype(first, (FLOAT32,), "a first state")
        check_rank(first, 1, 3, "a first state")
        steps, rows = (1, *[None] * (len(first.shape) == 1), *first.shape)[-3:-1]
        dims.same(state.depth, steps, "the steps in a first state and the offset of its link")
        rows = dims.same(inputs[0].shape[1], rows, "the batch sizes of the input and a state")
        shapes.append((1, rows, first.shape[-1]))
    for outer in rnn.sequences.values():
        sequence = inputs[op.inputs.index(outer)]
        check_dtype(sequence, (FLOAT32,), "an input sequence")
        check_rank(sequence, 1, None, "an input sequence")
        steps, items = inputs[0].shape[0], sequence.shape[0]
        if isinstance(steps, int) and isinstance(items, int) and items < steps:
            raise InvalidError(f"the sequence {outer!r} has {items} items, for {steps} steps")
    return shapes


def check_new_state(state: State, new: Tensor, shape: Shape) -> None:
    check_dtype(new, (FLOAT32,), f"the state {state.write!r}")
    what = f"the old and the new size of the state {state.write!r}"
    dims.same(dims.product(shape), dims.product(new.shape), what)


def _step_types(op: Op, inputs: Inputs, states: Inputs) -> Types:
    rnn, types = op.decoded(recurrence), dict(zip(op.inputs, inputs))
    items = {inner: types[outer] for inner, outer in rnn.sequences.items()}
    types |= {inner: t and t.like((1, *t.shape[1:])) for inner, t in items.items()}
    for state, t in zip(rnn.states, states):
        types |= {name: t and t.like((len(w), *t.shape[1:])) for name, w in state.reads.items()}
    return types | {rnn.timestep: TIMESTEP}


def _demanded_size(found: Mapping[str, Demand], names: Iterable[str]) -> int | None:
    shapes = [shape for name in names if (shape := found.get(name, Demand()).shape)]
    return next((shape[-1] for shape in shapes if isinstance(shape[-1], int)), None)


def _demands(op: Op, result: Demand, inputs: Inputs) -> Sequence[Demand]:
    rnn = op.decoded(recurrence)
    sizes: list[int | None] = [None] * len(rnn.states)
    for _ in range(2):  # weights tell a hidden state's size, and that tells a cell state's
        states = [TensorType(FLOAT32, (1, "N", size)) if size else None for size in sizes]
        found = nested.demands_of(rnn.step, _step_types(op, inputs, states), rnn.writes)
        sizes = [size or _demanded_size(found, s.reads) for size, s in zip(sizes, rnn.states)]
    demands = {
        outer: Demand(FLOAT32, ("T", "N", _demanded_size(found, [inner])))
        for inner, outer in rnn.sequences.items()
    }
    for state, size in zip(rnn.states, sizes):
        demands[op.inputs[state.initial]] = Demand(FLOAT32, (state.depth, "N", size))
    return [demands.get(name) or found.get(name, Demand()) for name in op.inputs]


_FOR_GRADIENTS = """backward_link_external backward_link_internal backward_link_offset
    backward_step_net outputs_with_grads param param_grads recompute_blobs_on_backward""".split()  # noqa: SIM905
_SCHEDULING = """enable_rnn_executor rnn_executor.max_cuda_streams rnn_executor.num_threads
    rnn_executor_debug""".split()  # noqa: SIM905


@shape_rule(
    "RecurrentNetwork",
    closure=_close,
    demands=_demands,
    data=[0],
    ignores=[*_FOR_GRADIENTS, *_SCHEDULING],
)
def recurrent_network(op: Op, first: TensorType, *others: TensorType) -> list[TensorType | None]:
    rnn, inputs = op.decoded(recurrence), (first, *others)
    shapes = state_shapes(op, inputs)
    types = _step_types(op, inputs, [TensorType(FLOAT32, shape) for shape in shapes])
    for state, new, shape in zip(
        rnn.states, nested.types_after(rnn.step, types, rnn.writes), shapes
    ):
        if new is not None:
            check_new_state(state, new, shape)

    def result(index: int, start: int) -> TensorType:
        steps, depth = first.shape[0], rnn.states[index].depth
        if isinstance(steps, int):
            steps = len(range(steps + depth)[start:])
        elif start != depth:
            steps = 1 if start == -1 else None
        return TensorType(FLOAT32, (steps, *shapes[index][1:]))

    return [*(result(*each) for each in rnn.results), *[None] * len(op.outputs)]
