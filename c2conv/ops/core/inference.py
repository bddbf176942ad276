"""Carry types, shapes and constants forward through a graph, without running it on data."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import TypeAlias

from c2conv.budget import Budget, bytes_in, is_view
from c2conv.errors import InvalidError, OperatorError, UnsupportedError
from c2conv.netdef.blobs import Blob, stored
from c2conv.netdef.dataflow import Graph, Namer, Node, to_ssa
from c2conv.netdef.net import Net, Op
from c2conv.netdef.registry import as_results
from c2conv.ops.core.cost import cost_of
from c2conv.ops.core.registry import SHAPE_RULES, Inputs
from c2conv.ops.core.types import TensorType

Evaluator: TypeAlias = Callable[[Op, Sequence[Blob]], Sequence[Blob] | None]
"""Runs an operator on constants, or returns None where it must wait for a request."""

# Folding may grow a model by this much for each operator; a larger result is computed at run time.
_FOLDING_GROWTH_BYTES = 4096


def closed(ops: Iterable[Op], defined: Iterable[str]) -> list[Op]:
    """Return the operators, each listing the outer blobs that its nested nets read and write."""
    known, result = set(defined), []
    for op in ops:
        rule = SHAPE_RULES.get(op)
        if rule and rule.closure:
            try:
                op = rule.closure(op, known)
            except OperatorError as error:
                raise error.at(op.place) from None
        known.update(op.inputs, op.outputs)
        result.append(op)
    return result


def graph_of(net: Net, defined: Iterable[str], outputs: Sequence[str]) -> Graph:
    """Build a net's dataflow graph, given the blobs that exist before it runs."""
    return to_ssa(closed(net.ops, defined), outputs)


class Folder:
    """Folds the constants of one walk over a graph, for as long as the budget lasts."""

    def __init__(self, evaluate: Evaluator | None, sources: Mapping[str, TensorType]) -> None:
        self._evaluate = evaluate
        self._budget = Budget(sum(t.const.nbytes for t in sources.values() if t.const is not None))

    def fold(self, op: Op, inputs: Sequence[TensorType], outputs: Inputs) -> Sequence[Blob]:
        """Return the operator's results, or none if they are left to the run."""
        if self._evaluate is None or not _is_worth_folding(op, inputs, outputs):
            return ()
        size, work = cost_of(op, inputs, outputs)
        if holds_its_results(op):
            self._budget.add_stored(size)
        elif not self._budget.spend_on_folding(size, work):
            return ()
        blobs = [t.holding(t.const) for t in inputs if t.const is not None]
        results = self._evaluate(op, blobs) or ()
        arrays = [tensor.const for tensor in inputs]
        self._budget.refund(bytes_in(r for r in map(stored, results) if is_view(r, arrays)))
        return results


def holds_its_results(op: Op) -> bool:
    """Whether the operator is a fill whose elements are all in the file."""
    return "Given" in op.type and op.has("values")


def infer_op(op: Op, inputs: Inputs, folder: Folder | None = None) -> list[TensorType | None]:
    """Return the types of an operator's outputs, with None for those that are unknown."""
    types: list[TensorType | None] = [None] * len(op.outputs)
    known = [tensor for tensor in inputs if tensor is not None]
    rule = SHAPE_RULES.get(op)
    if len(known) < len(inputs) or rule is None:
        return types
    rule.check_input_count(op)
    try:
        if not rule.quantized and any(tensor.quantization for tensor in known):
            raise InvalidError("it does not take a quantized tensor; dequantize its input first")
        results = as_results(rule.function(op, *known))[: len(types)]
        types[: len(results)] = results
        if folder and not rule.closure:
            for index, value in enumerate(folder.fold(op, known, types)[: len(types)]):
                types[index] = TensorType.of(value, constant=True)
    except OperatorError as error:
        raise error.at(op.place) from None
    except (IndexError, ValueError, OverflowError, ZeroDivisionError) as error:
        shown = ", ".join(map(str, known))
        cause = f"its arguments do not fit its inputs {shown}: {error}"
        raise InvalidError(cause, op.place) from error
    return types


def _is_worth_folding(op: Op, inputs: Sequence[TensorType], outputs: Inputs) -> bool:
    if any(tensor.const is None for tensor in inputs):
        return False
    if holds_its_results(op):
        return True
    sizes = [tensor.nbytes for tensor in outputs if tensor]
    allowed = sum(tensor.nbytes or 0 for tensor in inputs) + _FOLDING_GROWTH_BYTES
    return bool(sizes) and None not in sizes and sum(size or 0 for size in sizes) <= allowed


@dataclass(frozen=True)
class Inference:
    types: dict[str, TensorType]
    """The values whose dtype and rank are known."""

    unsupported: dict[Node, UnsupportedError]

    def is_constant(self, name: str) -> bool:
        return name in self.types and self.types[name].const is not None


def infer(
    graph: Graph, sources: Mapping[str, TensorType], evaluate: Evaluator | None = None
) -> Inference:
    """Infer the type of every value. Raise InvalidError where an operator rejects its inputs."""
    types, unsupported, folder = dict(sources), {}, Folder(evaluate, sources)
    for node in graph.nodes:
        try:
            results = infer_op(node.op, [types.get(name) for name in node.inputs], folder)
        except UnsupportedError as error:
            unsupported[node] = error
        else:
            types.update((name, t) for name, t in zip(node.outputs, results) if t is not None)
    return Inference(types, unsupported)


def folded(graph: Graph, types: Mapping[str, TensorType]) -> tuple[Graph, dict[str, Blob]]:
    """Fold constants: return the graph with every constant as a source, and those constants."""
    constants = {name: t.holding(t.const) for name, t in types.items() if t.const is not None}
    namer = Namer([*graph.sources, *(name for node in graph.nodes for name in node.outputs)])
    nodes = [
        node
        if constants.keys().isdisjoint(node.outputs)
        else Node(
            node.op,
            node.inputs,
            tuple(namer.fresh(n) if n in constants else n for n in node.outputs),
        )
        for node in graph.nodes
    ]
    return Graph(tuple(nodes), graph.outputs), constants


def constant_types(blobs: Mapping[str, Blob]) -> dict[str, TensorType]:
    types = {name: TensorType.of(blob, constant=True) for name, blob in blobs.items()}
    return {name: tensor for name, tensor in types.items() if tensor is not None}
