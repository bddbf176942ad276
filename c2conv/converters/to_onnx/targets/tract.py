"""The table of what tract 0.23 gets wrong or lacks."""

from __future__ import annotations

from dataclasses import replace

import numpy as np
import onnx_ir as ir

from c2conv.converters.to_onnx.rewriting import Site
from c2conv.converters.to_onnx.targets import checks, portable
from c2conv.converters.to_onnx.targets.magnitudes import Magnitude
from c2conv.converters.to_onnx.targets.simplifying import fixed_array, static_shape
from c2conv.converters.to_onnx.targets.workarounds import Analysis, Fault
from c2conv.converters.to_onnx.values import Value, numpy_dtype
from c2conv.errors import UnsupportedError
from c2conv.netdef.blobs import FLOAT64, INT64

_MOST_UNROLLED_STEPS = 256


def _unrolled(site: Site) -> list[Value]:
    """Repeat a Loop's body once for each step."""
    g, body = site.g, site.node.attributes["body"].as_graph()
    steps = fixed_array(site.node.inputs[0])
    if steps is None or not portable.always_goes_on(site.node) or any(body.subgraphs()):
        raise UnsupportedError("only a plain loop with a fixed number of steps can be unrolled")
    if not 0 < steps.item() <= _MOST_UNROLLED_STEPS:
        raise UnsupportedError(f"only 1 to {_MOST_UNROLLED_STEPS} steps are unrolled")
    copies: dict[ir.Value, Value] = {}

    def copy_of(value: ir.Value) -> Value:
        return copies.get(value) or Value(g, value, numpy_dtype(value.dtype or ir.DataType.FLOAT))

    carried = [site.input(index) for index in range(2, len(site.node.inputs))]
    history = []
    for step in range(steps.item()):
        copies.update(zip(body.inputs, [g.constant(np.int64(step)), g.constant(True), *carried]))
        for node in body:
            inputs = [None if value is None else copy_of(value) for value in node.inputs]
            dtypes = [copy_of(value).dtype for value in node.outputs]
            outputs = g.add_node(node.domain, node.op_type, inputs, {**node.attributes}, dtypes)
            copies.update(zip(node.outputs, outputs))
        results = [copy_of(value) for value in body.outputs[1:]]
        carried, stacked = results[: len(carried)], results[len(carried) :]
        history.append([value.unsqueeze(0) for value in stacked])
    for node in body:  # the body must stop reading outer values, or they would stay in the model
        for index in range(len(node.inputs)):
            node.replace_input_with(index, None)
    return [*carried, *(first.join(*rest, axis=0) for first, *rest in zip(*history))]


def _check_by_lookup(site: Site) -> Value:
    """The size is 1 for valid inputs, and a greater one gives an index that is out of range."""
    return site.input(0).take(site.input(1) - 1)


def _as_the_checked_total(site: Site) -> Value:
    total = np.array(checks.known_total(site.node), site.input(0).dtype)
    keeps_axis = site.node.attributes.get_int("keepdims", 1)
    return site.g.constant(total[None] if keeps_axis else total).apply("Identity")


def _adds_int64(node: ir.Node, analysis: Analysis) -> bool:
    is_sum = node.op_type == "CumSum" or node.attributes.get_string("reduction", "none") != "none"
    return is_sum and node.outputs[0].dtype == ir.DataType.INT64


def _added_as_doubles(site: Site) -> Value:
    data = (0,) if site.op_type == "CumSum" else (0, 2)
    return site.again({i: site.input(i).cast(FLOAT64) for i in data}, FLOAT64)[0].cast(INT64)


def _is_sized_by_data(node: ir.Node, analysis: Analysis) -> bool:
    """Whether the sizes come from the elements of an input, and not just from its shape."""
    pending = [value for value in node.inputs if value is not None]
    seen = set(pending)
    while pending:
        value = pending.pop()
        if value.is_graph_input():
            return True
        if (source := value.producer()) and source.op_type != "Shape":
            pending += (found := {x for x in source.inputs if x is not None} - seen)
            seen |= found
    return False


