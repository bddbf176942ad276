"""Caffe2 to ONNX, from files to a model."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from contextlib import suppress

import onnx
import onnx_ir as ir

from c2conv import progress
from c2conv.budget import one_budget
from c2conv.converters.to_onnx import padding
from c2conv.converters.to_onnx.custom import CustomConversion
from c2conv.converters.to_onnx.driver import Conversion
from c2conv.converters.to_onnx.passes import finish_for
from c2conv.converters.to_onnx.renaming import rename_interface
from c2conv.converters.to_onnx.targets.catalog import target_named
from c2conv.errors import InvalidError, listed, warn
from c2conv.formats.nets import NetSource
from c2conv.loading.defaults import padded
from c2conv.loading.fingerprint import SOURCE_KEY, fingerprint
from c2conv.loading.model import Model
from c2conv.loading.sources import WeightSource, load_model
from c2conv.loading.value_info import ValueInfo
from c2conv.ops.core.arguments import warn_of_unread_arguments
from c2conv.runtime.executor import evaluate


@one_budget()
def caffe2_to_onnx(
    predict_net: NetSource,
    init_net: WeightSource | None = None,
    value_info: ValueInfo | None = None,
    opset: int | None = None,
    target: str | None = None,
    *,
    outputs: Sequence[str] | None = None,
    allow_custom_ops: bool = False,
    rename: Mapping[str, str] | None = None,
    pad_detections: int | None = None,
) -> onnx.ModelProto:
    """Convert a Caffe2 model to standard ONNX.

    Args:
        predict_net: A NetDef, a file's bytes, a path, or the model's folder.
        init_net: The net that fills the weights, in the same forms; or arrays by name.
        value_info: For an input, `(ONNX element type, shape)`, where a size may be a name or -1.
            Inputs that are left out get their types from how the net uses them.
        opset: The ONNX opset, 18 by default.
        target: The runtime that will run the model: onnxruntime, openvino, opencv, tract or
            tensorrt. What it is known to get wrong is rewritten, or else refused.
        outputs: The blobs to return, in the place of the net's own outputs.
        allow_custom_ops: Keep operators that have no ONNX form as nodes of the domain "c2conv",
            which only c2conv runs.
        rename: New names for inputs and outputs, by their old names.
        pad_detections: Pad a detector's outputs with zeros to this many rows, and return the
            number of detections as a further output, `count`.
    """
    model = load_model(predict_net, init_net, value_info, outputs)
    exported = export_model(model, opset, None, allow_custom_ops, target, pad_detections)
    rename_interface(exported, rename or {})
    return ir.to_proto(exported)


@one_budget()
def export_model(
    model: Model,
    opset: int | None = None,
    name: str | None = None,
    allow_custom_ops: bool = False,
    target: str | None = None,
    padded_rows: int | None = None,
) -> ir.Model:
    graph = model.graph.pruned()
    runtime = target_named(target)
    opset = runtime.opset if opset is None else opset
    convert = CustomConversion if allow_custom_ops else Conversion

    def conversion_of(model: Model) -> Conversion:
        return convert(graph, model.export_types, opset, evaluate, model.output_names)

    with progress.task("Converting"):
        conversion = None
        if model.optional:
            opened = model.with_optional_inputs()
            with suppress(InvalidError):
                conversion = conversion_of(opened)
            if conversion and not conversion.problems:
                model = opened
            else:  # an operator has an ONNX form only where they are constant
                conversion = None
        try:
            conversion = conversion or conversion_of(model)
        except InvalidError as error:
            if model.absent.intersection(model.missing_weights):
                model.require_input_types()
            raise model.blame_weights(error) or error from None
        # An unsupported operator is often why an input's type is unknown, so it comes first.
        if not conversion.problems or model.missing_weights:
            model.require_input_types()
        defaults = {
            name: padded(array, model.source_types[name].ndim)
            for name, array in model.defaults.items()
            if name in model.source_types
        }
        exported = conversion.model(name or model.net.name, defaults)
        if padded_rows is not None:
            padding.pad_detections(exported, padded_rows)
        finish_for(runtime, exported)
    exported.metadata_props[SOURCE_KEY] = fingerprint(model)
    if constant := [blob for blob in model.optional if blob not in defaults]:
        warn(f"{listed(constant)} is exported as a constant. If it is an input, declare it")
    warn_of_unread_arguments(node.op for node in graph.nodes)
    return exported
