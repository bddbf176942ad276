"""Find the first operator at which two runs of a net part."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Literal

import numpy as np

from c2conv.diagnostics.probabilities import sensitive_probabilities
from c2conv.diagnostics.subjects import Subject
from c2conv.errors import Error, Place
from c2conv.netdef.blobs import Blob, Quantized, stored
from c2conv.netdef.dataflow import Graph, Node
from c2conv.runtime.comparing import Difference, Tolerance, compare
from c2conv.runtime.executor import evaluate
from c2conv.runtime.registry import KERNELS

Cause = Literal["operator", "amplified", "rounding", "fusion", "unseen", "random", "source", "ties"]
EXPLANATIONS: dict[Cause, str] = {
    "operator": "It differs on equal inputs too, so the cause is this operator or its weights.",
    "amplified": "It agrees on equal inputs: it enlarges a difference that was within the "
    "tolerance before it.",
    "rounding": "That is rounding, which later operators spread: on equal inputs each one agrees, "
    "within one step where it gives 8 bits.",
    "fusion": "Each operator agrees when it runs apart, so the cause is how the engine fuses "
    "this one with those before it.",
    "unseen": "Some of its inputs could not be compared, so the cause may lie before it.",
    "random": "It is random or keeps state, so no two runs agree.",
    "source": "The inputs or the weights are not those of the saved run.",
    "ties": "The saved detections differ from those of native kernels only by the order of equal "
    "scores, which Caffe2 leaves open: some order gives each of them, within the tolerance.",
}


@dataclass(frozen=True)
class Divergence:
    place: Place | None
    """None where an input or a weight differs."""
    difference: Difference
    cause: Cause
    also_ties: bool = False
    """Whether the order of equal scores sets the saved outputs apart as well."""

    def __str__(self) -> str:
        where = f"The first operator that diverges is {self.place}." if self.place else ""
        reasons = [EXPLANATIONS[self.cause], EXPLANATIONS["ties"] if self.also_ties else ""]
        return "\n".join(filter(None, [where, str(self.difference), *reasons]))


@dataclass(frozen=True)
class Search:
    graph: Graph
    weights: Mapping[str, Blob]
    feeds: Mapping[str, Blob]
    tolerance: Tolerance
    forgives_amplified: bool = False
    """Whether to look past an operator that only enlarges rounding, as extreme inputs cause."""

    @cached_property
    def _probabilities(self) -> frozenset[str]:
        return sensitive_probabilities(self.graph)

    @cached_property
    def _from_branches(self) -> frozenset[str]:
        branches = (node for node in self.graph.nodes if node.op.type == "If")
        return frozenset(name for node in branches for name in node.outputs)

    def compare(self, value: str, blob: str, result: Blob, expected: Blob) -> Difference:
        """Compare two results for one value of the graph, which the net calls `blob`."""
        if value in self._from_branches and np.ndim(expected) < np.ndim(result):
            # An export gives a placeholder the rank of the other branch, and no rows if padded.
            if not result.size and expected.size == 1:
                result = expected
            elif result.shape == expected.shape + (1,) * (result.ndim - expected.ndim):
                result = result.reshape(expected.shape)
        return compare(blob, result, expected, self.tolerance, value in self._probabilities)

    @cached_property
    def _sources(self) -> dict[str, Blob]:
        return {**self.weights, **self.feeds}

    def against_native(
        self, subject: Subject, outputs: Mapping[str, Blob], native: Subject
    ) -> Divergence | None:
        """`outputs` are the subject's own."""
        names, varying = [], set(self.feeds)
        for node in self.graph.nodes:
            names += [name for name in node.outputs if name in self.graph.used]
            if not varying.isdisjoint(node.inputs):
                varying.update(node.outputs)
        expected = native.values(self.feeds, names)
        folded = {name: expected[name] for name in names if name not in varying}
        results = folded | subject.values(self.feeds, names)
        found = self._first(results, expected, results)
        is_forgiven = found and self.forgives_amplified and found.cause == "amplified"
        if found and (is_forgiven or _is_one_step(found.difference)):
            is_same_run = not any(self._difference(n, results, outputs) for n in self.graph.nodes)
            return self._past_rounding(found, results, expected, is_same_run)
        if found:
            return found
        found = self._first(outputs, expected, {})
        if found and results.keys() >= expected.keys():
            return self._in_fused_graph(subject, expected) or found
        return found

    def against_saved(
        self, subject: Subject, outputs: Mapping[str, Blob], saved: Mapping[str, Blob]
    ) -> Divergence | None:
        for name in self.graph.sources:
            if name in saved and name in self._sources:
                difference = compare(name, self._sources[name], saved[name], self.tolerance)
                if not difference.agrees:
                    return Divergence(None, difference, "source")
        inner = [name for name in saved if name not in outputs and name not in self._sources]
        results = subject.values(self.feeds, inner) if inner else {}
        return self._first({**results, **outputs}, saved, saved)

    def _first(
        self, results: Mapping[str, Blob], expected: Mapping[str, Blob], foreign: Mapping[str, Blob]
    ) -> Divergence | None:
        """`foreign` holds the values of the side that native kernels did not compute."""
        for node in self.graph.nodes:
            if difference := self._difference(node, results, expected):
                return Divergence(node.op.place, difference, self._cause(node, foreign, expected))
        return None

    def _difference(
        self, node: Node, results: Mapping[str, Blob], expected: Mapping[str, Blob]
    ) -> Difference | None:
        differences = (
            self.compare(name, blob, results[name], expected[name])
            for name, blob in zip(node.outputs, node.op.outputs)
            if name in results and name in expected
        )
        return next((each for each in differences if not each.agrees), None)

    def _cause(self, node: Node, foreign: Mapping[str, Blob], typed: Mapping[str, Blob]) -> Cause:
        rule = KERNELS.get(node.op)
        if rule and not rule.is_pure(node.op):
            return "random"
        if (alone := self._alone(node, foreign, typed)) is None:
            return "unseen"
        return "operator" if self._difference(node, foreign, alone) else "amplified"

    def _alone(
        self, node: Node, foreign: Mapping[str, Blob], typed: Mapping[str, Blob]
    ) -> dict[str, Blob] | None:
        """What the native kernel makes of the other side's inputs, if those are known."""
        if foreign.keys().isdisjoint(node.outputs) or not all(
            name in foreign or name in self._sources for name in node.inputs
        ):
            return None
        inputs = [
            _like(typed.get(name), foreign[name]) if name in foreign else self._sources[name]
            for name in node.inputs
        ]
        try:
            results = evaluate(node.op, inputs)
        except Error:
            return None
        return None if results is None else dict(zip(node.outputs, results))

    def _past_rounding(
        self,
        first: Divergence,
        results: Mapping[str, Blob],
        expected: Mapping[str, Blob],
        is_same_run: bool,
    ) -> Divergence:
        """Engines round 8-bit values apart, and then all that follows differs. So check each
        operator on the subject's own inputs to it."""
        is_complete = is_same_run
        for node in self.graph.nodes:
            alone = self._alone(node, results, expected)
            is_complete &= alone is not None
            for name, blob in zip(node.outputs, node.op.outputs):
                if alone and name in results:
                    difference = self.compare(name, blob, results[name], alone[name])
                    if not (difference.agrees or _is_one_step(difference)):
                        return Divergence(node.op.place, difference, "operator")
        return replace(first, cause="rounding") if is_complete else first

    def _in_fused_graph(self, subject: Subject, expected: Mapping[str, Blob]) -> Divergence | None:
        """Bisect on where to cut the net, showing only the values that cross the cut."""
        nodes, found = self.graph.nodes, None
        good, bad = 0, len(nodes) + 1
        while bad - good > 1:
            cut = (good + bad) // 2
            results = subject.values(self.feeds, self._crossing(cut))
            differences = ((n, self._difference(n, results, expected)) for n in nodes[:cut])
            wrong = next((Divergence(n.op.place, d, "fusion") for n, d in differences if d), None)
            good, bad, found = (good, cut, wrong) if wrong else (cut, bad, found)
        return found

    def _crossing(self, cut: int) -> Sequence[str]:
        later = Graph(self.graph.nodes[cut:], self.graph.outputs).used
        return [name for node in self.graph.nodes[:cut] for name in node.outputs if name in later]


def _is_one_step(difference: Difference) -> bool:
    """Rounding moves few elements. A mistake in a zero point, for one, moves them all."""
    is_8_bits = difference.type.startswith(("uint8", "int8"))
    return is_8_bits and difference.max_error == 1 and difference.wrong <= 1 + difference.size // 4


def _like(native: Blob, blob: Blob) -> Blob:
    """ONNX holds a quantized tensor as its integers alone."""
    return Quantized(stored(blob), native.quantization) if isinstance(native, Quantized) else blob
