"""Penalties that join the loss, and projections that follow the optimizer's step."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from c2conv.compat import missing_from
from c2conv.compat.python import core, utils

Net = core.Net
Blob = core.BlobReference

__getattr__ = missing_from(__name__)


class RegularizationBy:
    AFTER_OPTIMIZER = "after_optimizer"
    ON_LOSS = "on_loss"


class Regularizer:
    """Call it once `by` each of the two stages. A subclass defines what it does in either."""

    kEpsilon = 1e-9  # noqa: N815

    def __call__(
        self, net: Net, param_init_net: Net, param: Blob, grad: Any = None, by: str | None = None
    ) -> Any:
        if by == RegularizationBy.ON_LOSS:
            return self._run_on_loss(net, param_init_net, param, grad)
        if by == RegularizationBy.AFTER_OPTIMIZER:
            return self._run_after_optimizer(net, param_init_net, param, grad)
        raise AssertionError(f"`by` must be a RegularizationBy, not {by!r}")

    def _run_on_loss(self, net: Net, param_init_net: Net, param: Blob, grad: Any = None) -> Any:
        """Return the blob of the penalty, or None if there is none."""

    def _run_after_optimizer(self, net: Net, param_init_net: Net, param: Blob, grad: Any) -> Any:
        """Add the operators that change the parameter."""

    def _require(self, condition: bool, rule: str) -> None:
        if not condition:
            raise AssertionError(f"{type(self).__name__} needs {rule}")


def _scaled(net: Net, term: Blob, factor: float, name: Blob) -> Blob:
    return net.Scale(term, net.NextScopedBlob(name), scale=float(factor))


def _trimmed_sum(net: Net, param: Blob, k: int) -> Blob:
    """Sum the magnitudes, without the `k` largest of each row."""
    sizes = net.Abs(param)
    largest = net.TopK(sizes, 3, k=k)[0]
    return net.Sub([net.SumElements(sizes), net.SumElements(largest)])


def _column_norms(net: Net, param: Blob) -> Blob:
    """Return the L2 norm of each input feature's weights."""
    return net.Pow(net.ReduceFrontSum(net.Sqr(param)), exponent=0.5)


def _clip(net: Net, param: Blob, grad: Any, low: float | None, high: float | None) -> None:
    rows = grad if isinstance(grad, core.GradientSlice) else ()
    net.EnsureClipped([param, *rows], param, min=low, max=high)


def _updated_rows(regularizer: Regularizer, grad: Any) -> Blob:
    if not isinstance(grad, core.GradientSlice):
        raise NotImplementedError(f"{type(regularizer).__name__} needs a sparse gradient")
    return grad.indices


@dataclass(eq=False)
class _Penalty(Regularizer):
    reg_lambda: float

    def __post_init__(self) -> None:
        self._require(self.reg_lambda >= 0, "reg_lambda >= 0")


class L1Norm(_Penalty):
    def _run_on_loss(self, net: Net, param_init_net: Net, param: Blob, grad: Any = None) -> Blob:
        return _scaled(net, net.LpNorm(param, p=1), self.reg_lambda, param + "_l1_regularization")


class L2Norm(_Penalty):
    """The penalty is the sum of squares, without a root."""

    def _run_on_loss(self, net: Net, param_init_net: Net, param: Blob, grad: Any = None) -> Blob:
        return _scaled(net, net.LpNorm(param, p=2), self.reg_lambda, param + "_l2_regularization")


@dataclass(eq=False)
class L1NormTrimmed(_Penalty):
    k: int

    def _run_on_loss(self, net: Net, param_init_net: Net, param: Blob, grad: Any = None) -> Blob:
        name = param + "_l1_trimmed_regularization"
        return _scaled(net, _trimmed_sum(net, param, self.k), self.reg_lambda, name)


@dataclass(eq=False)
class LpNorm(_Penalty):
    """The p-norm of the input features' norms, which for p < 1 drives whole features to zero."""

    p_value: float = 0.5

    def _run_on_loss(self, net: Net, param_init_net: Net, param: Blob, grad: Any = None) -> Blob:
        self._require(self.p_value > 0, "p_value > 0")
        powers = net.Pow(_column_norms(net, param), exponent=float(self.p_value))
        norm = net.Pow(net.ReduceFrontSum(powers), exponent=1 / self.p_value)
        return _scaled(net, norm, self.reg_lambda, param + "_dense_feature_regularization")


@dataclass(eq=False)
class L0ApproxNorm(_Penalty):
    """Counts the input features beyond `budget`. One whose norm is under `alpha` counts in part."""

    alpha: float = 0.01
    budget: float = 0

    def _run_on_loss(self, net: Net, param_init_net: Net, param: Blob, grad: Any = None) -> Blob:
        self._require(self.alpha > 0 and self.budget >= 0, "alpha > 0 and budget >= 0")
        capped = net.Clip(_column_norms(net, param), max=float(self.alpha))
        count = net.Scale(net.ReduceFrontSum(capped), scale=1 / self.alpha)
        if self.budget:
            budget = net.ConstantFill([], 1, shape=[1], value=float(self.budget))
            count = net.Relu(net.Sub([count, budget]))
        return _scaled(net, count, self.reg_lambda, param + "_dense_feature_regularization")


