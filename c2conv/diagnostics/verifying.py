"""`verify`: check a converted model against its source, or against outputs saved from Caffe2."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any, TypeAlias, cast

import onnx
import onnx_ir as ir

from c2conv import progress
from c2conv.backend.feeds import Feeds, as_blob, by_name
from c2conv.backend.net_plans import NetPlans
from c2conv.backend.options import Options
from c2conv.converters.to_onnx.driver import Conversion
from c2conv.converters.to_onnx.passes import finish_for
from c2conv.converters.to_onnx.targets.catalog import TARGETS
from c2conv.diagnostics.divergence import Divergence
from c2conv.diagnostics.edges import edge_draws
from c2conv.diagnostics.export_options import with_the_nets_names
from c2conv.diagnostics.other_runtimes import RUNTIMES, require_runtime
from c2conv.diagnostics.subjects import NetSubject, OnnxSubject
from c2conv.diagnostics.verdicts import Check, has_nan
from c2conv.errors import EngineError, InputError, InvalidError, ModelError, listed, warn
from c2conv.formats.nets import NetSource, is_onnx
from c2conv.formats.onnx_reader import OnnxSource, load_onnx
from c2conv.loading.model import Model
from c2conv.loading.onnx_model import load_imported, spec_of, weight_specs, with_outputs
from c2conv.loading.samples import ASK_FOR_A_FEED, sample_feeds
from c2conv.loading.sources import WeightSource, load_model
from c2conv.loading.value_info import ValueInfo
from c2conv.netdef.blobs import Array, Blob
from c2conv.ops.core.types import Demand, TensorType
from c2conv.runtime.comparing import Difference, Tolerance
from c2conv.runtime.executor import evaluate

Saved: TypeAlias = Mapping[str, Any] | Array
"""Blobs by name, or the first output."""

_NATIVE = Options("native")
_BATCH, _IMAGE_BATCH = 8, 2  # a batch of 1 hides mistakes in broadcasting


@dataclass(frozen=True)
class Verification:
    """What `verify` found. Printing it gives the report."""

    passed: bool
    subject: str
    reference: str
    inputs: Mapping[str, str]
    are_inputs_generated: bool
    outputs: tuple[Difference, ...]
    divergence: Divergence | None
    edge: str | None = None
    """What is special about the inputs, where the check failed on a draw at an edge."""
    edge_draws: int = 0
    """How many such draws were compared, besides the first inputs."""
    error: str | None = None
    """The engine's message, where it failed on a draw that the net accepts."""

    def __bool__(self) -> bool:
        return self.passed

    def __str__(self) -> str:
        inputs = [f"{name!r} {tensor}" for name, tensor in self.inputs.items()]
        shown = ", ".join(inputs[:4]) + (", ..." if len(inputs) > 4 else "")
        source = "generated inputs" if self.are_inputs_generated else "your inputs"
        source += f" with {self.edge}" if self.edge else ""
        lines = [
            f"Compared {self.subject} with {self.reference},",
            f"on {source}: {shown or 'none'}",
            *(f"  {'agrees ' if each.agrees else 'differs'} {each}" for each in self.outputs),
            *(str(each) for each in (self.divergence, self.error) if each),
        ]
        if self.passed and self.edge_draws:
            lines.append(f"No fault showed on {self.edge_draws} more draws, with extreme inputs.")
        return "\n".join([*lines, "Passed." if self.passed else "Failed."])


def verify(
    model: NetSource,
    init_net: WeightSource | None = None,
    inputs: Feeds | None = None,
    *,
    onnx_model: OnnxSource | None = None,
    expected: Saved | None = None,
    value_info: ValueInfo | None = None,
    outputs: Sequence[str] | None = None,
    rtol: float | None = None,
    atol: float | None = None,
    seed: int = 0,
    backend: str = "onnxruntime",
    **options: Any,
) -> Verification:
    """Run a net on a backend and on native kernels, and find the first operator that diverges.

    Args:
        model: A Caffe2 net, in any form that `prepare` takes. An ONNX model is compared with
            its own import.
        init_net: The weights, as for `prepare`.
        inputs: The feed. Without one, several are generated from `seed`, extreme ones included.
        onnx_model: A conversion of the net (or the net's source), to run in its place.
        expected: Blobs saved from Caffe2, to compare with in the place of the native run. Besides
            the outputs, any inner blobs help to find the operator.
        rtol: The relative tolerance; 1e-3 by default.
        atol: The absolute tolerance; by default 5e-5 of each tensor's largest value, and less
            for small probabilities.
        backend: One of `prepare`'s, or openvino, opencv or tract. These three run `onnx_model`,
            or else an export for that target.
        options: The other options of `prepare`, as are `value_info` and `outputs`.
    """
    tolerance, (chosen, runtime) = Tolerance(rtol, atol), split_backend(backend, options)
    loaded, proto = load_pair(model, init_net, onnx_model, value_info, outputs)
    return verify_model(loaded, proto, chosen, tolerance, inputs, expected, seed, runtime)


