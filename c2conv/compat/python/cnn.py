"""The older form of `brew`, in which layers are methods of the model."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from c2conv.compat.proto import caffe2_pb2
from c2conv.compat.python import brew, core
from c2conv.compat.python.model_helper import ModelHelper


def _method(layer: str) -> Callable[..., Any]:
    return lambda model, *args, **kwargs: getattr(brew, layer)(model, *args, **kwargs)


class CNNModelHelper(ModelHelper):
    def __init__(
        self,
        order: str = "NCHW",
        name: str | None = None,
        use_cudnn: bool = True,
        cudnn_exhaustive_search: bool = False,
        ws_nbytes_limit: int | None = None,
        init_params: bool = True,
        skip_sparse_optim: bool = False,
        param_model: ModelHelper | None = None,
    ) -> None:
        if order not in ("NCHW", "NHWC"):
            raise ValueError(f"the order must be NCHW or NHWC, not {order!r}")
        defaults = {
            "order": order,
            "use_cudnn": use_cudnn,
            "cudnn_exhaustive_search": cudnn_exhaustive_search,
        }
        super().__init__(name or "CNN", init_params, True, skip_sparse_optim, param_model, defaults)
        self.order, self.use_cudnn = order, use_cudnn
        self.cudnn_exhaustive_search, self.ws_nbytes_limit = (
            cudnn_exhaustive_search,
            ws_nbytes_limit,
        )

    Accuracy = _method("accuracy")
    AddWeightDecay = _method("add_weight_decay")
    AveragePool = _method("average_pool")
    Concat = DepthConcat = _method("concat")
    Conv = GroupConv = _method("conv")
    ConvNd = _method("conv_nd")
    ConvTranspose = _method("conv_transpose")
    Dropout = _method("dropout")
    FC = _method("fc")
    ImageInput = _method("image_input")
    GroupConv_Deprecated = _method("group_conv_deprecated")
    InstanceNorm = _method("instance_norm")
    Iter = _method("iter")
    LRN = _method("lrn")
    MaxPool = _method("max_pool")
    MaxPoolWithIndex = _method("max_pool_with_index")
    PackedFC = _method("packed_fc")
    PRelu = _method("prelu")
    Relu = _method("relu")
    Softmax = _method("softmax")
    SpatialBN = _method("spatial_bn")
    SpatialGN = _method("spatial_gn")
    Sum = _method("sum")
    Transpose = _method("transpose")

    XavierInit = property(lambda self: ("XavierFill", {}))
    MSRAInit = property(lambda self: ("MSRAFill", {}))
    ZeroInit = property(lambda self: ("ConstantFill", {}))
    CPU = property(lambda self: core.DeviceOption(caffe2_pb2.CPU))
    GPU = property(lambda self: core.DeviceOption(caffe2_pb2.CUDA))

    def ConstantInit(self, value: float) -> tuple[str, dict[str, float]]:
        return "ConstantFill", {"value": value}
