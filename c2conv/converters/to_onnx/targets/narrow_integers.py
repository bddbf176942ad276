"""The rows for OpenVINO's integers.

On a CPU, OpenVINO holds an int64 in 32 bits, and computes some integer operators in float32. Of
an int64 input it can read only the low half and the nearest float32. So what needs more of an
input is refused. A run-time check would not do for those, since hashes and timestamps are common,
and on one thread OpenVINO hides errors. Values that start in 32 bits rarely leave them, and the
model checks that.
"""

from __future__ import annotations

from dataclasses import replace

import numpy as np
import onnx_ir as ir

from c2conv.converters.to_onnx.rewriting import Site
from c2conv.converters.to_onnx.targets import integers
from c2conv.converters.to_onnx.targets.magnitudes import Magnitude
from c2conv.converters.to_onnx.targets.portable import COMPUTING, MOVING, may_be_wide
from c2conv.converters.to_onnx.targets.simplifying import fixed_array
from c2conv.converters.to_onnx.targets.workarounds import Analysis, Fault
from c2conv.converters.to_onnx.values import Value
from c2conv.errors import UnsupportedError
from c2conv.netdef.blobs import FLOAT32, INT64

_INT64 = ir.DataType.INT64
_EXACT_IN_FLOATS = 1 << 24
_LARGEST_RESULT = 2e9  # below 2**31 by more than a float32 estimate can be off
_COMPARISONS = ("Equal", "Greater", "GreaterOrEqual", "Less", "LessOrEqual")
_GROWING = ("Add", "Cast", "CumSum", "Mul", "ReduceSum", "Sub")
_GROWING_IN_FLOATS = ("MatMul", "Pow", "ReduceL1", "ReduceProd", "ReduceSumSquare")


def _is_wide(value: ir.Value | None) -> bool:
    return may_be_wide(value, set())


def _needs_only_a_float(node: ir.Node, analysis: Analysis) -> bool:
    """Rounding keeps a number's sign, and its order with those that a float holds exactly."""
    wide = [x for x in node.inputs if _is_wide(x)]
    if node.op_type == "Cast":
        return bool(wide) and node.outputs[0].dtype in (ir.DataType.FLOAT, ir.DataType.BOOL)
    others = [fixed_array(x) for x in node.inputs if x not in wide]
    return len(wide) == 1 and all(
        x is not None and (abs(x.astype(float)) < _EXACT_IN_FLOATS).all() for x in others
    )


def _as_floats(site: Site, value: ir.Value | None) -> Value:
    """Cast the inputs that the value comes from, and move the floats as the integers moved."""
    assert value is not None
    node = value.producer()
    if node is None or not _is_wide(value) or fixed_array(value) is not None:
        if (array := fixed_array(value)) is not None:
            return site.g.constant(array.astype(FLOAT32))
        return Value(site.g, value, INT64).cast(FLOAT32)
    sources = node.inputs if node.op_type == "Concat" else node.inputs[:1]
    floats = {index: _as_floats(site, x) for index, x in enumerate(sources)}
    return Site(site.g, node).again(floats, FLOAT32)[node.outputs.index(value)]


def _on_floats(site: Site) -> Value:
    floats = {index: _as_floats(site, x) for index, x in enumerate(site.node.inputs)}
    if site.op_type == "Sign":
        return floats[0].apply("Sign").cast(INT64)
    return site.again(floats)[0]


def _needs_64_bits(node: ir.Node, analysis: Analysis) -> bool:
    if node.op_type == "Loop":
        return any(map(_is_wide, node.inputs[2:]))
    if node.op_type not in COMPUTING:
        return any(x.is_graph_output() and _is_wide(x) for x in node.outputs)
    if node.op_type == "Cast" and node.outputs[0].dtype in (ir.DataType.INT32, ir.DataType.FLOAT):
        return False  # the first keeps only the low half, and the second has been rewritten
    data = node.inputs[::2] if node.op_type.startswith("Scatter") else node.inputs
    return any(map(_is_wide, data[:1] if node.op_type == "TopK" else data))


def _takes_large_integers(node: ir.Node, analysis: Analysis) -> bool:
    x = node.inputs[0]
    is_integer = x is not None and x.dtype in (ir.DataType.INT32, _INT64)
    return is_integer and analysis.magnitude_if_valid(x) > Magnitude.SIZE


def _may_outgrow(node: ir.Node, analysis: Analysis) -> bool:
    x, result = node.inputs[0], node.outputs[0]
    if x is None or x.dtype is None or analysis.magnitude_if_valid(result) == Magnitude.SIZE:
        return False
    if node.op_type in _GROWING_IN_FLOATS:
        return result.dtype in (ir.DataType.INT32, _INT64)
    return result.dtype == _INT64 and (node.op_type != "Cast" or x.dtype.is_floating_point())


