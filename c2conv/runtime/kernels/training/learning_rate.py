"""Kernels for LearningRate and its policies, Iter, Lars and other factors of an update."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np

from c2conv.errors import InvalidError, UnsupportedError
from c2conv.netdef.blobs import FLOAT32, INT64, Array
from c2conv.netdef.net import Op
from c2conv.ops.core.types import check_dtype
from c2conv.runtime.context import Context
from c2conv.runtime.registry import kernel


@dataclass(frozen=True)
class _Policy:
    """The arguments of a policy. Those of a composite's parts have a prefix."""

    op: Op
    prefix: str = ""

    def number(self, name: str, default: float = 0) -> float:
        return self.op.get_float(self.prefix + name, default)

    def positive(self, name: str) -> float:
        if (value := self.number(name)) <= 0:
            raise InvalidError(f"argument {self.prefix + name!r} must be positive")
        return value

    def part(self, prefix: str) -> _Policy:
        return _Policy(self.op, self.prefix + prefix)

    def factor(self, time: int) -> float:
        name = self.op.get_str(f"{self.prefix}policy")
        if name not in _POLICIES:
            raise UnsupportedError(f"no policy {name!r}. There are {', '.join(_POLICIES)}")
        return _POLICIES[name](self, time)


def _inverse(policy: _Policy, time: float) -> float:
    return (1 + policy.positive("gamma") * time) ** -policy.positive("power")


def _linear_warmup(policy: _Policy, time: int) -> float:
    start, length = policy.number("start_multiplier"), policy.number("num_iter")
    return 1 if time >= length else start + (1 - start) * time / length


def _hill(policy: _Policy, time: int) -> float:
    if time < (length := policy.positive("num_iter")):
        return _linear_warmup(policy, time)
    return max(policy.number("end_multiplier"), _inverse(policy, time - length))


def _alternate(policy: _Policy, time: int) -> float:
    active, inactive = policy.number("active_period", -1), policy.number("inactive_period", -1)
    if min(active, inactive) < 0:
        raise InvalidError("it needs 'active_period' and 'inactive_period'")
    place = time % (active + inactive)
    return place < active if policy.number("active_first", 1) else place >= inactive


def _pieces(policy: _Policy, time: int) -> float:
    piece = 1 if time < policy.number("n1") else 2 if time < policy.number("n2") else 3
    return policy.number(f"m{piece}", 0.5)


def _cyclical(policy: _Policy, time: float, stepsize: float, most: float) -> float:
    cycle, place = divmod(time / stepsize, 2)
    height = abs(policy.number("max_lr", most) / policy.op.get_float("base_lr")) - 1
    return 1 + height * (1 - abs(place - 1)) * policy.number("decay", 1) ** cycle


def _slope(policy: _Policy, time: int) -> float:
    start, end = policy.number("num_iter_1"), policy.number("num_iter_2")
    first, last = policy.number("multiplier_1"), policy.number("multiplier_2")
    return (
        first
        if time < start
        else max(last, first + (last - first) * (time - start) / (end - start))
    )


def _cosine(policy: _Policy, time: float) -> float:
    period, growth = policy.number("period", 50), policy.number("t_mult", 1)
    if growth == 1:
        cycle, time = divmod(time, period)
    else:
        cycle = math.floor(math.log(1 - time / period * (1 - growth)) / math.log(growth))
        time -= (1 - growth**cycle) / (1 - growth) * period
        period *= growth**cycle
    low, high = policy.number("min_lr", 0.1), policy.number("max_lr", 0.5)
    height = (high - low) * (1 + math.cos(math.pi * time / period)) / 2
    return (low + height) * policy.number("lr_shrink", 0.99) ** cycle


def _after_warmups(policy: _Policy, time: float, then: Callable[[float], float]) -> float:
    """Stay at a low rate, rise to the full one, and follow `then`, whose time starts there."""
    start = policy.number("start_warmup_multiplier", 0.1)
    time -= policy.number("constant_warmup_num_iter", 1e7)
    rise = policy.number("linear_warmup_num_iter", 1e7)
    if time >= rise:
        return then(time - rise)
    return start if time < 0 else start + (1 - start) * time / rise