def split_backend(backend: str, options: Mapping[str, Any]) -> tuple[Options, str | None]:
    """Return c2conv's own options, and the name of the backend if it is another runtime."""
    if backend == "tensorrt":
        raise EngineError("c2conv cannot run TensorRT. Verify the file on onnxruntime instead")
    if backend not in RUNTIMES:
        return Options(backend, **options), None
    require_runtime(backend)
    chosen = Options("onnxruntime", **options)
    if chosen.gpu is not None or chosen.keep_native:
        raise EngineError(f"verify runs the whole model on {backend}, and on the CPU")
    return chosen, backend


def backend_for(target: str | None) -> str:
    """An export is verified on its target, or on onnxruntime if c2conv cannot run that target."""
    return target if target in RUNTIMES else "onnxruntime"


def verify_export(model: Model, exported: ir.Model, target: str | None = None) -> Verification:
    options, runtime = split_backend(backend_for(target), {})
    return verify_model(model, ir.to_proto(exported), options, Tolerance(), runtime=runtime)


def _exported_for(runtime: str, model: Model) -> onnx.ModelProto:
    model.require_input_types()
    graph, target = model.graph.pruned(), TARGETS[runtime]
    conversion = Conversion(graph, model.export_types, target.opset, evaluate, model.output_names)
    return ir.to_proto(finish_for(target, conversion.model()))


def load_pair(
    model: NetSource,
    init_net: WeightSource | None,
    onnx_model: OnnxSource | None,
    value_info: ValueInfo | None,
    outputs: Sequence[str] | None,
) -> tuple[Model, onnx.ModelProto | None]:
    """The Caffe2 model and, if there is one, the ONNX model, whose input types both then have."""
    if not is_onnx(model):
        proto = None if onnx_model is None else with_the_nets_names(load_onnx(onnx_model))
        declared = {**(_declared_inputs(proto) if proto else {}), **(value_info or {})}
        return load_model(model, init_net, declared or None, outputs), proto
    if onnx_model is not None or init_net is not None or value_info:
        raise ModelError("the model is ONNX. Give it alone, or give the Caffe2 net first")
    proto = load_onnx(cast(OnnxSource, model))
    proto = with_outputs(proto, outputs) if outputs else proto
    return replace(load_imported(proto), declared=_declared_inputs(proto)), proto


