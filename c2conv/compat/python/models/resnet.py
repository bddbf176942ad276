"""ResNets and ResNeXts, with the blob names that their published weights have."""

from __future__ import annotations

from typing import Any

from c2conv.compat import missing_from
from c2conv.compat.python import brew
from c2conv.compat.python.model_helper import ModelHelper

RESNEXT_BLOCK_CONFIG = {
    18: (2, 2, 2, 2),
    34: (3, 4, 6, 3),
    50: (3, 4, 6, 3),
    101: (3, 4, 23, 3),
    152: (3, 8, 36, 3),
    200: (3, 24, 36, 3),
}
_MSRA: tuple[str, dict[str, Any]] = ("MSRAFill", {})

__getattr__ = missing_from(__name__)


class ResNetBuilder:
    """Each method continues from `prev_blob`."""

    def __init__(
        self,
        model: ModelHelper,
        prev_blob: Any,
        no_bias: bool,
        is_test: bool,
        bn_epsilon: float = 1e-5,
        bn_momentum: float = 0.9,
    ) -> None:
        self.model, self.prev_blob, self.no_bias = model, prev_blob, no_bias
        self._norm = {"epsilon": bn_epsilon, "momentum": bn_momentum, "is_test": is_test}
        self.comp_count = self.comp_idx = 0

    def _name(self, part: str) -> str:
        return f"comp_{self.comp_count}_{part}_{self.comp_idx}"

    def _conv(self, blob: Any, name: str, *sizes: int, **kwargs: int) -> Any:
        return brew.conv(
            self.model, blob, name, *sizes, weight_init=_MSRA, no_bias=self.no_bias, **kwargs
        )

    def add_conv(
        self,
        in_filters: int,
        out_filters: int,
        kernel: int,
        stride: int = 1,
        group: int = 1,
        pad: int = 0,
    ) -> Any:
        self.comp_idx += 1
        sizes = in_filters, out_filters, kernel
        self.prev_blob = self._conv(
            self.prev_blob, self._name("conv"), *sizes, stride=stride, group=group, pad=pad
        )
        return self.prev_blob

    def add_relu(self) -> Any:
        self.prev_blob = brew.relu(self.model, self.prev_blob, self.prev_blob)
        return self.prev_blob

    def add_spatial_bn(self, num_filters: int) -> Any:
        name = self._name("spatbn")
        self.prev_blob = brew.spatial_bn(
            self.model, self.prev_blob, name, num_filters, **self._norm
        )
        return self.prev_blob

    def _add_block(
        self, width: int, convs: list[tuple[int, int, int, int]], normalizes: bool
    ) -> int:
        """`convs` has the filters, the kernel, the stride and the groups of each convolution."""
        self.comp_idx, shortcut, filters = 0, self.prev_blob, width
        for index, (out, kernel, stride, group) in enumerate(convs):
            if index:
                self.add_relu()
            self.add_conv(filters, out, kernel, stride, group, kernel // 2)
            filters = out
            if normalizes:
                self.add_spatial_bn(filters)
        if filters != width:
            name, stride = f"shortcut_projection_{self.comp_count}", max(conv[2] for conv in convs)
            shortcut = self._conv(shortcut, name, width, filters, 1, stride=stride)
            if normalizes:
                shortcut = brew.spatial_bn(
                    self.model, shortcut, f"{name}_spatbn", filters, **self._norm
                )
        self.prev_blob = brew.sum(self.model, [shortcut, self.prev_blob], self._name("sum"))
        self.add_relu()
        self.comp_count += 1
        return filters

    def add_bottleneck(
        self,
        input_filters: int,
        base_filters: int,
        output_filters: int,
        stride: int = 1,
        group: int = 1,
        spatial_batch_norm: bool = True,
    ) -> int:
        convs = [
            (base_filters, 1, 1, 1),
            (base_filters, 3, stride, group),
            (output_filters, 1, 1, 1),
        ]
        return self._add_block(input_filters, convs, spatial_batch_norm)

    def add_simple_block(
        self,
        input_filters: int,
        num_filters: int,
        down_sampling: bool = False,
        spatial_batch_norm: bool = True,
    ) -> None:
        convs = [(num_filters, 3, 1 + down_sampling, 1), (num_filters, 3, 1, 1)]
        self._add_block(input_filters, convs, spatial_batch_norm)


def create_resnet_32x32(
    model: ModelHelper,
    data: Any,
    num_input_channels: int,
    num_groups: int,
    num_labels: int,
    is_test: bool = False,
) -> Any:
    top = brew.conv(model, data, "conv1", num_input_channels, 16, 3, stride=1)
    top = brew.spatial_bn(model, top, "conv1_spatbn", 16, epsilon=1e-3, is_test=is_test)
    builder, width = ResNetBuilder(model, brew.relu(model, top, "relu1"), False, is_test), 16
    for filters in (16, 32, 64):
        for _ in range(2 * num_groups):
            builder.add_simple_block(width, filters, down_sampling=filters != width)
            width = filters
    top = brew.average_pool(model, builder.prev_blob, "final_avg", kernel=8, stride=1)
    return brew.softmax(model, brew.fc(model, top, "last_out", width, num_labels), "softmax")


def create_resnext(
    model: ModelHelper,
    data: Any,
    num_input_channels: int,
    num_labels: int,
    num_layers: int,
    num_groups: int,
    num_width_per_group: int,
    label: Any = None,
    is_test: bool = False,
    no_loss: bool = False,
    no_bias: bool = True,
    conv1_kernel: int = 7,
    conv1_stride: int = 2,
    final_avg_kernel: int = 7,
    log: Any = None,
    bn_epsilon: float = 1e-5,
    bn_momentum: float = 0.9,
) -> Any:
    """The scores with `no_loss`; else the probabilities, and with a label also the loss."""
    if num_layers not in RESNEXT_BLOCK_CONFIG:
        raise ValueError(f"num_layers must be one of {list(RESNEXT_BLOCK_CONFIG)}")
    builder, width = ResNetBuilder(model, data, no_bias, is_test, bn_epsilon, bn_momentum), 64
    top = builder._conv(
        data, "conv1", num_input_channels, width, conv1_kernel, stride=conv1_stride, pad=3
    )
    top = brew.spatial_bn(model, top, "conv1_spatbn_relu", width, **builder._norm)
    top = brew.relu(model, top, top)
    builder.prev_blob = brew.max_pool(model, top, "pool1", kernel=3, stride=2, pad=1)
    for stage, blocks in enumerate(RESNEXT_BLOCK_CONFIG[num_layers]):
        inner, outer = (
            num_groups * num_width_per_group << stage,
            (64 if num_layers < 50 else 256) << stage,
        )
        for block in range(blocks):
            stride = 2 if stage and not block else 1
            width = builder.add_bottleneck(width, inner, outer, stride, num_groups)
    top = brew.average_pool(
        model,
        builder.prev_blob,
        "final_avg",
        kernel=final_avg_kernel,
        stride=1,
        global_pooling=True,
    )
    scores = brew.fc(model, top, f"last_out_L{num_labels}", width, num_labels)
    if no_loss:
        return scores
    if label is None:
        return brew.softmax(model, scores, "softmax")
    return model.SoftmaxWithLoss([scores, label], ["softmax", "loss"])


def create_resnet50(
    model: ModelHelper,
    data: Any,
    num_input_channels: int,
    num_labels: int,
    label: Any = None,
    is_test: bool = False,
    no_loss: bool = False,
    no_bias: bool = False,
    conv1_kernel: int = 7,
    conv1_stride: int = 2,
    final_avg_kernel: int = 7,
) -> Any:
    options = label, is_test, no_loss, no_bias, conv1_kernel, conv1_stride, final_avg_kernel
    return create_resnext(model, data, num_input_channels, num_labels, 50, 1, 64, *options)
