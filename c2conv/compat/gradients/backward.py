"""Walk a net backwards, and add up the gradients of the blobs that it uses more than once."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, MutableSequence
from functools import partial

from c2conv.compat.building.operators import GradientSlice
from c2conv.compat.execution.state import as_runtime_errors
from c2conv.compat.gradients.builder import Gradient, GradientBuilder, blobs_of
from c2conv.compat.gradients.control_flow import with_outer_blobs
from c2conv.compat.gradients.rules import RULES
from c2conv.errors import InvalidError, ModelError, OperatorError, UnsupportedError
from c2conv.netdef.build import make_op
from c2conv.netdef.dataflow import Graph, Namer, Node, to_ssa
from c2conv.netdef.net import Op
from c2conv.netdef.schema import OperatorDef


@as_runtime_errors()
def add_backward_pass(
    ops: MutableSequence[OperatorDef],
    seeds: Mapping[str, object],
    skip: int = 0,
    outer: Iterable[str] | None = None,
) -> dict[str, Gradient]:
    """Append the gradient operators to `ops`, and return each blob's gradient.

    `seeds` maps blobs to their gradients, with None for a loss. Where an operator overwrites an
    input that its gradient reads, a Copy of that input is inserted before it.

    `outer` is for the net of an If, a While or a Do, and lists the blobs that exist around it. Such
    a net may also overwrite what an earlier operator's gradient reads, as loops do all the time.
    The result then has only the gradients of the values that the blobs had before the net ran.
    """
    forward = [Op(op, index) for index, op in enumerate(ops)]
    names = Namer(name for op in forward for name in (*op.inputs, *op.outputs))
    forward = with_outer_blobs(forward, outer or ())
    backward = _BackwardPass(forward[skip:], seeds, names, outer is not None)
    for (index, _), copy in sorted(backward.copies.items(), reverse=True):
        ops.insert(index, copy)
    ops.extend(backward.ops)
    return backward.gradients if outer is None else backward.source_gradients


def _on_device_of(node: Node | None, op: OperatorDef) -> OperatorDef:
    if node and node.op.proto.HasField("device_option"):
        op.device_option.CopyFrom(node.op.proto.device_option)
    return op


def _overwriters(graph: Graph) -> dict[str, Node]:
    """Return, for each value that does not last, the node that writes its blob next."""
    current: dict[str, str] = {}
    found = {}
    for node in graph.nodes:
        for blob, value in zip(node.op.outputs, node.outputs):
            if (old := current.get(blob, blob)) != value:
                found[old] = node
            current[blob] = value
    return found


class _BackwardPass:
    def __init__(
        self, forward: list[Op], seeds: Mapping[str, object], names: Namer, is_nested: bool
    ) -> None:
        graph = to_ssa(forward, list(seeds))
        self.ops: list[OperatorDef] = []
        self.gradients: dict[str, Gradient] = {}
        self.copies: dict[tuple[int, str], OperatorDef] = {}
        """What to insert, such as a Copy that saves a blob, by the index of the next operator."""
        self._overwriters = _overwriters(graph) if is_nested else {}
        self._names = names
        self._parts: dict[str, list[Gradient]] = defaultdict(list)
        """For each value, what its readers have added to its gradient so far."""
        self._uses: Counter[str] = Counter()
        """How many uses each blob still has. A gradient may be written only to one with none."""
        self._splits: Counter[str] = Counter()
        self._last = {b: v for node in graph.nodes for b, v in zip(node.op.outputs, node.outputs)}
        needed_ops = (node.op for node in graph.pruned().nodes)
        self._uses.update(name for op in needed_ops for name in (*op.inputs, *op.outputs))

        writers = {value: node for node in graph.nodes for value in node.outputs}
        for (blob, seed), value in zip(seeds.items(), graph.outputs):
            self._seed(blob, value, seed, writers.get(value))
        first_readers = {value: node for node in reversed(graph.nodes) for value in node.inputs}
        for node in reversed(graph.nodes):
            try:
                self._differentiate(node)
                for value, blob in dict(zip(node.inputs, node.op.inputs)).items():
                    if first_readers[value] is node and self._parts[value]:
                        self.gradients[blob] = self._sum_parts(value, blob, node)
                    elif blob in node.op.outputs:
                        # What was found belongs to the new value, as after StopGradient(w, w).
                        self.gradients.pop(blob, None)
            except OperatorError as error:
                raise error.at(node.op.place) from None
        self.source_gradients = {v: self._parts[v][0] for v in graph.sources if self._parts[v]}

    def _seed(self, blob: str, value: str, seed: object, writer: Node | None) -> None:
        gradient: Gradient
        if seed is None:
            if writer is None and blob not in self._uses:
                raise ModelError(f"the net has no blob {blob!r} to start the gradients from")
            gradient = f"{blob}_autogen_grad"
            self._emit(make_op("ConstantFill", [blob], [gradient], value=1.0), writer)
        else:
            gradient = GradientSlice(*map(str, seed)) if isinstance(seed, tuple) else str(seed)
            self._uses.update(blobs_of(gradient))  # the caller's blob, so never free
        self._add_part(value, gradient)
        self.gradients[blob] = gradient

    def _emit(self, op: OperatorDef, beside: Node | None) -> None:
        self.ops.append(_on_device_of(beside, op))

    def _save(self, node: Node, blob: str) -> str:
        key = node.op.index, blob
        if key not in self.copies:
            copy = make_op("Copy", [blob], [self._names.fresh(f"{blob}_saved")])
            self.copies[key] = _on_device_of(node, copy)
        return self.copies[key].output[0]

    def _add_part(self, value: str, gradient: Gradient) -> None:
        self._parts[value].append(gradient)
        self._uses.update(blobs_of(gradient))

    def _take_parts(self, value: str) -> list[Gradient]:
        parts = self._parts.pop(value, [])
        self._uses.subtract(name for part in parts for name in blobs_of(part))
        return parts

    def _free_name(self, claimed: set[str], wanted: str) -> str:
        name = wanted
        while self._uses[name] or name in claimed:
            name = f"_{wanted}_autosplit_{self._splits[wanted]}"
            self._splits[wanted] += 1
        claimed.add(name)
        return name

    def _differentiate(self, node: Node) -> None:
        upstream = [next(iter(self._take_parts(value)), None) for value in node.outputs]
        if not any(upstream) and node.op.type != "ZeroGradient":
            return
        if (rule := RULES.get(node.op.type)) is None:
            raise UnsupportedError("it has no gradient. Put a StopGradient after it")
        incoming = {name for gradient in upstream if gradient for name in blobs_of(gradient)}
        # First let the rule reuse its incoming gradients' names. If it then overwrites one before
        # its last operator, which may still read it, run the rule again with those names taken.
        for taken in (set(), set(incoming)):
            free_name, save = partial(self._free_name, taken), partial(self._save, node)
            g = GradientBuilder(node.op, upstream, free_name, save, add_backward_pass)
            g.unused_name = self._names.fresh
            rule(g)
            if g.edits_forward_pass or not any(
                incoming.intersection(op.output) for op in g.ops[:-1]
            ):
                break
        g.check_gradients_used()
        for op in g.before:
            self.copies[node.op.index, op.output[0]] = _on_device_of(node, op)
        own = dict(zip(node.op.inputs + node.op.outputs, node.inputs + node.outputs))
        self._read_saved_values(g, own)
        needed = [blob for op in g.ops for blob in op.input]
        needed += [r.indices for r in g.results.values() if isinstance(r, GradientSlice)]
        for blob in needed:
            if blob in own and self._last.get(blob, own[blob]) != own[blob]:
                cause = f"its gradient needs {blob!r}, which a later operator overwrites"
                raise InvalidError(f"{cause}. Give that one's output a name of its own")
        self.ops += g.ops
        for index, gradient in sorted(g.results.items()):
            self._add_part(node.inputs[index], gradient)

    def _read_saved_values(self, g: GradientBuilder, own: Mapping[str, str]) -> None:
        """Make a gradient read copies of those of its operator's blobs that are overwritten."""
        for op in g.ops:
            if not any(argument.HasField("n") for argument in op.arg):  # a net uses the old names
                for index, blob in enumerate(op.input):
                    if overwriter := self._overwriters.get(own.get(blob, "")):
                        op.input[index] = self._save(overwriter, blob)

    def _sum_parts(self, value: str, blob: str, reader: Node) -> Gradient:
        parts = self._take_parts(value)
        total, free_name = parts[0], partial(self._free_name, set())
        dense = [part for part in parts if isinstance(part, str)]
        if len(parts) > 1 and len(dense) == len(parts):
            total = free_name(f"{blob}_grad")
            dense.sort(key=lambda part: part != total)  # Caffe2 sums in place into the first
            self._emit(make_op("Sum", dense, [total]), reader)
        elif len(parts) > 1 and dense:
            raise UnsupportedError(f"{blob!r} has both sparse and dense gradients. Use EnsureDense")
        elif len(parts) > 1:
            total = GradientSlice(
                *(free_name(f"{blob}_grad_{f}_concat") for f in GradientSlice._fields)
            )
            for joined, pieces in zip(total, zip(*parts)):
                self._emit(make_op("Concat", pieces, [joined, f"{joined}_split"], axis=0), reader)
        if total != f"{blob}_grad":  # another blob's gradient: keep it for the caller to fetch
            self._uses.update(blobs_of(total))
        self._add_part(value, total)
        return total
