"""Integer operators, rewritten with the few that a runtime computes exactly on all 64 bits.

Those are Add, Sub, Mul, Div, Mod, the comparisons and Where. Each function takes the node to
replace, and returns what replaces its output.
"""

from __future__ import annotations

from functools import reduce

from c2conv.converters.to_onnx.rewriting import Site
from c2conv.converters.to_onnx.values import Value
from c2conv.netdef.blobs import FLOAT32, INT32, INT64

_THIRD = 1 << 21


def _larger(a: Value, b: Value | int) -> Value:
    return (a > b).where(a, b)


def _smaller(a: Value, b: Value | int) -> Value:
    return (a < b).where(a, b)


def by_comparison(site: Site) -> Value:
    """Rewrite Max, Min, Clip and Relu as comparisons."""
    x = site.input(0)
    if site.op_type == "Relu":
        return _larger(x, 0)
    if site.op_type == "Clip":
        x = _larger(x, site.input(1)) if site.has_input(1) else x
        return _smaller(x, site.input(2)) if site.has_input(2) else x
    others = map(site.input, range(1, len(site.node.inputs)))
    return reduce(_larger if site.op_type == "Max" else _smaller, others, x)


def sign(site: Site) -> Value:
    """Rewrite Sign on floats, since rounding to a float keeps the sign."""
    return site.input(0).cast(FLOAT32).apply("Sign").cast(INT64)


def extreme_by_halves(site: Site, bits: int = 32) -> Value:
    """Rewrite ReduceMax and ReduceMin: find the best high half, then its best low half."""
    x, base = site.input(0), 1 << bits
    low = x % base
    high, low = ((x - low) / base).cast(INT32), (low - base // 2).cast(INT32)

    def best(half: Value, **attributes: int) -> Value:
        return site.again({0: half}, INT32, **attributes)[0]

    never_wins = -base // 2 if site.op_type == "ReduceMax" else base // 2 - 1
    low = high.equals(best(high, keepdims=1)).where(low, never_wins)
    return best(high).cast(x.dtype) * base + (best(low).cast(x.dtype) + base // 2)


def sum_by_thirds(site: Site) -> Value:
    """Rewrite a sum as three sums of 22-bit parts, which are exact even in doubles."""
    x = site.input(0)
    dtype = x.dtype
    if site.op_type != "ReduceSum":
        x = abs(x) if site.op_type == "ReduceL1" else x * x
    if dtype == INT32:
        return _summed(site, x.cast(INT64)).cast(INT32)
    upper = x / _THIRD
    high = upper / _THIRD
    middle, low = upper - high * _THIRD, x - upper * _THIRD
    return (_summed(site, high) * _THIRD + _summed(site, middle)) * _THIRD + _summed(site, low)


def _summed(site: Site, x: Value) -> Value:
    """Emit a ReduceSum over the axes of the site's own reduction."""
    attributes = {name: attribute.value for name, attribute in site.node.attributes.items()}
    axes: Value | list[int] | None = site.input(1) if site.has_input(1) else None
    if "axes" in attributes and site.g.opset >= 13:  # ReduceSum's axes became an input first
        axes = list(attributes.pop("axes"))
    return x.apply("ReduceSum", axes, **attributes)


def power_by_squaring(site: Site) -> Value:
    """Rewrite Pow as products. An exponent outside 0 to 63 keeps the plain form's result."""
    base, exponent = site.input(0), site.input(1).cast(INT64)
    result, square = site.again({})[0], base
    factors = []
    for bit in range(6):
        is_set = (exponent / (1 << bit) % 2).equals(1)
        factors.append(is_set.where(square, 1))
        square = square * square if bit < 5 else square
    return ((exponent > -1) & (exponent < 64)).where(reduce(Value.__mul__, factors), result)


def truncated_remainder(site: Site) -> Value:
    """Rewrite Mod with fmod=1, whose result has the sign of the dividend."""
    x, divisor = site.input(0), site.input(1)
    return x - x / divisor * divisor


def without_minus_one(site: Site) -> Value:
    """Rewrite Div or Mod to divide by 1 in the place of -1. The quotient then wraps around."""
    divisor = site.input(1)
    twos = divisor.equals(-1).cast(divisor.dtype) * 2
    (result,) = site.again({1: divisor + twos})
    return result * (1 - twos) if site.op_type == "Div" else result


def range_from_zero(site: Site) -> Value:
    start, zero = site.input(0), site.g.constant(0, INT64)
    return site.again({0: zero, 1: site.input(1) - start})[0] + start
