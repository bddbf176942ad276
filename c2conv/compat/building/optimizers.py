"""The stock optimizers. Their blobs of state have Caffe2's names, so that checkpoints load."""

from __future__ import annotations

from typing import Any

from c2conv.compat.building.optimizer_base import (
    ScheduledOptimizer,
    device_suffix,
    is_sparse,
    number,
    require_dense,
    shared_one,
)
from c2conv.compat.python import core, utils, workspace

_INT64_ZEROS: dict[str, Any] = {"value": 0, "dtype": core.DataType.INT64}


class SgdOptimizer(ScheduledOptimizer):
    def __init__(
        self,
        base_learning_rate: float = 0.01,
        policy: str = "fixed",
        momentum: float = 0.0,
        nesterov: bool = True,
        **kwargs: Any,
    ) -> None:
        super().__init__(base_learning_rate, policy, **kwargs)
        self.momentum, self.nesterov = momentum, nesterov

    @property
    def base_learning_rate(self) -> float:
        return self.alpha

    @base_learning_rate.setter
    def base_learning_rate(self, value: float) -> None:
        self.alpha = value

    def _update(self, net: core.Net, init: core.Net, param: core.BlobReference, grad: Any) -> None:
        lr, _ = self._rate(net, init, param, grad, -1 if self.momentum else 1)
        one = shared_one(init)
        self._aux_params.shared.append(one)
        *indices, values = grad if is_sparse(grad) else [grad]
        if self.momentum:
            velocity = self._state(init, param, "_momentum")
            add = net.SparseMomentumSGDUpdate if indices else net.MomentumSGDUpdate
            inputs, outputs = [values, velocity, lr, param, *indices], [values, velocity, param]
            add(inputs, outputs, momentum=float(self.momentum), nesterov=self.nesterov)
        else:
            add = net.ScatterWeightedSum if indices else net.WeightedSum
            add([param, one, *indices, values, lr], param)


class _ReportingOptimizer(ScheduledOptimizer):
    """An optimizer whose dense update can also output its effective rate and its step."""

    def __init__(
        self,
        alpha: float,
        output_effective_lr: bool = False,
        output_effective_lr_and_update: bool = False,
        **kwargs: Any,
    ) -> None:
        super().__init__(alpha, **kwargs)
        self._report_count = 2 if output_effective_lr_and_update else int(output_effective_lr)

    def _reports(self, param: Any, grad: Any) -> list[Any]:
        count = 0 if is_sparse(grad) else self._report_count
        return [param + "_effective_lr", param + "_update"][:count]


class AdagradOptimizer(_ReportingOptimizer):
    def __init__(
        self,
        alpha: float = 0.01,
        epsilon: float = 1e-4,
        decay: float = 1,
        weight_decay: float = 0.0,
        *,
        weight_scale: Any = None,
        counter_halflife: int = -1,
        **kwargs: Any,
    ) -> None:
        super().__init__(alpha, **kwargs)
        self.epsilon, self.decay, self.weight_decay = epsilon, decay, weight_decay
        self.weight_scale, self.counter_halflife = weight_scale, counter_halflife

    def _update(self, net: core.Net, init: core.Net, param: core.BlobReference, grad: Any) -> None:
        if is_sparse(grad) and self.decay != 1:
            raise AssertionError("with a sparse gradient, decay must be 1")
        lr, count = self._rate(net, init, param, grad)
        tables = [param, self._second_moment(init, param, "_squared_sum")]
        arguments = self._floats("epsilon") if is_sparse(grad) else self._floats("epsilon", "decay")
        # A parameter of one dimension is taken for a bias, and does not decay.
        if (
            self.weight_decay
            and len(workspace.InferShapesAndTypes([init])[0].get(str(param), ())) != 1
        ):
            arguments |= self._floats("weight_decay")
        if self.counter_halflife > 0 and is_sparse(grad):
            self._apply_with_counter(net, init, tables, grad, lr, count, arguments)
        else:
            reports = self._reports(param, grad)
            self._apply(net, "Adagrad", tables, grad, lr, reports=reports, **arguments)
        if scaling := self.weight_scale:
            schedule = {"stepsize": scaling.stepsize, "upper_bound_iter": scaling.upper_bound_iter}
            for table in tables if scaling.to_aux else [param]:
                net.WeightScale([table, count], table, scale=float(scaling.scale), **schedule)

    def _apply_with_counter(
        self,
        net: core.Net,
        init: core.Net,
        tables: list[Any],
        grad: Any,
        lr: Any,
        count: Any,
        arguments: dict[str, Any],
    ) -> None:
        """Count how often each row is updated, so that the rare rows decay more at each update."""
        self._aux_params.shared.append(count)
        updates = self._row_state(init, tables[0], "_update_counter", dtype=core.DataType.DOUBLE)
        seen = self._row_state(init, tables[0], "_prev_update_iter", **_INT64_ZEROS)
        halflife = {"counter_halflife": self.counter_halflife}
        if "weight_decay" in arguments:
            arguments = arguments | halflife
        self._apply(net, "Adagrad", tables, grad, lr, *[updates] * self.rowWise, **arguments)
        net.RowWiseCounter([seen, updates, grad.indices, count], [seen, updates], **halflife)


