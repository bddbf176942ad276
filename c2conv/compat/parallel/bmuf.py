"""Blockwise model-update filtering (Chen and Huo, 2016).

The replicas train apart for a block of steps. Their mean change is then smoothed with momentum,
and applied to a global model, from which each starts the next block.
"""

from __future__ import annotations

from dataclasses import dataclass

from c2conv.compat.parallel.replicas import Copies, Replicas
from c2conv.compat.python import core


@dataclass(frozen=True)
class BlockFilter:
    learning_rate: float
    momentum: float
    nesterov: bool

    def add(self, init: core.Net, net: core.Net, replicas: Replicas, copies: Copies) -> None:
        """Add one parameter's update. Scripts fetch the blobs that end in `_g` and `_v`."""
        device, param = next(iter(copies.items()))
        replicas.sum_into_first(net, copies)
        with core.DeviceScope(replicas.option_of(device)):
            global_param = init.Copy(param, param + "_g")
            velocity = init.ConstantFill(param, param + "_v", value=0.0)
            mean = net.Scale(param, param, scale=1 / (len(copies) * replicas.shards))
            change = net.Scale(
                net.Sub([mean, global_param], param), param, scale=self.learning_rate
            )
            net.Add([net.Scale(velocity, velocity, scale=self.momentum), change], velocity)
            net.Add([global_param, velocity], global_param)
            if self.nesterov:
                previous = init.ConstantFill(param, param + "_prev", value=0.0)
                net.Scale(net.Sub([velocity, previous], previous), previous, scale=self.momentum)
                net.Sub([global_param, previous], global_param)
                net.Copy(velocity, previous)
            net.Copy(global_param, param)
        replicas.copy_first(net, copies)
