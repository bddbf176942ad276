"""The ways to run a model that `verify` compares. Each gives values by their names in the graph."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from typing import NamedTuple, Protocol, TypeAlias

import onnx
import onnx_ir as ir

from c2conv.backend.engines.ort import CPU_PROVIDER, Session
from c2conv.backend.feeds import checked_feed
from c2conv.backend.net_plans import NetPlans
from c2conv.backend.onnx_plans import OnnxPlans
from c2conv.backend.options import Options
from c2conv.backend.prepared import PreparedModel
from c2conv.caches import BoundedCache
from c2conv.converters.caffe2_nodes import holds_caffe2_nodes
from c2conv.converters.to_onnx.driver import Conversion
from c2conv.converters.to_onnx.padding import pad_detections
from c2conv.converters.to_onnx.passes import finish_for
from c2conv.converters.to_onnx.targets.catalog import DEFAULT, TARGETS, Target
from c2conv.converters.to_onnx.targets.regions import ROWS_LIKE
from c2conv.converters.to_onnx.values import Value
from c2conv.diagnostics.export_options import padding_of
from c2conv.diagnostics.other_runtimes import OtherSession
from c2conv.errors import Error, InputError, ModelError, listed
from c2conv.loading.model import Model
from c2conv.loading.onnx_model import (
    spec_of,
    weight_specs,
    with_inputs,
    with_outputs,
    without_weight_inputs,
)
from c2conv.netdef.blobs import Blob
from c2conv.netdef.dataflow import Graph
from c2conv.netdef.net import Op
from c2conv.runtime.context import Context
from c2conv.runtime.executor import KernelFunction, call, calls_through, evaluate

Blobs: TypeAlias = Mapping[str, Blob]
_Runner: TypeAlias = Callable[[Blobs], Blobs]

_VARIANTS_KEPT = 2  # of a model with inner values shown; each may hold a copy of the weights


class Subject(Protocol):
    """A model that is compiled once, for any number of inputs."""

    def outputs(self, feeds: Blobs) -> dict[str, Blob]:
        """The graph's outputs, from the model just as a user runs it."""

    def values(self, feeds: Blobs, names: Sequence[str]) -> dict[str, Blob]:
        """Those of these values that it can show. Showing one keeps an engine from fusing it."""


class NetSubject:
    """A Caffe2 net on a backend."""

    def __init__(self, model: Model, options: Options) -> None:
        self._model, self._options = model, options
        self._variants: BoundedCache[PreparedModel] = BoundedCache(_VARIANTS_KEPT)
        self.native_ops: set[Op] = set()
        """The operators that native kernels ran for `outputs`."""

    @cached_property
    def _prepared(self) -> PreparedModel:
        return PreparedModel(NetPlans(self._model, self._options))

    def outputs(self, feeds: Blobs) -> dict[str, Blob]:
        def noting(
            function: KernelFunction, context: Context, op: Op, inputs: Sequence[Blob]
        ) -> list[Blob]:
            self.native_ops.add(op)
            return call(function, context, op, inputs)

        if self._options.backend == "tuned":  # its first run tries every placement
            self._prepared.run(feeds)
        with calls_through(noting):
            results = self._prepared.run(feeds)
        self.native_ops &= {node.op for node in self._model.graph.nodes}
        return dict(zip(self._model.graph.outputs, results))

    def values(self, feeds: Blobs, names: Sequence[str]) -> dict[str, Blob]:
        graph = Graph(self._model.graph.nodes, tuple(names))
        model = replace(self._model, graph=graph, output_names=graph.outputs)
        prepared = self._variants.get(
            graph.outputs, lambda: PreparedModel(NetPlans(model, self._options))
        )
        return dict(zip(names, prepared.run(feeds)))


class _Twin(NamedTuple):
    name: str
    axes: tuple[int, ...] = ()
    """How to transpose it, where ONNX keeps the value in another layout."""
    rows_like: str | None = None
    """A value with the true number of rows, where this one may have a spare row."""

    def read(self, results: Blobs) -> Blob:
        blob = results[self.name]
        if self.rows_like:
            blob = blob[: len(results[self.rows_like])]
        return blob.transpose(self.axes) if self.axes else blob


def _twin_of(value: ir.Value, axes: tuple[int, ...] = ()) -> _Twin:
    like = value.meta.get(ROWS_LIKE)
    return _Twin(value.name or "", axes, like and like.name)


