"""Add the operators that update a model's parameters from their gradients."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from c2conv.compat import missing_from
from c2conv.compat.building.mixed_precision import FP16SgdOptimizer, MultiPrecisionSgdOptimizer
from c2conv.compat.building.optimizer_base import (  # noqa: F401
    AuxOptimizerParams,
    Optimizer,
    _optimizer_instance_count,
    is_sparse,
    number,
    reset_optimizer_instance_count,
)
from c2conv.compat.building.optimizers import (
    AdadeltaOptimizer,
    AdagradOptimizer,
    AdamOptimizer,
    DecayAdagradOptimizer,
    FtrlOptimizer,
    GFtrlOptimizer,
    RmsPropOptimizer,
    SgdOptimizer,
    StormOptimizer,
    WeightDecayBuilder,
    WngradOptimizer,
    YellowFinOptimizer,
)
from c2conv.compat.python import core, workspace
from c2conv.compat.python.model_helper import ModelHelper
from c2conv.compat.python.modeling.parameter_info import ParameterInfo
from c2conv.errors import warn
from c2conv.netdef.schema import DeviceOption

_INJECTION = "lr_injection"

__getattr__ = missing_from(__name__)


def _get_param_to_device(model: ModelHelper) -> dict[str, DeviceOption]:
    return core.InferBlobDevices(model.net) | core.InferBlobDevices(model.param_init_net)


def get_param_device(
    param_name: Any,
    grad: Any,
    param_to_device: Mapping[str, DeviceOption] | None = None,
    default_device: DeviceOption | None = None,
) -> DeviceOption:
    """Return the device of a parameter or, if nothing writes the parameter, of its gradient."""
    known = param_to_device or {}
    blobs = map(str, [param_name, *(reversed(grad) if isinstance(grad, tuple) else [grad])])
    device = next((known[blob] for blob in blobs if blob in known), default_device)
    if device is None:
        raise AssertionError(f"no operator tells the device of the parameter {str(param_name)!r}")
    return device


def _clipping_ratio(model: ModelHelper, params: Sequence[ParameterInfo], most: float) -> Any:
    """Add operators for the factor that clips the norm of all gradients to `most`."""
    net = model.net
    gradients = [p.grad.values if is_sparse(p.grad) else p.grad for p in params]
    with core.NameScope("norm_clipped_grad_update"):
        squares = [
            net.SumSqrElements(grad, f"grad_{index}_squared_sum")
            for index, grad in enumerate(gradients)
        ]
        norm = net.Pow(net.Sum(squares, "grad_squared_full_sum"), "global_norm", exponent=0.5)
        bound = model.param_init_net.ConstantFill([], "clip_norm", shape=[], value=float(most))
        return net.Div([bound, net.Max([norm, bound], "max_norm")], "norm_ratio")


def _build(
    model: ModelHelper,
    optimizer: Optimizer,
    weights_only: bool = False,
    use_param_info_optim: bool = True,
    max_gradient_norm: float | None = None,
    allow_lr_injection: bool = False,
) -> Optimizer:
    """Apply an optimizer to each parameter that has a gradient, on the parameter's device."""
    model.Validate()
    params, devices = model.GetOptimizationParamInfo(), _get_param_to_device(model)
    if weights_only:
        weights = set(map(str, model.weights))
        params = [info for info in params if info.name in weights]
    factor = None
    if max_gradient_norm is not None:
        factor = _clipping_ratio(model, params, max_gradient_norm)
    if allow_lr_injection:
        given = number(model.param_init_net, _INJECTION, 1)
        factor = model.net.Mul([factor, given], "lr_multiplier", broadcast=1) if factor else given
    optimizer.add_lr_multiplier(factor)
    for info in params:
        update = (use_param_info_optim and info.optimizer) or optimizer
        with core.DeviceScope(get_param_device(info.name, info.grad, devices, DeviceOption())):
            update(model.net, model.param_init_net, info)
    return optimizer


def _builder(kind: Any) -> Any:
    def build(
        model: ModelHelper,
        base_learning_rate: float,
        max_gradient_norm: float | None = None,
        allow_lr_injection: bool = False,
        **kwargs: Any,
    ) -> Optimizer:
        optimizer = kind(base_learning_rate, **kwargs)
        return _build(model, optimizer, False, True, max_gradient_norm, allow_lr_injection)

    return build


def _builder_with_parameters(kind: Any) -> Any:
    """Some builders have a third argument, which shifts the others and which Caffe2 never reads."""

    def build(
        model: ModelHelper,
        base_learning_rate: float,
        parameters: Any = None,
        *args: Any,
        **kwargs: Any,
    ) -> Optimizer:
        if parameters is not None:
            warn("as in Caffe2, the optimizer updates all parameters, and not only `parameters`")
        return _builder(kind)(model, base_learning_rate, *args, **kwargs)

    return build


build_adadelta = _builder_with_parameters(AdadeltaOptimizer)
build_adagrad = _builder_with_parameters(AdagradOptimizer)
build_adam = _builder(AdamOptimizer)
build_decay_adagrad = _builder(DecayAdagradOptimizer)
build_fp16_sgd = _builder(FP16SgdOptimizer)
build_multi_precision_sgd = _builder(MultiPrecisionSgdOptimizer)
build_rms_prop = _builder(RmsPropOptimizer)
build_sgd = _builder(SgdOptimizer)
build_storm = _builder_with_parameters(StormOptimizer)
build_wngrad = _builder_with_parameters(WngradOptimizer)


def build_ftrl(model: ModelHelper, engine: str = "SIMD", **kwargs: Any) -> Optimizer:
    return _build(model, FtrlOptimizer(engine=engine, **kwargs))


def build_gftrl(model: ModelHelper, engine: str = "", **kwargs: Any) -> Optimizer:
    return _build(model, GFtrlOptimizer(engine=engine, **kwargs))


def build_yellowfin(
    model: ModelHelper, base_learning_rate: float = 0.1, **kwargs: Any
) -> Optimizer:
    return _build(model, YellowFinOptimizer(base_learning_rate, **kwargs))


def add_weight_decay(model: ModelHelper, weight_decay: float) -> None:
    """Add each weight, times `weight_decay`, to its gradient. Biases do not decay."""
    _build(model, WeightDecayBuilder(weight_decay), weights_only=True, use_param_info_optim=False)


def get_lr_injection() -> Any:
    return workspace.FetchBlob(_INJECTION)


def set_lr_injection(lr_injection_value: float) -> None:
    workspace.FeedBlob(_INJECTION, np.array([lr_injection_value], np.float32))
