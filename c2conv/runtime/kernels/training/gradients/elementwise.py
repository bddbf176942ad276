"""Gradients of functions that work element by element."""

from __future__ import annotations

import math
from collections.abc import Callable

import numpy as np

from c2conv.errors import InvalidError
from c2conv.netdef.blobs import Array
from c2conv.netdef.net import Op
from c2conv.ops.nn import activations
from c2conv.ops.training.gradients import ELEMENTWISE, forward_of, gradient_types
from c2conv.runtime.context import Context
from c2conv.runtime.kernels.core.arrays import suit_a_loop
from c2conv.runtime.kernels.math.elementwise import aligned, erf
from c2conv.runtime.kernels.nn.activations import sigmoid
from c2conv.runtime.registry import kernel


def _clip(op: Op, y: Array) -> Array:
    low, high = activations.clip_bounds(op)
    return (y > low) & (y < high)


def _logit(op: Op, x: Array) -> Array:
    eps = op.get_float("eps", 1e-6)
    return np.where((x < eps) | (x > 1 - eps), 0, 1 / (x * (1 - x)))


def _gelu(op: Op, x: Array) -> Array:
    if not op.get_bool("fast_gelu"):
        return (1 + erf(x * math.sqrt(0.5))) / 2 + x * np.exp(-x * x / 2) / math.sqrt(2 * math.pi)
    root = math.sqrt(2 / math.pi)
    tanh = np.tanh(root * (x + 0.044715 * x**3))
    return (1 + tanh + x * (1 - tanh * tanh) * root * (1 + 3 * 0.044715 * x * x)) / 2


def _selu(op: Op, y: Array) -> Array:
    alpha, scale = activations.selu_constants(op)
    return np.where(y > 0, scale, y + alpha * scale)


def _mish(op: Op, x: Array, y: Array) -> Array:
    tanh = np.tanh(np.logaddexp(x, 0))
    return tanh + x * (1 - tanh * tanh) * sigmoid(x)


# Each takes the forward operator, and its input x or output y as `ELEMENTWISE` lists them.
_DERIVATIVES: dict[str, Callable[..., Array]] = {
    "Abs": lambda op, x: np.sign(x),
    "Acos": lambda op, x: -1 / np.sqrt(1 - x * x),
    "Asin": lambda op, x: 1 / np.sqrt(1 - x * x),
    "Atan": lambda op, x: 1 / (1 + x * x),
    "Cbrt": lambda op, y: 1 / (3 * y * y),
    "Clip": _clip,
    "Cos": lambda op, x: -np.sin(x),
    "Cosh": lambda op, x: np.sinh(x),
    "Cube": lambda op, x: 3 * x * x,
    "Elu": lambda op, y: np.where(y < 0, y + activations.alpha(op), 1),
    "Erf": lambda op, x: 2 / math.sqrt(math.pi) * np.exp(-x * x),
    "Gelu": _gelu,
    "HardSigmoid": lambda op, y: ((y > 0) & (y < 1)) * activations.hard_sigmoid_line(op)[0],
    "LeakyRelu": lambda op, y: np.where(y > 0, 1, activations.alpha(op)),
    "Log1p": lambda op, x: 1 / (1 + x),
    "Logit": _logit,
    "Mish": _mish,
    "Reciprocal": lambda op, y: -y * y,
    "Relu": lambda op, y: y > 0,
    "ReluN": _clip,
    "Rsqrt": lambda op, y: -0.5 * y**3,
    "Selu": _selu,
    "Sigmoid": lambda op, y: y * (1 - y),
    "Sin": lambda op, x: np.cos(x),
    "Sinh": lambda op, x: np.cosh(x),
    "Softplus": lambda op, y: -np.expm1(-y),
    "Softsign": lambda op, x: 1 / np.square(1 + np.abs(x)),
    "Swish": lambda op, x, y: y + sigmoid(x) * (1 - y),
    "Tan": lambda op, x: 1 / np.square(np.cos(x)),
    "Tanh": lambda op, y: 1 - y * y,
    "ThresholdedRelu": lambda op, y: y > 0,
}


def _upstream_position(op: Op) -> int:
    return ELEMENTWISE[forward_of(op).type].split().index("g0")


