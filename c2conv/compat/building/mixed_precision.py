"""SGD with momentum for models whose parameters are float16, as PseudoFP16Initializer makes."""

from __future__ import annotations

from typing import Any

from c2conv.compat.building.optimizer_base import require_dense
from c2conv.compat.building.optimizers import SgdOptimizer
from c2conv.compat.python import core
from c2conv.compat.python.modeling.parameter_info import ParameterInfo


class MultiPrecisionSgdOptimizer(SgdOptimizer):
    """Updates a parameter's float32 copy, in which small steps are not lost, and then rounds it."""

    def __init__(
        self,
        base_learning_rate: float = 0.1,
        momentum: float = 0.0,
        policy: str = "fixed",
        nesterov: bool = True,
        **kwargs: Any,
    ) -> None:
        super().__init__(base_learning_rate, policy, momentum, nesterov, **kwargs)

    def _run(self, net: core.Net, param_init_net: core.Net, param_info: ParameterInfo) -> None:
        copies = param_info.blob_copy or {}
        if core.DataType.FLOAT not in copies:
            super()._run(net, param_init_net, param_info)
            if core.DataType.FLOAT16 in copies:
                net.FloatToHalf(param_info.blob, copies[core.DataType.FLOAT16])
        elif self.alpha < 0:
            raise AssertionError(f"the learning rate must not be negative, and is {self.alpha}")
        elif self.alpha > 0:
            param, grad = param_info.blob, param_info.grad
            require_dense("a float16 parameter", param, grad)
            self._update_half(net, param_init_net, param, grad, copies[core.DataType.FLOAT])

    def _update_half(self, net: core.Net, init: core.Net, half: Any, grad: Any, exact: Any) -> None:
        grad = net.HalfToFloat(grad, grad + "_fp32")
        velocity = self._state(init, half, "_momentum")
        self._step(net, init, "MomentumSGDUpdate", exact, grad, velocity)
        net.FloatToHalf(exact, half)

    def _step(
        self,
        net: core.Net,
        init: core.Net,
        op_type: str,
        param: Any,
        grad: Any,
        velocity: Any,
        **arguments: float,
    ) -> None:
        lr, _ = self._rate(net, init, param, grad, sign=-1)
        arguments |= {"momentum": float(self.momentum), "nesterov": self.nesterov}
        getattr(net, op_type)([grad, velocity, lr, param], [grad, velocity, param], **arguments)


class FP16SgdOptimizer(MultiPrecisionSgdOptimizer):
    """Updates a float16 parameter itself, and keeps its momentum in float16 too.

    The weight decay applies to every parameter, biases included.
    """

    def __init__(
        self,
        base_learning_rate: float = 0.1,
        momentum: float = 0.0,
        policy: str = "fixed",
        nesterov: bool = True,
        weight_decay: float = 0.0001,
        **kwargs: Any,
    ) -> None:
        super().__init__(base_learning_rate, momentum, policy, nesterov, **kwargs)
        self.weight_decay = weight_decay

    def _update(self, net: core.Net, init: core.Net, param: core.BlobReference, grad: Any) -> None:
        require_dense("FP16SgdOptimizer", param, grad)
        velocity = self._state(init, param, "_momentum_fp32")
        decay = self._floats("weight_decay")
        self._step(net, init, "FP32MomentumSGDUpdate", param, grad, velocity, **decay)

    def _update_half(self, net: core.Net, init: core.Net, half: Any, grad: Any, exact: Any) -> None:
        zeros = init.ConstantFill(exact, half + "_momentum_fp32", value=0.0)
        self._aux_params.local.append(velocity := init.FloatToHalf(zeros, half + "_momentum"))
        decay = self._floats("weight_decay")
        self._step(net, init, "FP16MomentumSGDUpdate", half, grad, velocity, **decay)
