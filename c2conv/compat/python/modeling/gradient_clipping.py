"""Clip each dense gradient by its own norm, or by value."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from c2conv.compat.python import core
from c2conv.compat.python.modeling.net_modifier import NetModifier
from c2conv.compat.python.optimizer import get_param_device
from c2conv.netdef.schema import DeviceOption


@dataclass(eq=False)
class GradientClipping(NetModifier):
    L1_NORM, L2_NORM = "l1_norm", "l2_norm"
    BY_NORM, BY_VALUE = "by_norm", "by_value"

    grad_clip_method: str
    clip_norm_type: str | None = "l2_norm"
    clip_threshold: float = 0.1
    use_parameter_norm: bool = False
    """Whether the threshold is relative to the parameter's norm."""
    compute_norm_ratio: bool = False
    clip_max: float = 1
    clip_min: float = -1
    blobs_to_include: Sequence[Any] | None = None
    blobs_to_exclude: Sequence[Any] | None = None

    def __post_init__(self) -> None:
        if self.grad_clip_method not in (self.BY_NORM, self.BY_VALUE):
            raise AssertionError(
                f"the method is by_norm or by_value, not {self.grad_clip_method!r}"
            )
        if self.clip_norm_type not in (self.L1_NORM, self.L2_NORM, None):
            raise AssertionError(f"the norm is l1_norm or l2_norm, not {self.clip_norm_type!r}")

    def modify_net(
        self,
        net: core.Net,
        init_net: core.Net | None = None,
        grad_map: Mapping[Any, Any] | None = None,
        blob_to_device: Mapping[str, Any] | None = None,
        modify_output_record: bool = False,
    ) -> None:
        if grad_map is None:
            raise AssertionError("clipping needs the grad_map that AddGradientOperators returns")
        chosen = grad_map if self.blobs_to_include is None else self.blobs_to_include
        for param in map(core.BlobReference, chosen):
            grad = grad_map[param]
            if param in (self.blobs_to_exclude or ()) or isinstance(grad, core.GradientSlice):
                continue
            with core.DeviceScope(get_param_device(param, grad, blob_to_device, DeviceOption())):
                if self.grad_clip_method == self.BY_VALUE:
                    net.Clip(grad, grad, min=float(self.clip_min), max=float(self.clip_max))
                else:
                    self._clip_by_norm(net, param, grad)

    def _clip_by_norm(self, net: core.Net, param: Any, grad: Any) -> None:
        p, norms = 1 if self.clip_norm_type == self.L1_NORM else 2, []
        for blob in [grad, param] if self.use_parameter_norm else [grad]:
            total = net.LpNorm(blob, net.NextScopedBlob(f"{blob}_l{p}_norm"), p=p)
            norms.append(total if p == 1 else net.Pow(total, exponent=0.5))
        if self.use_parameter_norm and self.compute_norm_ratio:
            net.Div(norms, net.NextScopedBlob(f"{param}_norm_ratio"))
        net.ClipTensorByScaling([grad, *norms], grad, threshold=float(self.clip_threshold))