class OnnxSubject:
    """An ONNX model that stands for a Caffe2 net, whichever was converted from the other."""

    def __init__(
        self, model: Model, options: Options, proto: onnx.ModelProto, runtime: str | None = None
    ) -> None:
        """With `runtime`, the model runs on OpenVINO, OpenCV or tract, and `options` are unused."""
        self._model, self._proto, self._options = model, proto, options
        self._runtime = runtime
        # A file that was imported as the net is padded on both sides.
        padding = padding_of(proto)
        is_padded = padding and set(model.output_names).isdisjoint(padding.counts.values())
        self._padding = padding if is_padded else None
        self._counts = self._padding.counts if self._padding else {}
        self._taken = {info.name for info in proto.graph.input}
        self._whole: BoundedCache[_Runner] = BoundedCache(1)
        self._variants: BoundedCache[_Runner] = BoundedCache(_VARIANTS_KEPT)

    def _run(self, feeds: Blobs, shown: Sequence[str] = ()) -> Blobs:
        """Return the file's own outputs, or else the values that are to be shown."""
        feeds = {name: blob for name, blob in feeds.items() if name in self._taken}
        counts = [self._counts[name] for name in shown if name in self._counts]
        shown = list(dict.fromkeys([*shown, *counts]))

        def compiled() -> _Runner:
            proto = with_outputs(self._proto, shown) if shown else self._proto
            return _runner(proto, self._options, list(feeds), self._runtime)

        results = (self._variants if shown else self._whole).get((*feeds, *shown), compiled)(feeds)
        return {
            name: blob[: results[self._counts[name]].item()] if name in self._counts else blob
            for name, blob in results.items()
        }

    def outputs(self, feeds: Blobs) -> dict[str, Blob]:
        wanted, given = self._model.output_names, [info.name for info in self._proto.graph.output]
        names = [name if name in given else f"{name}_out" for name in wanted]
        if len(wanted) == len(given) and wanted == self._model.net.external_outputs:
            names = names if set(names) <= set(given) else given  # another tool renamed them
        elif not set(names) <= set(given):
            raise ModelError(
                f"the net gives {listed(wanted)}, and the ONNX model {listed(given)}. "
                "Name the outputs that it was converted with (--outputs)"
            )
        results = self._run(feeds)
        return {value: results[name] for value, name in zip(self._model.graph.outputs, names)}

    def values(self, feeds: Blobs, names: Sequence[str]) -> dict[str, Blob]:
        shown = {name: self._twins[name] for name in names if name in self._twins}
        results = dict(feeds)
        needed = dict.fromkeys(n for twin in shown.values() for n in (twin.name, twin.rows_like))
        if inner := [name for name in needed if name and name not in results]:
            results |= self._run(feeds, inner)
        return {name: twin.read(results) for name, twin in shown.items()}

    @cached_property
    def _twins(self) -> dict[str, _Twin]:
        """Where the ONNX model holds each value, as far as that is sure."""
        made = {name for node in self._proto.graph.node for name in node.output}
        made |= self._taken.difference(weight_specs(self._proto.graph))
        twins = {}
        targets = (TARGETS[self._runtime or "onnxruntime"], DEFAULT)
        exported: Mapping[str, Value] = next(filter(None, map(self._exported_values, targets)), {})
        for name, value in exported.items():
            if value.onnx.name in made:
                twins[name] = _twin_of(value.onnx)
            elif value.transposes and value.transposes[0].onnx.name in made:
                twins[name] = _twin_of(value.transposes[0].onnx, value.transposes[1])
        writes = Counter(blob for op in self._model.net.ops for blob in op.outputs)
        return twins or {
            name: _Twin(blob)
            for node in self._model.graph.nodes
            for name, blob in zip(node.outputs, node.op.outputs)
            if writes[blob] == 1 and blob in made
        }

    def _exported_values(self, target: Target) -> Mapping[str, Value]:
        """The export is repeatable, so a second one tells the names in a file of our own."""
        if self._proto.producer_name != "c2conv":
            return {}
        model = self._model
        opset = next((each.version for each in self._proto.opset_import if not each.domain), 0)
        try:
            graph, types = model.graph.pruned(), model.export_types
            conversion = Conversion(graph, types, opset, evaluate, model.output_names)
            exported = conversion.model()
            if self._padding:
                pad_detections(exported, self._padding.rows)
            finish_for(target, exported)
            again = [(node.op_type, node.outputs[0].name) for node in exported.graph]
        except Error:
            return {}
        is_same = again == [(node.op_type, *node.output[:1]) for node in self._proto.graph.node]
        return conversion.values if is_same else {}


def _runner(
    proto: onnx.ModelProto, options: Options, fed: Sequence[str], runtime: str | None
) -> _Runner:
    """On onnxruntime a file runs just as it is, since its users get none of our corrections."""
    if runtime:
        return _plain_runner(proto, options.threads, fed, runtime)
    if options.backend == "onnxruntime" and not holds_caffe2_nodes(proto):
        if options.gpu is None and not options.keep_native:
            return _plain_runner(proto, options.threads, fed)
        options = replace(options, fallback=False)
    prepared = PreparedModel(OnnxPlans(proto, options))
    return lambda feeds: dict(prepared.run(feeds).items())


def _plain_runner(
    proto: onnx.ModelProto, threads: int | None, fed: Sequence[str], runtime: str | None = None
) -> _Runner:
    specs, weights = {i.name: spec_of(i) for i in proto.graph.input}, weight_specs(proto.graph)
    if missing := [name for name in specs if name not in fed and name not in weights]:
        raise InputError(f"the ONNX model's input {listed(missing)} was not fed")
    model = without_weight_inputs(with_inputs(proto, [weights[n] for n in fed if n in weights]))
    inputs = [specs[value.name or ""] for value in model.graph.inputs]
    outputs = [info.name for info in proto.graph.output]
    session = OtherSession(runtime, model) if runtime else Session(model, threads, [CPU_PROVIDER])
    return lambda feeds: dict(
        zip(outputs, session([checked_feed(s, feeds[s.name]) for s in inputs]))
    )
