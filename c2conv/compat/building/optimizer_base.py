"""What all optimizers share: the learning rate, blobs of state, and sparse gradients."""

from __future__ import annotations

import copy
from collections import Counter, namedtuple
from collections.abc import Sequence
from typing import Any

import numpy as np

from c2conv.compat.proto import caffe2_pb2
from c2conv.compat.python import core, scope, utils
from c2conv.compat.python.modeling.parameter_info import ParameterInfo
from c2conv.errors import warn

AuxOptimizerParams = namedtuple("AuxOptimizerParams", ["local", "shared"])

_optimizer_instance_count: Counter[str] = Counter()
# These need operators that were never published. Other keywords go to LearningRate, which would
# ignore them.
_NOT_OFFERED = ("ema_options", "pruning_options", "swa_options")


def reset_optimizer_instance_count() -> None:
    _optimizer_instance_count.clear()


def _once(net: core.Net, op_type: str, inputs: Any, name: Any, **kwargs: Any) -> core.BlobReference:
    """Return the output of an operator that all parameters share, adding it the first time."""
    blob = name if isinstance(name, core.BlobReference) else core.ScopedBlobReference(name)
    return (
        net.GetBlobRef(blob)
        if net.BlobIsDefined(blob)
        else getattr(net, op_type)(inputs, blob, **kwargs)
    )


def number(init: core.Net, name: str, value: float) -> core.BlobReference:
    return init.ConstantFill([], name, shape=[1], value=float(value))


def device_suffix() -> str:
    device = scope.CurrentDeviceScope() or caffe2_pb2.DeviceOption()
    return f"_{device.device_type}_{device.device_id}"


def shared_one(init: core.Net) -> core.BlobReference:
    return _once(init, "ConstantFill", [], f"ONE{device_suffix()}", shape=[1], value=1.0)


def is_sparse(grad: Any) -> bool:
    return isinstance(grad, core.GradientSlice)


def require_dense(what: str, param: Any, grad: Any) -> None:
    if is_sparse(grad):
        raise ValueError(f"{what} needs a dense gradient, which {str(param)!r} lacks")


class Optimizer:
    """Call it with a net, its init net, a parameter and its gradient."""

    def __init__(self) -> None:
        self._aux_params = AuxOptimizerParams([], [])
        self._instance_num = _optimizer_instance_count[type(self).__name__]
        _optimizer_instance_count[type(self).__name__] += 1
        self._lr_multiplier: Any = None

    def __call__(
        self, net: core.Net, param_init_net: core.Net, param: Any, grad: Any = None
    ) -> None:
        if not isinstance(param, ParameterInfo):
            param = ParameterInfo(None, core.BlobReference(param), grad=grad)
        self._run(net, param_init_net, param)

    def _run(self, net: core.Net, param_init_net: core.Net, param_info: ParameterInfo) -> None:
        """Add the operators that update one parameter. A subclass defines this."""
        raise NotImplementedError

    def make_unique_blob_name(self, base_str: str) -> str:
        device = scope.CurrentDeviceScope() or caffe2_pb2.DeviceOption()
        place = f"gpu{device.device_id}" if core.IsGPUDeviceType(device.device_type) else "cpu"
        return f"{type(self).__name__}_{self._instance_num}_{base_str}{device.node_name}_{place}"

    @property
    def attributes(self) -> dict[str, Any]:
        """The settings and the state, by which two optimizers can be compared."""
        return {
            name: copy.copy(value) for name, value in vars(self).items() if name != "_instance_num"
        }

    @staticmethod
    def dedup(net: core.Net, sparse_dedup_aggregator: str | None, grad: Any) -> Any:
        """Merge a sparse gradient's repeated rows by "sum" or "mean", or with None leave them."""
        if sparse_dedup_aggregator and is_sparse(grad):
            return net.DeduplicateGradientSlices(grad, sparse_dedup_aggregator)
        return grad

    def get_auxiliary_parameters(self) -> AuxOptimizerParams:
        return self._aux_params

    def add_lr_multiplier(self, lr_multiplier: Any) -> None:
        self._lr_multiplier = lr_multiplier

    def build_lr(
        self,
        net: core.Net,
        param_init_net: core.Net,
        base_learning_rate: float,
        learning_rate_blob: Any = None,
        policy: str = "fixed",
        iter_val: int = 0,
        **kwargs: Any,
    ) -> tuple[core.BlobReference, core.BlobReference]:
        """Return the learning rate, negated, and the iteration count that all optimizers share."""
        count = utils.BuildUniqueMutexIter(param_init_net, net, iter_val=iter_val)
        name = learning_rate_blob or core.BlobReference(self.make_unique_blob_name("lr"))
        arguments = {"base_lr": -float(base_learning_rate), "policy": policy, **kwargs}
        lr = _once(net, "LearningRate", [count], name, **arguments)
        if self._lr_multiplier is not None:
            name = core.BlobReference(self.make_unique_blob_name("scaled_lr"))
            lr = _once(net, "Mul", [lr, self._lr_multiplier], name, broadcast=1)
        return lr, count