def _has_one_scale(node: ir.Node, analysis: Analysis) -> bool:
    return fixed_array(node.inputs[0]) is None and static_shape(node.inputs[1]) == ()


def _dequantized_by_arithmetic(site: Site) -> Value:
    scale = site.input(1)
    x = site.input(0).cast(scale.dtype)
    return (x - site.input(2).cast(scale.dtype) if site.has_input(2) else x) * scale


def _flattens_open_sizes(node: ir.Node, analysis: Analysis) -> bool:
    x, axis = node.inputs[0], node.attributes.get_int("axis", 1)
    sizes = () if x is None or x.shape is None else x.shape[axis:]
    return sum(not isinstance(size, int) for size in sizes) > 1


def _is_floored_int64(node: ir.Node, analysis: Analysis) -> bool:
    return node.outputs[0].dtype == ir.DataType.INT64 and not node.attributes.get_int("fmod")


def _with_the_divisors_sign(site: Site) -> Value:
    rest, divisor = site.again({})[0], site.input(1)
    if (fixed := fixed_array(divisor.onnx)) is not None and (abs(fixed) < 1 << 62).all():
        return (rest + divisor) % divisor
    is_opposite = ((rest < 0) & (divisor > 0)) | ((rest > 0) & (divisor < 0))
    return is_opposite.where(rest + divisor, rest)


def _scales_wide_integers(node: ir.Node, analysis: Analysis) -> bool:
    product = node.outputs[0]
    is_wide = analysis.magnitude_if_valid(product) == Magnitude.WIDE
    return (
        product.dtype == ir.DataType.INT64 and is_wide and fixed_array(node.inputs[1]) is not None
    )


def _with_a_computed_factor(site: Site) -> Value:
    x = site.input(0)
    return x * (x - x + site.input(1))


FAULTS = (
    Fault(
        "fused_dequantization",
        "tract gets some int8 nets wrong when it fuses their DequantizeLinear nodes",
        ("DequantizeLinear",),
        _has_one_scale,
        _dequantized_by_arithmetic,
    ),
    Fault(
        "open_flatten",
        "tract's Flatten cannot multiply open sizes; declare the height and width of the input",
        ("Flatten",),
        _flattens_open_sizes,
        lacks_kernel=True,
    ),
    Fault(
        "missing_pool", "tract lacks this operator", ("MaxRoiPool", "RoiAlign"), lacks_kernel=True
    ),
    Fault("loop", "tract has no Loop", ("Loop",), rewrite=_unrolled, lacks_kernel=True),
    replace(portable.WITHOUT_LENGTHS, what="tract's LSTM and GRU take no lengths of sequences"),
    Fault(
        "reverse_sequence",
        "tract has no ReverseSequence",
        ("ReverseSequence",),
        rewrite=portable.reversed_by_gather,
    ),
    Fault(
        "known_total",
        "tract needs the sum of some lengths as a fixed size",
        ("ReduceSum",),
        lambda node, analysis: checks.known_total(node) is not None,
        _as_the_checked_total,
    ),
    Fault(
        "input_check",
        "tract cannot reshape to a size that depends on the data, as our checks of inputs do",
        ("Reshape",),
        lambda node, analysis: checks.is_input_check(node),
        _check_by_lookup,
    ),
    Fault(
        "sized_by_data",
        "tract cannot make a tensor whose size depends on the data",
        ("ConstantOfShape",),
        _is_sized_by_data,
        lacks_kernel=True,
    ),
    Fault(
        "sum_of_sizes",
        "tract takes int64 values for sizes, which it cannot add up",
        ("CumSum", "ScatterElements"),
        _adds_int64,
        _added_as_doubles,
    ),
    Fault(
        "remainder_sign",
        "tract can give an int64 remainder the sign of the dividend",
        ("Mod",),
        _is_floored_int64,
        _with_the_divisors_sign,
    ),
    portable.WIDE_SUM,
    Fault(
        "hash_chain",
        "tract hangs where it follows an int64 hash's constant factors as a formula",
        ("Mul",),
        _scales_wide_integers,
        _with_a_computed_factor,
    ),
    portable.SIGMOID_TAIL,
)
