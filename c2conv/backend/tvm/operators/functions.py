"""float32 functions as plain arithmetic, which vectorizes and needs no C library.

Each is within a few units in the last place, and gives what C gives for infinities and NaN.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

from c2conv.backend.tvm.kernels.base import Expr

_ROUNDER = 1.5 * 2**23  # adding it leaves an integer in the low bits
_LN2_HIGH = 355 / 512  # short enough for its multiples to be exact
_LN2_LOW = math.log(2) - _LN2_HIGH
_TANH_SERIES = (1, -1 / 3, 2 / 15, -17 / 315, 62 / 2835, -1382 / 155925, 21844 / 6081075)


class Functions:
    def __init__(self, tir: Any, let: Callable[[Expr], Expr]) -> None:
        self._tir, self._let = tir, let

    def exp(self, x: Expr) -> Expr:
        tir, let, number = self._tir, self._let, self._number
        x = let(tir.Min(number(89), tir.Max(number(-104), x)))
        rounded = let(x * number(1 / math.log(2)) + number(_ROUNDER))
        twos = let(rounded - number(_ROUNDER))
        rest = let(x - twos * number(_LN2_HIGH) - twos * number(_LN2_LOW))
        value = self._polynomial(rest, [1 / math.factorial(n) for n in range(8)])
        # In two factors, since the power of two alone may be out of range.
        power = let(tir.reinterpret("int32", rounded) - 0x4B400000)
        for half in (power >> 1, power - (power >> 1)):
            value = value * tir.reinterpret("float32", ((half + 127) & 0xFF) << 23)
        return let(value)

    def log(self, x: Expr) -> Expr:
        tir, let, number = self._tir, self._let, self._number
        x = let(x)
        is_tiny = x < number(2**-126)
        bits = let(tir.reinterpret("int32", tir.abs(tir.Select(is_tiny, x * number(2**24), x))))
        power = let((bits - 0x3F3504F3) >> 23)  # leaves a factor between sqrt(1/2) and sqrt(2)
        factor = let(tir.reinterpret("float32", bits - power * (1 << 23)))
        twos = let(tir.Cast("float32", power) - tir.Select(is_tiny, number(24), number(0)))
        ratio = let((factor - number(1)) / (factor + number(1)))
        series = ratio * self._polynomial(let(ratio * ratio), [2 / n for n in (1, 3, 5, 7, 9)])
        value = twos * number(_LN2_HIGH) + (twos * number(_LN2_LOW) + series)
        below = tir.Select(x < number(0), number(math.nan), number(-math.inf))
        return let(tir.Select(x <= number(0), below, tir.Select(x < number(math.inf), value, x)))

    def pow(self, x: Expr, y: Expr) -> Expr:
        """Its error grows with the logarithm of the result, so it is for GPUs alone."""
        tir, let, number = self._tir, self._let, self._number
        x, y = let(x), let(y)
        is_one = tir.any(tir.EQ(y, number(0)), tir.EQ(tir.abs(x), number(1)))
        size = let(tir.Select(is_one, number(1), self.exp(y * self.log(tir.abs(x)))))
        half = let(y * number(0.5))
        signed = tir.Select(tir.EQ(tir.floor(half), half), size, -size)
        negative = tir.Select(tir.EQ(tir.floor(y), y), signed, number(math.nan))
        return let(tir.Select(x < number(0), negative, size))

    def tanh(self, x: Expr) -> Expr:
        tir, let, number = self._tir, self._let, self._number
        x = let(x)
        size = let(tir.abs(x))
        far = let(number(1) - number(2) / (self.exp(size + size) + number(1)))
        near = x * self._polynomial(let(x * x), _TANH_SERIES)
        return let(tir.Select(size < number(0.45), near, tir.Select(x < number(0), -far, far)))

    def _number(self, value: float) -> Expr:
        return self._tir.const(value, "float32")

    def _polynomial(self, x: Expr, coefficients: Sequence[float]) -> Expr:
        total = self._number(coefficients[-1])
        for coefficient in reversed(coefficients[:-1]):
            total = total * x + self._number(coefficient)
        return total