def verify_model(
    model: Model,
    proto: onnx.ModelProto | None,
    options: Options,
    tolerance: Tolerance,
    inputs: Feeds | None = None,
    expected: Saved | None = None,
    seed: int = 0,
    runtime: str | None = None,
) -> Verification:
    if runtime and proto is None:
        proto = _exported_for(runtime, model)
    if expected is not None and inputs is None and model.demands:
        raise InputError("saved outputs need the inputs that gave them. Give those too")
    saved = None if expected is None else _saved_values(model, expected)
    native, net = NetSubject(model, _NATIVE), NetSubject(model, options)
    subject = OnnxSubject(model, options, proto, runtime) if proto else net
    check = Check(model, subject, native, tolerance)
    with progress.task("Verifying"):
        if inputs is None:
            feeds, positive = _generated(model, native, seed)
        else:
            feeds = _bound(model, inputs, options)
        reference = native.outputs(feeds) if saved is None else saved
        results = check.subject.outputs(feeds)
        if not proto and saved is None and net.native_ops >= native.native_ops:
            raise ModelError(
                f"with the backend {options.backend} every operator runs natively, so there is "
                "nothing to compare. Choose another, or give Caffe2's outputs (--expected)"
            )
        native_count, edge, draws = len(net.native_ops), None, 0
        verdict = check.judge(feeds, results, reference, is_saved=saved is not None)
        if verdict.passed and inputs is None:
            for draw in edge_draws(model, feeds, positive, seed):
                if runtime and not all(x.size for x in draw.feeds.values()):
                    continue  # these runtimes take no empty inputs, and some abort on them
                at_edge = check.judge_edge(draw)
                draws += at_edge is not None
                if at_edge and not at_edge.passed:
                    verdict, feeds, edge = at_edge, draw.feeds, draw.edge
                    break

    if blank := check.blank_outputs(reference):
        warn(f"{listed(blank)} is empty or all NaN on these inputs. Real ones would check more")
    described = f"the {'ONNX model' if proto else 'net'} on {runtime or options.backend}"
    if native_count and options.backend != "native":
        described += f" ({native_count} of {len(model.graph.nodes)} operators native)"
    return Verification(
        passed=verdict.passed,
        subject=described,
        reference="the net on native kernels" if saved is None else "the saved outputs",
        inputs={name: str(TensorType.of(blob)) for name, blob in feeds.items()},
        are_inputs_generated=inputs is None,
        outputs=verdict.outputs,
        divergence=verdict.divergence,
        edge=edge,
        edge_draws=draws,
        error=verdict.error,
    )


def _declared_inputs(proto: onnx.ModelProto) -> dict[str, Demand]:
    weights = weight_specs(proto.graph)
    specs = [spec_of(info) for info in proto.graph.input if info.name not in weights]
    return {spec.name: Demand(spec.dtype, spec.shape) for spec in specs}


def _bound(model: Model, inputs: Feeds, options: Options) -> dict[str, Blob]:
    """The feeds as the net takes them, and as they are for the inputs that it does not read."""
    plans = NetPlans(model, options)
    blobs = plans.converted(by_name(inputs, plans.list_orders))
    unread = {n: as_blob(n, v, None) for n, v in inputs.items()} if isinstance(inputs, dict) else {}
    return unread | blobs


def _generated(model: Model, native: NetSubject, seed: int) -> tuple[dict[str, Blob], bool]:
    """Return noise, and whether it had to be positive since signed noise gives NaN.

    NaN would agree with any other NaN.
    """
    usual = _IMAGE_BATCH if any(len(spec.shape or ()) > 3 for spec in model.inputs) else _BATCH
    feeds = sample_feeds(model, usual, seed)
    with suppress(InvalidError):
        if not any(map(has_nan, native.outputs(feeds).values())):
            return feeds, False
    for batch in (usual, 1):
        try:
            native.outputs(feeds := sample_feeds(model, batch, seed, positive=True))
        except InvalidError as error:
            failure = error
        else:
            return feeds, True
    raise InputError(f"generated inputs do not suit the net: {failure}. {ASK_FOR_A_FEED}")


def _saved_values(model: Model, expected: Saved) -> dict[str, Blob]:
    """A saved blob holds the last value that the net wrote to it."""
    blobs = expected if isinstance(expected, Mapping) else {model.output_names[0]: expected}
    last_write = {blob: op.index for op in model.net.ops for blob in op.outputs}
    values = {name: name for name in model.graph.sources if name not in last_write} | {
        blob: value
        for node in model.graph.nodes
        for value, blob in zip(node.outputs, node.op.outputs)
        if last_write.get(blob, -1) <= node.op.index and value in model.graph.used
    }
    values |= dict(zip(model.output_names, model.graph.outputs))
    missing = [name for name in model.own_outputs if name not in blobs]
    if len(missing) == len(model.own_outputs):
        raise InputError(
            f"the saved blobs ({listed(blobs)}) hold none of the outputs {listed(missing)}. "
            "Save each under its blob's name, or name the outputs (--outputs)"
        )
    if missing:
        raise InputError(
            f"the saved blobs lack the output {listed(missing)}, so it cannot be checked. "
            "Save every output under its blob's name, or name those to check (--outputs)"
        )
    return {values[name]: as_blob(name, blobs[name], None) for name in blobs if name in values}
