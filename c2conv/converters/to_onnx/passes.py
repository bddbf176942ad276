"""The passes that every converted model goes through, between the export rules and its runtime."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np
import onnx_ir as ir
from onnx_ir.passes.common import RemoveUnusedNodesPass

from c2conv.converters.to_onnx.rewriting import STANDARD_DOMAINS, Rewriter, Site
from c2conv.converters.to_onnx.targets.catalog import Target
from c2conv.converters.to_onnx.targets.onnxruntime import CPU_FAULTS
from c2conv.converters.to_onnx.targets.precision import Need
from c2conv.converters.to_onnx.targets.simplifying import simplify
from c2conv.converters.to_onnx.targets.workarounds import Fault, work_around
from c2conv.converters.to_onnx.values import Value
from c2conv.netdef.blobs import Array


def run_passes(
    model: ir.Model, faults: Sequence[Fault] = CPU_FAULTS, of_outputs: Need = Need.RELATIVE
) -> ir.Model:
    """Finish a model in place, and return it. The values that remain keep their names.

    Args:
        faults: What the runtime that will run the model gets wrong.
        of_outputs: How accurate the model's outputs must be.
    """
    passes: tuple[Callable[[ir.Model], object], ...] = (
        fold_into_batch_norms,
        # Rules emit nodes that nothing reads. They go before a workaround can refuse one.
        RemoveUnusedNodesPass(),
        # This comes last, since a later pass could bring back a form that the runtime gets wrong.
        partial(work_around, faults=faults, of_outputs=of_outputs),
    )
    for each in passes:
        each(model)
    return model


def finish_for(target: Target, model: ir.Model) -> ir.Model:
    """Run the passes on a model that is exported for `target`, and return it."""
    if target.needs_simplifying:
        simplify(model)
        run_passes(model, faults=())
        work_around(model, target.faults, Need.RELATIVE, tidy=_tidy)
    else:
        run_passes(model, target.faults)
    RemoveUnusedNodesPass()(model)  # a rewrite may leave old nodes and weights behind
    for each in target.last_passes:
        each(model)
    return model


def _tidy(model: ir.Model) -> None:
    simplify(model)
    RemoveUnusedNodesPass()(model)  # a later row must not refuse what an earlier one replaced


def fold_into_batch_norms(model: ir.Model) -> None:
    """Fold a Mul or an Add of one constant for each channel into the batch norm before it.

    Nets that were translated from Caffe follow every batch norm with both.
    """
    rewriter = Rewriter(model)
    for node in model.graph.all_nodes():
        if node.op_type not in ("Mul", "Add") or node.domain not in STANDARD_DOMAINS:
            continue
        x, operand = node.inputs
        norm = None if x is None else x.producer()
        if x is None or x.shape is None or norm is None or norm.op_type != "BatchNormalization":
            continue
        scale, bias, constant = map(_fixed_floats, (*norm.inputs[1:3], operand))
        if scale is None or bias is None or constant is None or not np.isfinite(constant).all():
            continue
        per_channel = (scale.size,) + (1,) * (len(x.shape) - 2)
        if constant.shape not in (per_channel, (1, *per_channel)):
            continue
        if node.op_type == "Mul":
            scale, bias = scale * constant.ravel(), bias * constant.ravel()
        else:
            scale, bias = None, bias + constant.ravel()
        rewriter.replace(node, partial(_with_parameters, norm, scale, bias))


def _fixed_floats(value: ir.Value | None) -> Array | None:
    """Return the array of a float32 initializer that no feed can replace."""
    if value is None or value.const_value is None or value.is_graph_input():
        return None
    return value.const_value.numpy() if value.dtype == ir.DataType.FLOAT else None


def _with_parameters(norm: ir.Node, scale: Array | None, bias: Array, site: Site) -> list[Value]:
    g = site.g
    inputs = {2: g.constant(bias, name=f"{g.blob}/bias")}
    if scale is not None:
        inputs[1] = g.constant(scale, name=f"{g.blob}/scale")
    return Site(g, norm).again(inputs)
