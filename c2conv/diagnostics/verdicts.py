"""Decide whether two runs on the same inputs differ by a fault, or only by rounding."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from c2conv.diagnostics.divergence import Divergence, Search
from c2conv.diagnostics.edges import Draw
from c2conv.diagnostics.probabilities import sensitive_probabilities
from c2conv.diagnostics.subjects import Blobs, Subject
from c2conv.diagnostics.ties import explained_by_ties
from c2conv.errors import EngineError, Error, InputError, OperatorError, UnsupportedNetError
from c2conv.loading.model import Model
from c2conv.netdef.blobs import Blob, stored
from c2conv.runtime.comparing import Difference, Tolerance, compare
from c2conv.runtime.registry import KERNELS

# Moving the inputs by this share imitates the rounding that a sum of many terms gathers.
_NUDGE, _NUDGED_RUNS = 4e-6, 3
_ROUNDING_OPERATORS = ("Floor", "Ceil", "Cast")


@dataclass(frozen=True)
class Verdict:
    passed: bool
    outputs: tuple[Difference, ...] = ()
    divergence: Divergence | None = None
    error: str | None = None


@dataclass(frozen=True)
class Check:
    """The comparison of a subject with the net on native kernels, or with saved blobs."""

    model: Model
    subject: Subject
    native: Subject
    tolerance: Tolerance

    @cached_property
    def _probabilities(self) -> frozenset[str]:
        return sensitive_probabilities(self.model.graph)

    def judge(self, feeds: Blobs, results: Blobs, reference: Blobs, is_saved: bool) -> Verdict:
        """Judge the subject's `results` on ordinary inputs, where any difference counts."""
        outputs = self._differences(results, reference)
        agrees, divergence = all(each.agrees for each in outputs), None
        search = Search(self.model.graph, self.model.stored, feeds, self.tolerance)
        if is_saved and not agrees and not self._native_agrees(feeds, reference):
            divergence = search.against_saved(self.subject, results, reference)
            if divergence and divergence.cause != "source" and self._has_kernels:
                divergence = self._past_ties(search, results, reference, divergence) or divergence
        elif not agrees or (self.blank_outputs(reference) and not is_saved):
            divergence = search.against_native(self.subject, results, self.native)
        passed = (agrees and divergence is None) or bool(divergence and divergence.cause == "ties")
        if divergence and divergence.cause == "rounding":
            passed = agrees or self.tolerance == Tolerance()
        return Verdict(passed, outputs, divergence)

    @property
    def _has_kernels(self) -> bool:
        return all(KERNELS.get(node.op) for node in self.model.graph.nodes)

    def _past_ties(
        self, search: Search, results: Blobs, saved: Blobs, first: Divergence
    ) -> Divergence | None:
        """Where only ties set the saved outputs apart, native kernels can stand in for them."""
        graph, feeds = self.model.graph, search.feeds
        if not (place := explained_by_ties(graph, self.native, feeds, saved, self.tolerance)):
            return None
        if all(each.agrees for each in self._differences(results, self.native.outputs(feeds))):
            return Divergence(place, first.difference, "ties")
        found = search.against_native(self.subject, results, self.native)
        return found and replace(found, also_ties=True)

    def judge_edge(self, draw: Draw) -> Verdict | None:
        """Judge the subject on extreme inputs. Return None where those can show nothing.

        Many nets enlarge rounding on such inputs, so a difference counts only if that is ruled out.
        """
        # Where all gates are shut, a tensor holds nothing but their absolute error.
        return replace(self, tolerance=replace(self.tolerance, least_peak=1))._judge_edge(draw)

    def _judge_edge(self, draw: Draw) -> Verdict | None:
        try:
            reference = self.native.outputs(draw.feeds)
        except Error:
            return None
        if any(map(has_nan, reference.values())):
            return None  # the inputs are outside the net's domain
        try:
            results = self.subject.outputs(draw.feeds)
        except InputError:
            return None
        except (EngineError, OperatorError) as error:
            return Verdict(False, error=f"The net accepts these inputs, but {error}")
        outputs = self._differences(results, reference)
        if all(each.agrees for each in outputs) and self._inner_probabilities_agree(draw.feeds):
            return Verdict(True, outputs)
        search = Search(self.model.graph, self.model.stored, draw.feeds, self.tolerance, True)
        divergence = search.against_native(self.subject, results, self.native)
        if divergence and divergence.cause in ("rounding", "amplified"):
            if draw.is_exact and self._rounds_a_whole_quotient(divergence, draw.feeds):
                return Verdict(False, outputs, replace(divergence, cause="amplified"))
            return None
        is_certain = draw.is_exact and divergence and divergence.cause == "operator"
        if not is_certain and self._is_unstable(draw.feeds, reference):
            return None
        return Verdict(False, outputs, divergence)

    def blank_outputs(self, reference: Blobs) -> list[str]:
        """Return the outputs that any subject would get right: the empty and the all-NaN ones."""
        pairs = zip(self.model.output_names, self.model.graph.outputs)
        return [name for name, value in pairs if _tells_nothing(reference[value])]

    def _differences(self, results: Blobs, reference: Blobs) -> tuple[Difference, ...]:
        search = Search(self.model.graph, {}, {}, self.tolerance)
        return tuple(
            search.compare(v, name, results[v], reference[v])
            for name, v in zip(self.model.output_names, self.model.graph.outputs)
        )

    def _native_agrees(self, feeds: Blobs, reference: Blobs) -> bool:
        try:
            results = self.native.outputs(feeds)
        except UnsupportedNetError:
            return False
        return all(each.agrees for each in self._differences(results, reference))

    def _inner_probabilities_agree(self, feeds: Blobs) -> bool:
        """A wrong tail changes a ranking in few draws, so look at the probabilities themselves."""
        inner = sorted(self._probabilities.difference(self.model.graph.outputs))
        if not inner or not (results := self.subject.values(feeds, inner)):
            return True
        expected = self.native.values(feeds, inner)
        return all(
            compare(v, results[v], expected[v], self.tolerance, True).agrees for v in results
        )

    def _rounds_a_whole_quotient(self, divergence: Divergence, feeds: Blobs) -> bool:
        """Whether the runs part where a quotient of whole numbers is rounded.

        A division gets exact multiples exactly right, and a product with the reciprocal does not.
        """
        nodes = self.model.graph.nodes
        rounded = next((n.inputs for n in nodes if n.op.place == divergence.place), ())
        quotient = next((n for n in nodes if n.op.type == "Div" and n.outputs == rounded), None)
        if not (quotient and divergence.place and divergence.place.type in _ROUNDING_OPERATORS):
            return False
        operands = self.native.values(feeds, list(dict.fromkeys(quotient.inputs))).values()
        return all((x == np.trunc(x)).all() for x in operands)

    def _is_unstable(self, feeds: Blobs, reference: Blobs) -> bool:
        """Whether the native run differs from itself once its inputs move by a rounding error."""
        random = np.random.default_rng(0)
        for _ in range(_NUDGED_RUNS):
            nudged = {
                name: np.asarray(x * random.normal(1, _NUDGE, x.shape), x.dtype)
                for name, x in feeds.items()
                if x.dtype.kind == "f"
            }
            if not self._native_agrees({**feeds, **nudged}, reference):
                return True
        return False


def has_nan(blob: Blob) -> bool:
    return isinstance(blob, np.ndarray) and blob.dtype.kind == "f" and bool(np.isnan(blob).any())


def _tells_nothing(blob: Blob) -> bool:
    array = stored(blob)
    is_empty = isinstance(array, np.ndarray) and not array.size
    return is_empty or (has_nan(array) and bool(np.isnan(array).all()))