class ScheduledOptimizer(Optimizer):
    """An optimizer whose rate `alpha` follows a policy. Unknown keywords are that policy's."""

    _not_applied: tuple[str, ...] = ()
    """The options of this class that Caffe2's form of the optimizer passes over."""

    def __init__(
        self,
        alpha: float,
        policy: str = "fixed",
        sparse_dedup_aggregator: str | None = None,
        lars: float | None = None,
        rowWise: bool = False,
        engine: str = "",
        **kwargs: Any,
    ) -> None:
        if refused := [name for name in _NOT_OFFERED if kwargs.pop(name, None)]:
            raise NotImplementedError(f"c2conv.compat does not offer the options {refused}")
        super().__init__()
        self.alpha, self.policy, self.init_kwargs = alpha, policy, kwargs
        self.sparse_dedup_aggregator = sparse_dedup_aggregator
        self.lars, self.rowWise, self.engine = lars, rowWise, engine
        for name in self._not_applied:
            if getattr(self, name) is not None:
                warn(f"as in Caffe2, {type(self).__name__} does not apply {name!r}")
                setattr(self, name, None)

    def scale_learning_rate(self, scale: float) -> None:
        self.alpha *= scale

    def _run(self, net: core.Net, param_init_net: core.Net, param_info: ParameterInfo) -> None:
        param, grad = core.BlobReference(param_info.blob), param_info.grad
        if self.rowWise and not is_sparse(grad):
            raise AssertionError(
                f"rowWise=True needs a sparse gradient, which {str(param)!r} lacks"
            )
        if self.alpha < 0:
            raise AssertionError(f"the learning rate must not be negative, and is {self.alpha}")
        if self.alpha > 0:
            grad = self.dedup(net, self.sparse_dedup_aggregator, grad)
            self._update(net, param_init_net, param, grad)

    def _update(self, net: core.Net, init: core.Net, param: core.BlobReference, grad: Any) -> None:
        raise NotImplementedError

    def _rate(
        self, net: core.Net, init: core.Net, param: Any, grad: Any, sign: int = 1
    ) -> tuple[core.BlobReference, core.BlobReference]:
        lr, count = self.build_lr(
            net, init, sign * self.alpha, policy=self.policy, **self.init_kwargs
        )
        if self.lars is not None and not is_sparse(grad):
            settings = {"weight_decay": 0, "trust": 1, "lr_max": float(np.finfo(np.float32).max)}
            inputs = [param, grad, *(number(init, *setting) for setting in settings.items())]
            name = self.make_unique_blob_name(f"{param}_lars")
            local = net.Lars(inputs, name, offset=float(self.lars), lr_min=0.0)
            lr = net.Mul([lr, local], self.make_unique_blob_name("local_scaled_lr"), broadcast=1)
        return lr, count

    def _state(self, init: core.Net, param: Any, suffix: str, **fill: Any) -> core.BlobReference:
        """Add a blob of state: zeros in the parameter's shape, unless `fill` says otherwise."""
        like = [] if "shape" in fill else [param]
        state = init.ConstantFill(like, param + suffix, **{"value": 0.0, **fill})
        self._aux_params.local.append(state)
        return state

    def _row_state(
        self, init: core.Net, param: Any, suffix: str, **fill: Any
    ) -> core.BlobReference:
        """Add a blob of state that has one value for each row of the parameter."""
        shape = init.Shape(param, param + "_shape")
        rows = init.Slice(shape, param + "_numrows", starts=[0], ends=[1])
        state = init.ConstantFill(rows, param + suffix, input_as_shape=1, **{"value": 0.0, **fill})
        self._aux_params.local.append(state)
        return state

    def _second_moment(self, init: core.Net, param: Any, suffix: str) -> core.BlobReference:
        if self.rowWise:
            return self._row_state(init, param, f"_avg{suffix}")
        return self._state(init, param, suffix)

    def _floats(self, *names: str) -> dict[str, Any]:
        """Return some of the optimizer's settings as arguments of an operator."""
        return {name: float(getattr(self, name)) for name in names}

    def _apply(
        self,
        net: core.Net,
        op_type: str,
        tables: list[Any],
        grad: Any,
        *rest: Any,
        reports: Sequence[Any] = (),
        **kwargs: Any,
    ) -> None:
        """Add the dense, sparse or row-wise form of an update. `reports` are further outputs."""
        op_type = "RowWise" * self.rowWise + "Sparse" * is_sparse(grad) + op_type
        inputs = [*tables, *(grad if is_sparse(grad) else [grad]), *rest]
        getattr(net, op_type)(inputs, [*tables, *reports], **kwargs)