def _warm_cyclical(policy: _Policy, time: int) -> float:
    part = policy.part("cyclical_")
    stepsize = part.number("step_size", 1e6)
    return _after_warmups(policy, time, partial(_cyclical, part, stepsize=stepsize, most=0.05))


def _composite(policy: _Policy, time: int) -> float:
    if not (lengths := policy.op.get_ints("sub_policy_num_iters")) or policy.prefix:
        raise InvalidError("a composite policy needs 'sub_policy_num_iters', and cannot nest")
    index = min(int(np.searchsorted(np.cumsum(lengths), time)), len(lengths) - 1)
    part = policy.part(f"sub_policy_{index}_")
    return part.factor(time) * part.number("lr_scale", 1)


_POLICIES: dict[str, Callable[[_Policy, int], float]] = {
    "alter": _alternate,
    "composite": _composite,
    "compositeCosine": lambda p, t: _after_warmups(p, t, partial(_cosine, p.part("cosine_"))),
    "compositeCyclical": _warm_cyclical,
    "constantThenLinearWarmup": lambda p, t: _after_warmups(p, t, lambda _: 1),
    "constantWarmup": lambda p, t: p.number("multiplier", 0.5) if t < p.number("num_iter") else 1,
    "cosine": _cosine,
    "cyclical": lambda p, t: _cyclical(p, t, p.positive("stepsize"), 0.005),
    "exp": lambda p, t: p.positive("gamma") ** t,
    "fixed": lambda p, t: 1,
    "gate": lambda p, t: p.number(f"multiplier_{1 + (t >= p.number('num_iter'))}", 1),
    "hill": _hill,
    "inv": _inverse,
    "linearWarmup": _linear_warmup,
    "pieceWarmup": _pieces,
    "poly": lambda p, t: np.power(1 - t / p.positive("max_iter"), p.positive("power")),
    "slope": _slope,
    "step": lambda p, t: p.positive("gamma") ** (t // p.positive("stepsize")),
}


@kernel("LearningRate")
def learning_rate(ctx: Context, op: Op, count: Array) -> Array:
    check_dtype(count, (INT64,), "the iteration count")
    for name in op.unread:
        op.argument(name)  # a policy reads some of them only at some iterations
    return np.array(op.get_float("base_lr") * _Policy(op).factor(count.item()), FLOAT32)


@kernel("Iter")
def iterate(ctx: Context, op: Op, count: Array) -> Array:
    check_dtype(count, (INT64,), "the iteration count")
    return np.full(count.shape, count.item() + 1, INT64)


@kernel("LearningRateAdaption")
def adapt(ctx: Context, op: Op, lr: Array, grad: Array, previous: Array) -> Array:
    agreement = np.vdot(grad, previous)
    if op.get_bool("normalized_lr_adaption", True):
        norms = (math.sqrt(max(float(np.vdot(each, each)), 1e-12)) for each in (grad, previous))
        return lr * (1 - op.get_float("lr_alpha", 0.01) * agreement / math.prod(norms))
    return lr - op.get_float("lr_alpha", 0.01) * agreement


@kernel("Lars")
def lars(
    ctx: Context, op: Op, x: Array, dx: Array, weight_decay: Array, trust: Array, most: Array
) -> Array:
    rate, norm = 1.0, np.linalg.norm(x.ravel())
    if norm > 0:
        ratio = np.linalg.norm(dx.ravel()) / norm
        rate = trust.item() / (ratio + weight_decay.item() + op.get_float("offset", 0.5))
    return np.array([max(min(rate, most.item()), op.get_float("lr_min", 0.02))], x.dtype)


@kernel("ClipTensorByScaling")
def clip_by_scaling(
    ctx: Context, op: Op, x: Array, norm: Array, more: Array | None = None
) -> Array:
    threshold = op.get_float("threshold") * (1 if more is None else more.item())
    return x * (threshold / norm.item() if norm.item() > threshold else 1)


@kernel("WeightScale")
def weight_scale(ctx: Context, op: Op, w: Array, count: Array) -> Array:
    time, never = count.item() + 1, np.iinfo(INT64).max
    period, end = op.get_int("stepsize", never), op.get_int("upper_bound_iter", never)
    is_due = time % period == 0 and time < end
    return w * op.get_float("scale", 1) ** is_due
