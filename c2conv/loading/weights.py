"""Get a model's weights by running its init net."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from c2conv.budget import STEP_WORK, Budget, bytes_in, is_view
from c2conv.errors import ModelError, OperatorError, UnsupportedError, listed
from c2conv.netdef.blobs import Blob, stored
from c2conv.netdef.dataflow import Graph, Node
from c2conv.netdef.net import Net, Op
from c2conv.ops.core.cost import cost_of
from c2conv.ops.core.inference import graph_of, holds_its_results, infer_op
from c2conv.ops.core.types import TensorType
from c2conv.runtime.context import Context
from c2conv.runtime.executor import KernelFunction, call, calls_through, read_only, require_kernels
from c2conv.runtime.file_access import FILE_OPERATORS, files_are_allowed, refuse_file_operators
from c2conv.runtime.kernels.tensor.load_save import locate_blobs
from c2conv.runtime.registry import KERNELS

_RANDOM = "the init net holds random fills for them, not trained weights"
_LOADED = (
    "the init net only Loads them, from a database that is not part of it "
    "(give that file in its place, or pass --allow-files)"
)


@dataclass(frozen=True)
class Weights:
    blobs: dict[str, Blob] = field(default_factory=dict)
    lacking: dict[str, str] = field(default_factory=dict)
    """The blobs that the init net names but does not hold, each with the reason."""


def run_init_net(
    init: Net, wanted: Collection[str], loaded: Mapping[str, Blob] | None = None
) -> Weights:
    """Run the part of an init net that makes the `wanted` blobs. It may read those `loaded`."""
    loaded = loaded or {}
    init = replace(init, ops=tuple(_listing_outputs(op, wanted) for op in init.ops))
    written = {name for op in init.ops for name in op.outputs}
    names = [name for name in wanted if name in written or name in loaded]
    graph = graph_of(init, (), names).pruned()
    lacking = _lacking(graph)
    nodes = [node for node in graph.nodes if lacking.keys().isdisjoint(node.outputs)]
    sources = Graph(tuple(nodes), tuple(v for v in graph.outputs if v not in lacking)).sources
    if missing := [name for name in sources if name not in loaded]:
        raise ModelError(
            f"the init net reads {listed(missing)}, which nothing fills. "
            "Check that it is this model's init net, and that it is whole"
        )
    refuse_file_operators(node.op for node in nodes)
    require_kernels(nodes, "run the init net")
    values = _run_within_budget(nodes, {name: loaded[name] for name in sources})
    final = dict(zip(names, graph.outputs))
    return Weights(
        {name: values[value] for name, value in final.items() if values.get(value) is not None},
        {name: lacking[value] for name, value in final.items() if value in lacking},
    )


def _listing_outputs(op: Op, wanted: Collection[str]) -> Op:
    """With `load_all` a Load writes blobs that it does not list. Unopened, it may write any."""
    if op.type != "Load" or not op.get_bool("load_all"):
        return op
    if not files_are_allowed():
        return op.with_blobs(op.inputs, [*dict.fromkeys([*op.outputs, *wanted])])
    try:
        if op.inputs:
            raise UnsupportedError("load_all from a reader is not supported; give its database")
        return op.with_blobs((), list(locate_blobs(op)))
    except OperatorError as error:
        raise error.at(op.place) from None


def _lacking(graph: Graph) -> dict[str, str]:
    lacking: dict[str, str] = {}
    for node in graph.nodes:
        rule = KERNELS.get(node.op)
        reason = next((lacking[name] for name in node.inputs if name in lacking), None)
        if node.op.type in ("Load", "CreateDB") and not files_are_allowed():
            reason = _LOADED
        elif rule and rule.is_random(node.op):
            reason = _RANDOM
        if reason:
            lacking.update(dict.fromkeys(node.outputs, reason))
    return lacking


def _run_within_budget(nodes: list[Node], values: dict[str, Blob]) -> dict[str, Blob]:
    context = _MeteredContext(Budget(bytes_in(map(stored, values.values()))))
    with calls_through(context.call):
        for node in nodes:
            context.task = f"up to {node.op.place}, the init net"
            inputs = [values[name] for name in node.inputs]
            outputs = context.call(KERNELS.require(node.op).function, context, node.op, inputs)
            values.update(zip(node.outputs, map(read_only, outputs)))
    return values


def _cost_of_keeping(inputs: Sequence[Blob]) -> tuple[int, int]:
    """Return the most bytes and work that a queue, a map or a data set needs for these inputs.

    Its outputs do not show what it keeps. It may make a Python object for each element, or for each
    row, also where the rows are empty.
    """
    arrays = [blob for blob in map(stored, inputs) if isinstance(blob, np.ndarray)]
    count = sum(max([array.size, *array.shape[:1]]) for array in arrays)
    return 200 * count, 2000 * count


class _MeteredContext(Context):
    """Charges each operator of an init net to a budget, and each pass through a nested net."""

    def __init__(self, budget: Budget) -> None:
        super().__init__()
        self._budget = budget
        self._depth = 0
        self.task = ""

    def nested(self) -> Context:
        self._budget.spend(self.task, work=STEP_WORK)
        return self

    def call(
        self, function: KernelFunction, context: Context, op: Op, inputs: Sequence[Blob]
    ) -> list[Blob]:
        types = [TensorType.of(blob, constant=True) for blob in inputs]
        size, work = cost_of(op, types, infer_op(op, types))
        is_nested = self._depth > 0
        if KERNELS.require(op).stateful and op.type not in FILE_OPERATORS:
            self._budget.spend(self.task, *_cost_of_keeping(inputs))
        is_stored = not is_nested and (holds_its_results(op) or op.type == "Load")
        if not is_stored:
            self._budget.check(self.task, size, work)
        self._depth += 1
        outputs = call(function, context, op, inputs)
        self._depth -= 1
        # Some sizes are known only now, and a view takes no memory.
        read = [*map(stored, inputs)]
        size = bytes_in(array for array in map(stored, outputs) if not is_view(array, read))
        if is_stored:
            self._budget.add_stored(size)
        else:
            self._budget.spend(self.task, size, work + STEP_WORK * is_nested)
        return outputs