@kernel(*gradient_types(*_DERIVATIVES))
def chain_rule(
    ctx: Context, op: Op, first: Array, second: Array, third: Array | None = None
) -> Array:
    forward, values = forward_of(op), [first, second] if third is None else [first, second, third]
    dy = values.pop(op.decoded(_upstream_position)).reshape(first.shape)
    if forward.type == "Relu" and suit_a_loop(values[0], dy):
        from c2conv.runtime.jit.training import relu_gradient

        dx = ctx.output(dy.shape, dy.dtype)
        relu_gradient(values[0].reshape(dy.size), dy.ravel(), dx.ravel())
        return dx
    slope = _DERIVATIVES[forward.type](forward, *(value.reshape(first.shape) for value in values))
    return np.multiply(dy, slope, out=ctx.output(dy.shape, dy.dtype))


def summed_like(full: Array, like: Array) -> Array:
    """Undo a broadcast of `like`."""
    shape = (1,) * (full.ndim - like.ndim) + like.shape
    axes = tuple(axis for axis, size in enumerate(shape) if size != full.shape[axis])
    return full.sum(axes, full.dtype).reshape(like.shape) if axes else full.reshape(like.shape)


@kernel("AddGradient", "SubGradient", "MulGradient", aliases=True)
def binary(ctx: Context, op: Op, dy: Array, a: Array, b: Array) -> list[Array]:
    shape, aligned_b = aligned(op, a, b)
    da = db = dy = dy.reshape(shape)  # type: ignore[arg-type]
    if op.type == "MulGradient":
        da, db = dy * aligned_b, dy * a
    db = summed_like(db, aligned_b).reshape(b.shape)
    return [summed_like(da, a), -db if op.type == "SubGradient" else db]


@kernel("DivGradient")
def div(ctx: Context, op: Op, *inputs: Array) -> list[Array]:
    if len(inputs) == 3:  # the form of old nets
        b, a, dy = inputs
        y = a
    else:
        dy, a, b, y = inputs
    aligned_b = aligned(op, a, b)[1]
    da = dy.reshape(y.shape) / aligned_b
    return [summed_like(da, a), -summed_like(da * y, aligned_b).reshape(b.shape)]


@kernel("MaxGradient", "MinGradient")
def extremum(ctx: Context, op: Op, y: Array, dy: Array, *inputs: Array) -> list[Array]:
    return [(x == y) * dy.reshape(x.shape) for x in inputs]


@kernel("MeanGradient")
def mean(ctx: Context, op: Op, dy: Array) -> list[Array]:
    return [dy / len(op.outputs) for _ in op.outputs]


@kernel("WeightedSumGradient")
def weighted_sum(ctx: Context, op: Op, dy: Array, *terms: Array) -> list[Array]:
    results = [dy * weight.reshape(()) for weight in terms[1::2]]
    if op.get_bool("grad_on_w"):
        results += [np.vdot(dy, x).reshape(1) for x in terms[::2]]
    return results


@kernel("PReluGradient")
def prelu(ctx: Context, op: Op, y: Array, dy: Array, x: Array, slope: Array) -> list[Array]:
    dy, slopes = dy.reshape(x.shape), slope.reshape(activations.slope_shape(op, x, slope))
    return [
        np.where(x > 0, dy, dy * slopes),
        summed_like(dy * np.minimum(x, 0), slopes).reshape(slope.shape),
    ]


@kernel("DropoutGrad", aliases=True)
def dropout(ctx: Context, op: Op, dy: Array, mask: Array | None = None) -> Array:
    if op.get_bool("is_test"):
        return dy
    if mask is None:
        raise InvalidError("without is_test=1 it needs the mask")
    return dy * mask.reshape(dy.shape) / (1 - op.get_float("ratio", 0.5))


@kernel("NegateGradient", aliases=True)
def negate_gradient(ctx: Context, op: Op, x: Array) -> Array:
    return x


@kernel("ZeroGradient")
def zero_gradient(ctx: Context, op: Op, x: Array) -> list[Array]:
    return []


@kernel("MakeTwoClassGradient")
def make_two_class(ctx: Context, op: Op, dy: Array) -> Array:
    first, second = np.moveaxis(dy, -1, 0)
    return second - first