class WngradOptimizer(_ReportingOptimizer):
    def __init__(
        self,
        alpha: float = 1.0,
        epsilon: float = 1e-9,
        *,
        moment_init: float = 100.0,
        **kwargs: Any,
    ) -> None:
        super().__init__(alpha, **kwargs)
        self.epsilon, self.moment_init = epsilon, moment_init

    def _update(self, net: core.Net, init: core.Net, param: core.BlobReference, grad: Any) -> None:
        lr, _ = self._rate(net, init, param, grad)
        moment = self._state(init, param, "_moment", shape=[1], value=float(self.moment_init))
        reports, arguments = self._reports(param, grad), self._floats("epsilon")
        self._apply(net, "Wngrad", [param, moment], grad, lr, reports=reports, **arguments)


class AdamOptimizer(ScheduledOptimizer):
    _not_applied = ("lars",)

    def __init__(
        self,
        alpha: float = 0.001,
        beta1: float = 0.9,
        beta2: float = 0.999,
        epsilon: float = 1e-8,
        policy: str = "fixed",
        use_lr_adaption: bool = False,
        lr_alpha: float = 0.01,
        normalized_lr_adaption: bool = True,
        *,
        enableRAdam: bool = False,
        use_smart_decay: bool = False,
        **kwargs: Any,
    ) -> None:
        super().__init__(alpha, policy, **kwargs)
        if sum([self.rowWise, enableRAdam, use_smart_decay]) > 1 or (
            use_smart_decay and use_lr_adaption
        ):
            raise NotImplementedError(
                "rowWise, enableRAdam and use_smart_decay exclude each other, "
                "and use_smart_decay excludes use_lr_adaption"
            )
        self.beta1, self.beta2, self.epsilon = beta1, beta2, epsilon
        self.use_lr_adaption, self.lr_alpha = use_lr_adaption, lr_alpha
        self.normalized_lr_adaption = normalized_lr_adaption
        self.enableRAdam, self.use_smart_decay = enableRAdam, use_smart_decay

    def _update(self, net: core.Net, init: core.Net, param: core.BlobReference, grad: Any) -> None:
        """As in Caffe2, RAdam and smart decay change only the update from a sparse gradient."""
        lr, count = self._rate(net, init, param, grad)
        self._aux_params.shared.append(count)
        mean = self._state(init, param, "_first_moment")
        tables = [param, mean, self._second_moment(init, param, "_second_moment")]
        arguments = self._floats("beta1", "beta2", "epsilon")
        if self.use_smart_decay:
            seen = self._row_state(init, param, "_last_seen", **_INT64_ZEROS)
            if is_sparse(grad):
                tables.append(seen)
                net.SmartDecaySparseAdam([*tables, *grad, lr, count], tables, **arguments)
                return
        if self.enableRAdam and is_sparse(grad):
            arguments["enableRAdam"] = True
        reports = [param + "_effective_grad"] if self.use_lr_adaption else []
        self._apply(net, "Adam", tables, grad, lr, count, reports=reports, **arguments)
        if self.use_lr_adaption:
            net.LearningRateAdaption(
                [lr, grad.values if is_sparse(grad) else grad, *reports],
                lr,
                lr_alpha=float(self.lr_alpha),
                normalized_lr_adaption=self.normalized_lr_adaption,
            )