@dataclass(eq=False)
class GroupL1Norm(_Penalty):
    """The group lasso. `groups` has the number of columns in each group."""

    groups: Sequence[int]
    stabilizing_val: float = 0

    def _run_on_loss(self, net: Net, param_init_net: Net, param: Blob, grad: Any = None) -> Blob:
        columns = net.ReduceSum(net.Sqr(param), axes=[0], keepdims=0)
        squares = net.LengthsSum([columns, net.Const(self.groups, dtype=np.int32)])
        if self.stabilizing_val:
            squares = net.Add([squares, net.Const(float(self.stabilizing_val))], broadcast=1)
        factors = net.Const(np.sqrt(self.groups) * self.reg_lambda)
        name = net.NextScopedBlob(param + "_group_l1_regularization")
        return net.LpNorm(net.Mul([net.Sqrt(squares), factors]), name, p=1)


@dataclass(eq=False)
class ElasticNet(Regularizer):
    l1: float
    l2: float

    def _l1_term(self, net: Net, param: Blob) -> Blob:
        return net.LpNorm(param, p=1)

    def _run_on_loss(self, net: Net, param_init_net: Net, param: Blob, grad: Any = None) -> Blob:
        terms = [
            _scaled(net, self._l1_term(net, param), self.l1, param + "_l1_blob"),
            _scaled(net, net.LpNorm(param, p=2), self.l2, param + "_l2_blob"),
        ]
        return net.Add(terms, net.NextScopedBlob(param + "_elastic_net_regularization"))


@dataclass(eq=False)
class ElasticNetL1NormTrimmed(ElasticNet):
    k: int

    def _l1_term(self, net: Net, param: Blob) -> Blob:
        return _trimmed_sum(net, param, self.k)


@dataclass(eq=False)
class LogBarrier(_Penalty):
    """Keeps a parameter positive, with a penalty that fades by a learning-rate policy."""

    discount_policy: str = "inv"
    discount_options: Mapping[str, Any] | None = None

    def _run_on_loss(self, net: Net, param_init_net: Net, param: Blob, grad: Any = None) -> Blob:
        weight = net.LearningRate(
            utils.BuildUniqueMutexIter(param_init_net, net),
            base_lr=-float(self.reg_lambda),
            policy=self.discount_policy,
            **self.discount_options or {"gamma": 1.0, "power": 1.0},
        )
        logs = net.SumElements(net.Log(net.Clip(param, min=self.kEpsilon)))
        return net.Mul([logs, weight], net.NextScopedBlob(param + "_log_barrier"), broadcast=1)

    def _run_after_optimizer(self, net: Net, param_init_net: Net, param: Blob, grad: Any) -> None:
        _clip(net, param, grad, self.kEpsilon, None)


@dataclass(eq=False)
class BoundedGradientProjection(Regularizer):
    """Clips a parameter to an interval. An open end lies `epsilon` further in."""

    lb: float | None = None
    ub: float | None = None
    left_open: bool = False
    right_open: bool = False
    epsilon: float | None = None

    def __post_init__(self) -> None:
        margin = self.kEpsilon if self.epsilon is None else float(self.epsilon)
        self._low = None if self.lb is None else float(self.lb) + margin * self.left_open
        self._high = None if self.ub is None else float(self.ub) - margin * self.right_open
        is_ordered = self._low is None or self._high is None or self._low <= self._high
        self._require(margin > 0 and is_ordered, "epsilon > 0 and an interval that is not empty")

    def _run_after_optimizer(self, net: Net, param_init_net: Net, param: Blob, grad: Any) -> None:
        _clip(net, param, grad, self._low, self._high)


@dataclass(eq=False)
class MaxNorm(Regularizer):
    """Shrinks each updated row of a table to the length `norm`, if it is longer."""

    norm: float = 1.0
    dtype: str | None = None
    _only_shrinks = True

    def _run_after_optimizer(self, net: Net, param_init_net: Net, param: Blob, grad: Any) -> None:
        self._require(self.norm > 0, "norm > 0")
        add = net.Float16SparseNormalize if self.dtype == "fp16" else net.SparseNormalize
        inputs = [param, _updated_rows(self, grad)]
        add(inputs, param, use_max_norm=self._only_shrinks, norm=float(self.norm))


class ConstantNorm(MaxNorm):
    """Scales each updated row of a table to the length `norm`."""

    _only_shrinks = False


@dataclass(eq=False)
class SparseLpNorm(Regularizer):
    """Applies an L1 or L2 penalty directly to the updated rows of a table."""

    p: float
    reg_lambda: float

    def _run_after_optimizer(self, net: Net, param_init_net: Net, param: Blob, grad: Any) -> None:
        self._require(self.p in (1, 2) and self.reg_lambda > 0, "p of 1 or 2, and reg_lambda > 0")
        inputs = [param, _updated_rows(self, grad)]
        net.SparseLpRegularizer(inputs, param, p=float(self.p), reg_lambda=float(self.reg_lambda))


@dataclass(eq=False)
class SparseL1Norm(SparseLpNorm):
    p: float = field(default=1, init=False)


@dataclass(eq=False)
class SparseL2Norm(SparseLpNorm):
    p: float = field(default=2, init=False)
