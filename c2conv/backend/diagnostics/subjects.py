"""The ways to run a model that `verify` compares. Each gives values by their names in the graph."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from typing import NamedTuple, Protocol

import onnx

from c2conv.backend.loading.model import Model
from c2conv.backend.loading.onnx_model import with_outputs
from c2conv.backend.options import Options
from c2conv.backend.prepared import PreparedNet
from c2conv.backend.prepared_onnx import PreparedOnnx
from c2conv.converters.caffe2_nodes import holds_caffe2_nodes
from c2conv.converters.to_onnx.driver import Conversion
from c2conv.converters.to_onnx.values import Value
from c2conv.errors import Error, ModelError, listed
from c2conv.netdef.blobs import Blob
from c2conv.netdef.dataflow import Graph
from c2conv.netdef.net import Op
from c2conv.runtime.context import Context
from c2conv.runtime.executor import KernelFunction, call, calls_through, evaluate


class Subject(Protocol):
    def outputs(self) -> dict[str, Blob]:
        """The graph's outputs, from the model just as a user runs it."""

    def values(self, names: Sequence[str]) -> dict[str, Blob]:
        """Those of these values that it can show. Showing one keeps an engine from fusing it."""


class NetSubject:
    """A Caffe2 net on a backend."""

    def __init__(self, model: Model, feeds: Mapping[str, Blob], options: Options) -> None:
        self._model, self._feeds, self._options = model, feeds, options
        self.native_ops: set[Op] = set()
        """The operators that native kernels ran for `outputs`."""

    def outputs(self) -> dict[str, Blob]:
        def noting(
            function: KernelFunction, context: Context, op: Op, inputs: Sequence[Blob]
        ) -> list[Blob]:
            self.native_ops.add(op)
            return call(function, context, op, inputs)

        prepared = PreparedNet(self._model, self._options)
        if self._options.backend == "tuned":  # its first run tries every placement
            prepared.run(self._feeds)
        with calls_through(noting):
            results = prepared.run(self._feeds)
        self.native_ops &= {node.op for node in self._model.graph.nodes}
        return dict(zip(self._model.graph.outputs, results))

    def values(self, names: Sequence[str]) -> dict[str, Blob]:
        graph = Graph(self._model.graph.nodes, tuple(names))
        model = replace(self._model, graph=graph, output_names=graph.outputs)
        return dict(zip(names, PreparedNet(model, self._options).run(self._feeds)))


class _Twin(NamedTuple):
    name: str
    axes: tuple[int, ...] = ()
    """How to transpose it, where ONNX keeps the value in another layout."""


class OnnxSubject:
    """An ONNX model that stands for a Caffe2 net, whichever was converted from the other."""

    def __init__(
        self, model: Model, feeds: Mapping[str, Blob], options: Options, proto: onnx.ModelProto
    ) -> None:
        self._model, self._proto, self._options = model, proto, options
        if options.backend == "onnxruntime" and not holds_caffe2_nodes(proto):
            self._options = replace(options, fallback=False)  # the file must run there, whole
        taken = {info.name for info in proto.graph.input}
        self._feeds = {name: blob for name, blob in feeds.items() if name in taken}

    def outputs(self) -> dict[str, Blob]:
        wanted, given = self._model.output_names, [info.name for info in self._proto.graph.output]
        names = [name if name in given else f"{name}_out" for name in wanted]
        if len(wanted) == len(given) and wanted == self._model.net.external_outputs:
            names = names if set(names) <= set(given) else given  # another tool renamed them
        elif not set(names) <= set(given):
            raise ModelError(
                f"the net gives {listed(wanted)}, and the ONNX model {listed(given)}. "
                "Name the outputs that it was converted with (--outputs)"
            )
        results = PreparedOnnx(self._proto, self._options).run(self._feeds)
        return {value: results[name] for value, name in zip(self._model.graph.outputs, names)}

    def values(self, names: Sequence[str]) -> dict[str, Blob]:
        shown = {name: self._twins[name] for name in names if name in self._twins}
        results = dict(self._feeds)
        if inner := list(dict.fromkeys(t.name for t in shown.values() if t.name not in results)):
            prepared = PreparedOnnx(with_outputs(self._proto, inner), self._options)
            results |= prepared.run(self._feeds).items()
        return {
            name: results[twin.name].transpose(twin.axes) if twin.axes else results[twin.name]
            for name, twin in shown.items()
        }

    @cached_property
    def _twins(self) -> dict[str, _Twin]:
        """Where the ONNX model holds each value, as far as that is sure."""
        made = {name for node in self._proto.graph.node for name in node.output} | {*self._feeds}
        twins = {}
        for name, value in self._exported_values().items():
            if value.onnx.name in made:
                twins[name] = _Twin(value.onnx.name)
            elif value.transposes and (source := value.transposes[0].onnx.name) in made:
                twins[name] = _Twin(source, value.transposes[1])
        writes = Counter(blob for op in self._model.net.ops for blob in op.outputs)
        return twins or {
            name: _Twin(blob)
            for node in self._model.graph.nodes
            for name, blob in zip(node.outputs, node.op.outputs)
            if writes[blob] == 1 and blob in made
        }

    def _exported_values(self) -> Mapping[str, Value]:
        """The export is repeatable, so a second one tells the names in a file of our own."""
        if self._proto.producer_name != "c2conv":
            return {}
        model = self._model
        opset = next((each.version for each in self._proto.opset_import if not each.domain), 0)
        try:
            graph, types = model.graph.pruned(), model.source_types
            conversion = Conversion(graph, types, opset, evaluate, model.output_names)
            again = [(node.op_type, node.outputs[0].name) for node in conversion.model().graph]
        except Error:
            return {}
        is_same = again == [(node.op_type, *node.output[:1]) for node in self._proto.graph.node]
        return conversion.values if is_same else {}