def _checked_by_floats(site: Site) -> Value:
    """Estimate the result in floats, and fail the run if that is too large."""
    (result,) = site.again({})
    estimate = site.input(0).cast(FLOAT32)
    if site.op_type in ("Add", "MatMul", "Mul", "Pow", "Sub"):
        (estimate,) = site.again({0: estimate, 1: site.input(1).cast(FLOAT32)}, FLOAT32)
    elif site.op_type != "Cast":
        (estimate,) = site.again({0: estimate}, FLOAT32)
    most = _EXACT_IN_FLOATS if site.op_type in _GROWING_IN_FLOATS else _LARGEST_RESULT
    faults = (abs(estimate) >= float(most)).cast(FLOAT32).apply("Reshape", [-1])
    count = faults.sum(0, keepdims=True).cast(INT64)
    site.g.blob += f"/must_be_below_{int(most)}_on_openvino"
    zero = site.g.constant([0], result.dtype).apply("GatherElements", count)
    return result + zero.squeeze(0)


def _summed_by_running_totals(site: Site) -> Value:
    x, shape = site.input(0), site.input(0).onnx.shape
    axes = fixed_array(site.node.inputs[1]) if site.has_input(1) else np.empty(0)
    keeps_axes = site.node.attributes.get_int("keepdims", 1)
    if axes is None or (keeps_axes and shape is None and not axes.size):
        raise UnsupportedError("its axes are not known")
    if not axes.size and site.node.attributes.get_int("noop_with_empty_axes"):
        return x.apply("Identity")
    if not axes.size and not keeps_axes:
        x, axes = x.apply("Reshape", [-1]), np.array([0])
    chosen = [int(axis) for axis in axes] or list(range(len(shape or ())))
    for axis in chosen:
        zeros = (x - x).sum(axis, keepdims=True)  # an empty axis has no last total
        x = zeros.join(x, axis=axis).apply("CumSum", np.int64(axis)).take([-1], axis)
    return x.apply("Identity") if keeps_axes else x.squeeze(*chosen)


def _extreme_by_halves(site: Site) -> Value:
    return integers.extreme_by_halves(site, bits=16)


def _divided_with_corrections(site: Site) -> Value:
    """Divide the first quotient's remainder again, which leaves the sum off by one at most."""
    x, divisor = site.input(0), site.input(1)
    quotient = x / divisor
    quotient += (x - quotient * divisor) / divisor
    rest, sign = x - quotient * divisor, x.apply("Sign")
    # Both sizes are negated, since the lowest integer has no positive counterpart.
    is_short = rest.minimum(0 - rest) <= divisor.minimum(0 - divisor)
    step = (rest.apply("Sign") * sign < 0).where(0 - sign, is_short.where(sign, 0))
    quotient += step * divisor.apply("Sign")
    if site.op_type == "Div":
        return quotient
    rest = x - quotient * divisor
    if site.node.attributes.get_int("fmod"):
        return rest
    return (rest.apply("Sign") * divisor.apply("Sign") < 0).where(rest + divisor, rest)


def _precedes_a_constant(node: ir.Node, analysis: Analysis) -> bool:
    if node.outputs[0].dtype not in (ir.DataType.INT32, _INT64):
        return False
    readers = list(node.outputs[0].consumers())
    readers += [n for r in readers if r.op_type == "Cast" for n in r.outputs[0].consumers()]
    return any(
        reader.op_type in ("Add", "Mul", "Sub") and fixed_array(x) is not None
        for reader in readers
        for x in reader.inputs
    )


def _reduced_as_floats(site: Site) -> Value:
    """The rows before this one have left only integers that floats hold exactly."""
    return site.again({0: site.input(0).cast(FLOAT32)}, FLOAT32)[0].cast(site.input(0).dtype)


_IN_FLOATS = Fault(
    "", "OpenVINO computes this integer operator in float32", applies=_takes_large_integers
)
FAULTS = (
    Fault(
        "wide_as_float",
        "OpenVINO cuts an int64 to 32 bits, unless it is cast to a float at once",
        ("Cast", "Sign", *_COMPARISONS),
        _needs_only_a_float,
        _on_floats,
    ),
    Fault(
        "narrow_integers",
        "OpenVINO cuts int64 values to 32 bits; declare an input as int32 if its values fit",
        (*COMPUTING, *MOVING, "Concat", "Loop"),
        _needs_64_bits,
    ),
    Fault(
        "overflow",
        "OpenVINO overflows where an int64 result needs more than 32 bits",
        (*_GROWING, *_GROWING_IN_FLOATS),
        _may_outgrow,
        _checked_by_floats,
    ),
    replace(
        _IN_FLOATS, name="float_sum", op_types=["ReduceSum"], rewrite=_summed_by_running_totals
    ),
    replace(_IN_FLOATS, name="float_relu", op_types=["Relu"], rewrite=integers.by_comparison),
    replace(
        _IN_FLOATS,
        name="float_extreme",
        op_types=["ReduceMax", "ReduceMin"],
        rewrite=_extreme_by_halves,
    ),
    replace(
        _IN_FLOATS,
        name="float_division",
        op_types=["Div", "Mod"],
        rewrite=_divided_with_corrections,
    ),
    Fault(
        "fused_reduction",
        "OpenVINO gives noise where it fuses a constant into a reduction of integers",
        ("ReduceMax", "ReduceMin", "ReduceSum"),
        _precedes_a_constant,
        _reduced_as_floats,
    ),
)
