"""ShuffleNet V2 (Ma et al., 2018), with the blob names that Caffe2's checkpoints have."""

from __future__ import annotations

from typing import Any

from c2conv.compat import missing_from
from c2conv.compat.python import brew
from c2conv.compat.python.model_helper import ModelHelper

__getattr__ = missing_from(__name__)

_STAGES = {2: (116, 3), 3: (232, 7), 4: (464, 3)}
"""Each stage's channels, and its number of units after the one that halves the image."""
_MSRA: tuple[str, dict[str, Any]] = ("MSRAFill", {})


def create_shufflenet(
    model: ModelHelper,
    data: Any,
    num_input_channels: int,
    num_labels: int,
    label: Any = None,
    is_test: bool = False,
    no_loss: bool = False,
) -> Any:
    """Return the logits with `no_loss`, the probabilities and the loss with a label."""

    def normalized(x: Any, name: str, dim_in: int, dim_out: int, **window: int) -> Any:
        y = brew.conv(model, x, name, dim_in, dim_out, weight_init=_MSRA, **window)
        return brew.spatial_bn(model, y, f"{name}_bn", dim_out, epsilon=1e-5, is_test=is_test)

    def pointwise(x: Any, name: str, dim_in: int, dim_out: int) -> Any:
        y = normalized(x, name, dim_in, dim_out, kernel=1)
        return brew.relu(model, y, y)

    def depthwise(x: Any, name: str, channels: int, stride: int) -> Any:
        window = {"kernel": 3, "stride": stride, "pad": 1, "group": channels}
        return normalized(x, name, channels, channels, **window)

    def unit(x: Any, name: str, dim_in: int, half: int, stride: int) -> Any:
        if stride == 1:
            left, right = model.net.Split(x, [f"{name}_left", f"{name}_right"])
        else:
            left, right = depthwise(x, f"{name}left_dwconv", dim_in, stride), x
            left = pointwise(left, f"{name}_left_conv1", dim_in, half)
        right = pointwise(right, f"{name}_right_conv1", dim_in, half)
        right = depthwise(right, f"{name}_right_dwconv", half, stride)
        right = pointwise(right, f"{name}_right_conv2", half, half)
        joined = brew.concat(model, [right, left], f"{name}_concat")
        return model.net.ChannelShuffle(joined, f"{name}_ch_shuffle", group=2, kernel=1)

    channels = 24
    x = brew.conv(model, data, "stage1_conv", num_input_channels, channels, 3, _MSRA, stride=2)
    x = brew.max_pool(model, x, "stage1_pool", kernel=3, stride=2)
    for stage, (wider, repeats) in _STAGES.items():
        x, channels = unit(x, f"stage{stage}_stride2", channels, wider // 2, 2), wider
        for repeat in range(1, repeats + 1):
            x = unit(x, f"stage{stage}_stride1_repeat{repeat}", wider // 2, wider // 2, 1)
    x = brew.conv(model, x, "conv5", channels, 1024, kernel=1)
    x = brew.average_pool(model, x, "avg_pool", kernel=7)
    logits = brew.fc(model, x, f"last_out_L{num_labels}", 1024, num_labels)
    if no_loss:
        return logits
    if label is None:
        return brew.softmax(model, logits, "softmax")
    return model.net.SoftmaxWithLoss([logits, label], ["softmax", "loss"])