class DecayAdagradOptimizer(ScheduledOptimizer):
    _not_applied = ("lars", "sparse_dedup_aggregator")

    def __init__(
        self,
        alpha: float = 0.01,
        beta1: float = 0.0,
        beta2: float = 0.999,
        epsilon: float = 0.1,
        weight_decay: float = 0.0,
        *,
        bias_correction_first: bool = True,
        **kwargs: Any,
    ) -> None:
        super().__init__(alpha, **kwargs)
        self.beta1, self.beta2, self.epsilon = beta1, beta2, epsilon
        self.weight_decay, self.bias_correction_first = weight_decay, bias_correction_first

    def _update(self, net: core.Net, init: core.Net, param: core.BlobReference, grad: Any) -> None:
        lr, count = self._rate(net, init, param, grad)
        if is_sparse(grad):  # it has no sparse form, and Caffe2 then uses plain Adagrad
            tables = [param, self._state(init, param, "_squared_sum")]
            self._apply(net, "Adagrad", tables, grad, lr, **self._floats("epsilon"))
            return
        self._aux_params.shared.append(count)
        suffixes = "_first_mo1ment", "_second_moment"  # checkpoints have this misspelling
        tables = [param, *(self._state(init, param, suffix) for suffix in suffixes)]
        arguments = self._floats("beta1", "beta2", "epsilon", "weight_decay")
        arguments["bias_correction_first"] = self.bias_correction_first
        self._apply(net, "DecayAdagrad", tables, grad, lr, count, **arguments)


class AdadeltaOptimizer(ScheduledOptimizer):
    _not_applied = ("lars",)

    def __init__(
        self, alpha: float = 0.01, epsilon: float = 1e-4, decay: float = 0.95, **kwargs: Any
    ) -> None:
        super().__init__(alpha, **kwargs)
        self.epsilon, self.decay = epsilon, decay

    def _update(self, net: core.Net, init: core.Net, param: core.BlobReference, grad: Any) -> None:
        lr, _ = self._rate(net, init, param, grad)
        states = [self._state(init, param, f"_squared_moment{end}") for end in ("", "_update")]
        self._apply(
            net, "Adadelta", [param, *states], grad, lr, epsilon=self.epsilon, decay=self.decay
        )


class RmsPropOptimizer(ScheduledOptimizer):
    _not_applied = ("lars",)

    def __init__(
        self,
        alpha: float = 0.01,
        decay: float = 0.9,
        momentum: float = 0.0,
        epsilon: float = 1e-5,
        **kwargs: Any,
    ) -> None:
        super().__init__(alpha, **kwargs)
        self.decay, self.momentum, self.epsilon = decay, momentum, epsilon

    def _update(self, net: core.Net, init: core.Net, param: core.BlobReference, grad: Any) -> None:
        require_dense("RmsProp", param, grad)
        one = shared_one(init)
        lr, _ = self._rate(net, init, param, grad, -1)
        squares, velocity = (
            self._state(init, param, end) for end in ("_mean_squares", "_momentum")
        )
        step = init.ConstantFill(param, param + "_grad_o", value=0.0)
        arguments = self._floats("decay", "momentum", "epsilon")
        net.RmsProp([grad, squares, velocity, one], [step, squares, velocity], **arguments)
        net.MomentumSGDUpdate([step, velocity, lr, param], [step, velocity, param])


