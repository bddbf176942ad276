"""The table of what the dnn module of OpenCV 5.1 gets wrong or lacks."""

from __future__ import annotations

import onnx_ir as ir
from onnx_ir.passes.common import RemoveUnusedNodesPass

from c2conv.converters.to_onnx.rewriting import Site
from c2conv.converters.to_onnx.targets import portable, regions, scatters
from c2conv.converters.to_onnx.targets.precision import Need
from c2conv.converters.to_onnx.targets.simplifying import fixed_array, static_shape
from c2conv.converters.to_onnx.targets.workarounds import Analysis, Fault, work_around
from c2conv.converters.to_onnx.values import Value


def _comes_from(value: ir.Value | None, *op_types: str) -> bool:
    node = None if value is None else value.producer()
    return node is not None and node.op_type in op_types


def _is_beyond_images(node: ir.Node, analysis: Analysis) -> bool:
    x = node.inputs[0]
    return x is None or x.shape is None or len(x.shape) != 4


def _halves_a_product(node: ir.Node, analysis: Analysis) -> bool:
    factor = fixed_array(node.inputs[1])
    return factor is not None and factor.tolist() == 0.5 and _comes_from(node.inputs[0], "Mul")


def _broadcasts_a_convolution(node: ir.Node, analysis: Analysis) -> bool:
    shapes = [None if value is None else value.shape for value in node.inputs]
    is_fused = any(_comes_from(x, "Conv", "BatchNormalization") for x in node.inputs)
    is_bias = any(fixed_array(x) is not None for x in node.inputs)
    return is_fused and not is_bias and (shapes[0] is None or shapes[0] != shapes[-1])


def _as_a_difference(site: Site) -> Value:
    return site.input(0) - (-site.input(1))


def _keeps_negative_scores(node: ir.Node, analysis: Analysis) -> bool:
    threshold = fixed_array(node.inputs[4]) if len(node.inputs) > 4 else None
    return threshold is None or bool((threshold < 0).any())


def _reduces(node: ir.Node) -> bool:
    return node.attributes.get_string("reduction", "none") != "none"


def _may_outnumber_the_rows(node: ir.Node, analysis: Analysis) -> bool:
    axis = node.attributes.get_int("axis", 0)
    data, indices = map(static_shape, node.inputs[:2])
    may_be_longer = data is None or indices is None or indices[axis] > data[axis]
    return may_be_longer and not _reduces(node)


def _with_spare_rows(site: Site) -> Value:
    """The updates serve as the spare rows, since they are enough and have the right type."""
    data, indices, axis = site.input(0), site.input(1), site.node.attributes.get_int("axis", 0)
    size = data.axis_size(axis)
    indices = (indices < 0).where(indices + size.cast(indices.dtype), indices)
    result = site.again({0: data.join(site.input(2), axis=axis), 1: indices})[0]
    return result.apply("Slice", [0], size, [axis])


def _may_have_no_rows(node: ir.Node, analysis: Analysis) -> bool:
    mixes_rows = node.attributes.get_int("transA") or node.attributes.get_int("axis", 1) < 1
    return not mixes_rows and portable.may_have_no_rows(node, analysis)


def convolve_pointwise_in_2d(model: ir.Model) -> None:
    """This comes after the last simplification, since OpenCV fails on it with constant sizes."""
    work_around(model, [portable.POINTWISE_3D], Need.RELATIVE)
    RemoveUnusedNodesPass()(model)


FAULTS = (
    Fault(
        "roi_pool",
        "OpenCV has no MaxRoiPool",
        ("MaxRoiPool",),
        rewrite=regions.roi_pool_by_lookup,
        lacks_kernel=True,
    ),
    Fault(
        "empty_gemm",
        "OpenCV's Gemm and Softmax fail on a matrix without rows",
        ("Gemm", "Softmax"),
        _may_have_no_rows,
        portable.with_a_spare_row,
    ),
    portable.WITHOUT_LENGTHS,
    portable.TRAILING_SLOPES,
    Fault(
        "unstarted_loop",
        "OpenCV can overwrite the results of a Loop that never starts",
        ("Loop",),
        lambda node, analysis: node.inputs[1] is not None and not fixed_array(node.inputs[1]),
    ),
    portable.WIDE_SUM,
    portable.SIGMOID_TAIL,
    Fault(
        "long_scatter",
        "OpenCV's ScatterElements takes no more updates than its data has rows",
        ("ScatterElements",),
        _may_outnumber_the_rows,
        _with_spare_rows,
    ),
    Fault(
        "racing_scatter",
        "OpenCV's threads lose updates where a ScatterElements reduces repeated indices",
        ("ScatterElements",),
        lambda node, analysis: _reduces(node),
        scatters.with_distinct_indices,
    ),
    Fault(
        "prelu_rank",
        "OpenCV's PRelu fails unless its input has four axes",
        ("PRelu",),
        _is_beyond_images,
        portable.prelu_by_parts,
    ),
    Fault(
        "false_gelu",
        "OpenCV crashes where it looks for a Gelu in a product that is halved",
        ("Mul",),
        _halves_a_product,
        lambda site: site.input(0) / 2,
    ),
    Fault(
        "broadcast_residual",
        "OpenCV fuses an Add into the Conv before it, and then cannot broadcast",
        ("Add",),
        _broadcasts_a_convolution,
        _as_a_difference,
    ),
    Fault(
        "reverse_sequence",
        "OpenCV has no ReverseSequence",
        ("ReverseSequence",),
        rewrite=portable.reversed_by_gather,
    ),
    Fault(
        "negative_scores",
        "OpenCV's NonMaxSuppression takes only scores above 0",
        ("NonMaxSuppression",),
        _keeps_negative_scores,
    ),
)
