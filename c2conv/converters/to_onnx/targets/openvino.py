"""The table of what OpenVINO 2026 gets wrong or lacks on a CPU."""

from __future__ import annotations

from functools import partial

import numpy as np
import onnx_ir as ir
from onnx_ir.passes.common import RemoveUnusedNodesPass

from c2conv.converters.to_onnx.rewriting import Rewriter, Site
from c2conv.converters.to_onnx.targets import narrow_integers, portable
from c2conv.converters.to_onnx.targets.simplifying import fixed_array
from c2conv.converters.to_onnx.targets.workarounds import Analysis, Fault
from c2conv.converters.to_onnx.values import Value
from c2conv.errors import UnsupportedError
from c2conv.netdef.blobs import INT64, Array

_MOST_ORDERED = 46340  # the square of a larger k does not fit in 32 bits


def _compares_floats(node: ir.Node, analysis: Analysis) -> bool:
    x = node.inputs[0]
    return x is not None and x.dtype is not None and x.dtype.is_floating_point()


def _mirrored(site: Site) -> Value:
    return site.input(1).apply(site.op_type.replace("Greater", "Less"), site.input(0))


def _ignores_a_first_value(node: ir.Node, analysis: Analysis) -> bool:
    """Whether a Loop may never start, and its body overwrites a value without reading it."""
    carried = list(node.attributes["body"].as_graph().inputs)[2:]
    may_not_start = node.inputs[1] is not None and not fixed_array(node.inputs[1])
    return may_not_start and not all(value.uses() for value in carried)


def _with_first_values_unless_started(site: Site) -> list[Value]:
    results, body = site.again({}), site.node.attributes["body"].as_graph()
    for index, value in enumerate(list(body.inputs)[2:]):
        if not value.uses():
            first = site.input(index + 2)
            if first.onnx.shape is None or first.onnx.shape != body.outputs[index + 1].shape:
                raise UnsupportedError("the loop may change that value's shape")
            results[index] = site.input(1).where(results[index], first)
    return results


def _returns_indices(node: ir.Node, analysis: Analysis) -> bool:
    indices = node.outputs[1]
    return bool(indices.uses() or indices.is_graph_output())


def _with_ties_in_order(site: Site) -> list[Value]:
    x, axis = site.input(0), site.node.attributes.get_int("axis", -1)
    if axis == -1:
        return _stable_top_k(site, x)
    if x.onnx.shape is None:
        raise UnsupportedError("the rank of its input is not known")
    order = list(range(len(x.onnx.shape)))
    order[axis], order[-1] = order[-1], order[axis]
    results = _stable_top_k(site, x.apply("Transpose", perm=order))
    return [result.apply("Transpose", perm=order) for result in results]


def _stable_top_k(site: Site, x: Value) -> list[Value]:
    """Choose the first of the elements that tie for the last place, and then order all ties."""
    k = site.input(1)
    values, indices = site.again({0: x}, axis=-1)
    size, places, last = x.axis_size(-1), k.count_up(), values[..., -1:]
    tied, _ = x.equals(last).where(size.count_up(), size).top_k(k, largest=False)
    is_last = values.equals(last)
    turn = (is_last.cast(INT64).apply("CumSum", np.int64(-1)) - 1).maximum(0)
    indices = is_last.where(tied.apply("GatherElements", turn, axis=-1), indices)

    is_new = ~values.equals(values[..., :1].join(values[..., :-1]))
    groups = is_new.cast(INT64).apply("CumSum", np.int64(-1))
    ascending, sources = indices.top_k(k, largest=False)
    keys = groups.apply("GatherElements", sources, axis=-1) * k + places
    _, order = (k <= _MOST_ORDERED).where(keys, sources).top_k(k, largest=False)
    return [values, ascending.apply("GatherElements", order, axis=-1)]


def compute_empty_constants(model: ir.Model) -> None:
    """Make empty tensors with a node, since OpenVINO reads an empty constant as a scalar."""

    def with_nodes(empty: dict[int, Array], site: Site) -> list[Value]:
        return site.again({i: site.g.full(x.shape, 0, x.dtype) for i, x in empty.items()})

    rewriter = Rewriter(model)
    for node in list(model.graph.all_nodes()):
        arrays = enumerate(map(fixed_array, node.inputs))
        empty = {index: x for index, x in arrays if x is not None and not x.size}
        # An empty list of sizes or axes is read rightly, and a Loop cannot be emitted again.
        if empty and node.op_type not in ("ConstantOfShape", "Expand", "Loop", "Reshape", "Resize"):
            rewriter.replace(node, partial(with_nodes, empty))
    RemoveUnusedNodesPass()(model)


FAULTS = (
    *narrow_integers.FAULTS,
    Fault(
        "greater_nan",
        "OpenVINO takes a NaN to be greater than any number",
        ("Greater", "GreaterOrEqual"),
        _compares_floats,
        _mirrored,
    ),
    Fault(
        "first_condition",
        "a Loop that never starts loses, on OpenVINO, the first values that its body does not read",
        ("Loop",),
        _ignores_a_first_value,
        _with_first_values_unless_started,
    ),
    Fault(
        "unstable_top_k",
        "OpenVINO's TopK does not give ties to the lower index",
        ("TopK",),
        _returns_indices,
        _with_ties_in_order,
    ),
    portable.IGNORED_LENGTHS,
    portable.CHANNEL_GATHER,
    portable.SIGMOID_TAIL,
    portable.HIDDEN_SIZES,
    portable.SKIPPED_CHECK,
)