class StormOptimizer(ScheduledOptimizer):
    def __init__(
        self,
        lr: float = 0.1,
        momentum: float = 10.0,
        beta: float = 0.1,
        grad_sq_init: float = 0.01,
        **kwargs: Any,
    ) -> None:
        super().__init__(lr, **kwargs)
        self.momentum, self.beta, self.grad_sq_init = momentum, beta, grad_sq_init

    def _update(self, net: core.Net, init: core.Net, param: core.BlobReference, grad: Any) -> None:
        lr, _ = self._rate(net, init, param, grad)
        moment = self._state(init, param, "_moment")
        squares = self._state(
            init, param, "_grad_sq_sum", shape=[1], value=float(self.grad_sq_init)
        )
        if is_sparse(grad):  # SparseStorm alone takes the values before the indices
            grad = core.GradientSlice(*reversed(grad))
        arguments = self._floats("momentum", "beta")
        self._apply(net, "Storm", [param, moment, squares], grad, lr, **arguments)


class FtrlOptimizer(ScheduledOptimizer):
    """Follow the regularized leader. The operator takes `alpha` itself, so no policy applies."""

    _op_type = "Ftrl"

    def __init__(
        self,
        alpha: float = 0.01,
        beta: float = 1e-4,
        lambda1: float = 0,
        lambda2: float = 0,
        sparse_dedup_aggregator: str | None = None,
        engine: str = "",
    ) -> None:
        super().__init__(alpha, sparse_dedup_aggregator=sparse_dedup_aggregator, engine=engine)
        self.beta, self.lambda1, self.lambda2 = beta, lambda1, lambda2

    def _update(self, net: core.Net, init: core.Net, param: core.BlobReference, grad: Any) -> None:
        state = self._state(init, param, f"_{self._op_type.lower()}_nz", extra_shape=[2])
        arguments = self._floats("alpha", "beta", "lambda1", "lambda2")
        self._apply(net, self._op_type, [param, state], grad, **arguments)


class GFtrlOptimizer(FtrlOptimizer):
    """FTRL with a group lasso, in which the weights of one input feature are a group."""

    _op_type = "GFtrl"

    def _update(self, net: core.Net, init: core.Net, param: core.BlobReference, grad: Any) -> None:
        require_dense("GFtrl", param, grad)
        super()._update(net, init, param, grad)


class YellowFinOptimizer(ScheduledOptimizer):
    """Momentum SGD that tunes its own rate and momentum, which start at `alpha` and `mu`."""

    _not_applied = ("lars",)

    def __init__(
        self,
        alpha: float = 0.1,
        mu: float = 0.0,
        beta: float = 0.999,
        curv_win_width: int = 20,
        zero_debias: bool = True,
        epsilon: float = 1e-6,
        **kwargs: Any,
    ) -> None:
        super().__init__(alpha, **kwargs)
        self.mu, self.beta, self.epsilon = mu, beta, epsilon
        self.curv_win_width, self.zero_debias = curv_win_width, zero_debias

    def _update(self, net: core.Net, init: core.Net, param: core.BlobReference, grad: Any) -> None:
        require_dense("YellowFin", param, grad)
        count = utils.BuildUniqueMutexIter(init, net)
        self._aux_params.shared.append(count)
        fills: dict[str, dict[str, Any]] = {
            "_moment": {},
            "_lr_avg": {"shape": [1], "value": float(self.alpha)},
            "_mu_avg": {"shape": [1], "value": float(self.mu)},
            "_curv_win": {"shape": [self.curv_win_width]},
            "_g_avg": {},
            "_g2_avg": {},
            "_scalars_memory": {"shape": [5]},
        }
        tables = [param, *(self._state(init, param, end, **fill) for end, fill in fills.items())]
        arguments = self._floats("beta", "epsilon")
        arguments |= {"curv_win_width": self.curv_win_width, "zero_debias": self.zero_debias}
        self._apply(net, "YellowFin", tables, grad, count, **arguments)


class WeightDecayBuilder(ScheduledOptimizer):
    """Adds a parameter, times `weight_decay`, to its gradient. It changes no parameter."""

    def __init__(self, weight_decay: float) -> None:
        super().__init__(alpha=1)
        self.weight_decay = weight_decay

    def _update(self, net: core.Net, init: core.Net, param: core.BlobReference, grad: Any) -> None:
        require_dense("weight decay", param, grad)
        decay = number(init, f"wd{device_suffix()}", self.weight_decay)
        net.WeightedSum([grad, shared_one(init), param, decay], grad)
