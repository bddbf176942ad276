"""The layers of `brew`. Each adds parameters and operators to a model, and returns the output."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

from c2conv.compat.building import control_ops
from c2conv.compat.proto import caffe2_pb2
from c2conv.compat.python import core
from c2conv.compat.python.model_helper import ModelHelper
from c2conv.compat.python.modeling.initializers import ExternalInitializer, Initializer
from c2conv.compat.python.modeling.parameter_info import ParameterTags

Layer: TypeAlias = Callable[..., Any]
Fill: TypeAlias = tuple[str, dict[str, Any]] | None

_WEIGHT, _BIAS, _COMPUTED = ParameterTags.WEIGHT, ParameterTags.BIAS, ParameterTags.COMPUTED_PARAM
_XAVIER: Fill = ("XavierFill", {})
_ZEROS: Fill = ("ConstantFill", {})

LAYERS: dict[str, Layer] = {}


def _layer(function: Layer) -> Layer:
    LAYERS[function.__name__.removesuffix("_")] = function
    return function


def _constant(value: float) -> Fill:
    return "ConstantFill", {"value": float(value)}


def _param(
    model: ModelHelper,
    name: Any,
    shape: Sequence[int],
    tag: Any,
    fill: Any,
    kind: Any = None,
) -> core.BlobReference:
    """Create a parameter. `kind` is an Initializer, or a class of them."""
    if not model.init_params:
        kind = ExternalInitializer()
    elif not isinstance(kind, Initializer):
        kind = (kind or Initializer)(fill[0], **fill[1])
    return model.create_param(name, shape, kind, tag)


def _weights(
    model: ModelHelper, blob_out: Any, shape: Sequence[int], outputs: int, kwargs: dict[str, Any]
) -> list[core.BlobReference]:
    """Create the weights and the bias, and remove the arguments about them from `kwargs`."""
    w = kwargs.pop("weight_init", None) or _XAVIER, kwargs.pop("WeightInitializer", None)
    b = kwargs.pop("bias_init", None) or _ZEROS, kwargs.pop("BiasInitializer", None)
    params = [_param(model, blob_out + "_w", shape, _WEIGHT, *w)]
    if not kwargs.pop("no_bias", False):
        tags = [_BIAS, _COMPUTED] if kwargs.pop("freeze_bias", False) else _BIAS
        params.append(_param(model, blob_out + "_b", [outputs], tags, *b))
    return params


def _engine(kwargs: dict[str, Any]) -> dict[str, Any]:
    if kwargs.pop("use_cudnn", False):
        kwargs.setdefault("engine", "CUDNN")
    return kwargs


@_layer
def fc(
    model: ModelHelper,
    blob_in: Any,
    blob_out: Any,
    dim_in: int,
    dim_out: int,
    weight_init: Fill = None,
    bias_init: Fill = None,
    **kwargs: Any,
) -> Any:
    blob_out = blob_out or model.net.NextName()
    kwargs |= {"weight_init": weight_init, "bias_init": bias_init, "no_bias": False}
    params = _weights(model, blob_out, [dim_out, dim_in], dim_out, kwargs)
    return model.net.FC([blob_in, *params], blob_out, **kwargs)


LAYERS["packed_fc"] = fc  # PackedFC was FC with its weights laid out for MKL


def _convolution(op_type: str, rank: int | None) -> Layer:
    def layer(
        model: ModelHelper,
        blob_in: Any,
        blob_out: Any,
        dim_in: int,
        dim_out: int,
        kernel: Any,
        weight_init: Fill = None,
        bias_init: Fill = None,
        group: int = 1,
        order: str = "NCHW",
        transform_inputs: Any = None,
        **kwargs: Any,
    ) -> Any:
        blob_out = blob_out or model.net.NextName()
        is_list = isinstance(kernel, list | tuple)
        sizes = list(kernel) if is_list else [kernel] * (rank or 1)
        if rank is None:
            kwargs["kernels"] = sizes
        else:
            kwargs |= (
                dict(zip(("kernel_h", "kernel_w"), sizes, strict=True))
                if is_list
                else {"kernel": kernel}
            )
        first, second = (dim_out, dim_in) if op_type == "Conv" else (dim_in, dim_out)
        shape = (
            [first, second // group, *sizes]
            if order == "NCHW"
            else [first, *sizes, second // group]
        )
        kwargs |= {"weight_init": weight_init, "bias_init": bias_init}
        inputs = [blob_in, *_weights(model, blob_out, shape, dim_out, kwargs)]
        if transform_inputs:
            transform_inputs(model, blob_out, inputs)
        uses_cudnn = bool(kwargs.get("use_cudnn"))
        if op_type == "Conv" and kwargs.get("engine") == ("" if uses_cudnn else "CUDNN"):
            raise ValueError(f"use_cudnn={uses_cudnn} contradicts engine={kwargs['engine']!r}")
        search = kwargs.pop("cudnn_exhaustive_search", False)
        if kwargs.get("use_cudnn"):
            kwargs["exhaustive_search"] = search
        add = getattr(model.net, op_type)
        return add(
            inputs, blob_out, order=order, group=group if group != 1 else None, **_engine(kwargs)
        )

    return layer


def _plain(op_type: str, has_engine: bool = False) -> Layer:
    def layer(model: ModelHelper, blob_in: Any, blob_out: Any = None, **kwargs: Any) -> Any:
        return getattr(model.net, op_type)(
            blob_in, blob_out, **(_engine(kwargs) if has_engine else kwargs)
        )

    return layer


LAYERS |= {
    "cond": control_ops.cond,
    "loop": control_ops.loop,
    "conv": _convolution("Conv", 2),
    "group_conv": _convolution("Conv", 2),
    "conv_nd": _convolution("Conv", None),
    "conv_transpose": _convolution("ConvTranspose", 2),
    "average_pool": _plain("AveragePool", True),
    "max_pool": _plain("MaxPool", True),
    "relu": _plain("Relu", True),
    "softmax": _plain("Softmax", True),
    "tanh": _plain("Tanh", True),
    "transpose": _plain("Transpose", True),
    "accuracy": _plain("Accuracy"),
    "arg_min": _plain("ArgMin"),
    "batch_mat_mul": _plain("BatchMatMul"),
    "mat_mul": _plain("MatMul"),
    "reduce_sum": _plain("ReduceSum"),
    "sparse_lengths_sum_4bit_rowwise_sparse": _plain("SparseLengthsSum4BitRowwiseSparse"),
    "sub": _plain("Sub"),
    "sum": _plain("Sum"),
}


@_layer
def group_conv_deprecated(
    model: ModelHelper,
    blob_in: Any,
    blob_out: Any,
    dim_in: int,
    dim_out: int,
    *args: Any,
    group: int = 1,
    order: str = "NCHW",
    **kwargs: Any,
) -> Any:
    """Convolve each group of channels with an operator and parameters of its own."""
    if dim_in % group or dim_out % group:
        raise ValueError(f"dim_in and dim_out must be multiples of group, which is {group}")
    names = [f"_{blob_out}_gconv_split_{index}" for index in range(group)]
    parts = core.output_to_list(model.net.Split(blob_in, names, order=order))
    sizes = dim_in // group, dim_out // group
    results = [
        LAYERS["conv"](
            model, part, blob_out + f"_gconv_{index}", *sizes, *args, order=order, **kwargs
        )
        for index, part in enumerate(parts)
    ]
    return concat(model, results, blob_out, order=order)


@_layer
def fused_8bit_rowwise_quantized_to_float(model: ModelHelper, blob_in: Any, blob_out: Any) -> Any:
    return model.net.Fused8BitRowwiseQuantizedToFloat(blob_in, blob_out)


@_layer
def max_pool_with_index(
    model: ModelHelper, blob_in: Any, blob_out: Any, order: str = "NCHW", **kwargs: Any
) -> Any:
    outputs = [blob_out, blob_out + "_index"]
    return model.net.MaxPoolWithIndex(blob_in, outputs, order=order, **kwargs)[0]


@_layer
def dropout(model: ModelHelper, blob_in: Any, blob_out: Any, **kwargs: Any) -> Any:
    if "is_test" not in kwargs:
        raise AssertionError("dropout needs the argument is_test")
    return model.net.Dropout(blob_in, [blob_out, "_" + blob_out + "_mask"], **_engine(kwargs))[0]


@_layer
def lrn(
    model: ModelHelper, blob_in: Any, blob_out: Any, use_cudnn: bool = False, **kwargs: Any
) -> Any:
    return model.net.LRN(blob_in, [blob_out, "_" + blob_out + "_scale"], **kwargs)[0]


@_layer
def concat(model: ModelHelper, blobs_in: Any, blob_out: Any, **kwargs: Any) -> Any:
    if "axis" in kwargs:
        kwargs.pop("order", None)
    return model.net.Concat(blobs_in, [blob_out, "_" + blob_out + "_concat_dims"], **kwargs)[0]


LAYERS["depth_concat"] = concat


@_layer
def prelu(
    model: ModelHelper,
    blob_in: Any,
    blob_out: Any,
    num_channels: int = 1,
    slope_init: Fill = None,
    order: str = "NCHW",
    **kwargs: Any,
) -> Any:
    slope = _param(model, blob_out + "_slope", [num_channels], None, slope_init or _constant(0.25))
    return model.net.PRelu([blob_in, slope], blob_out, order=None if order == "NCHW" else order)


def _scale_and_bias(
    model: ModelHelper,
    blob_out: Any,
    size: int | Sequence[int],
    kwargs: dict[str, Any],
    suffixes: Sequence[str] = ("_s", "_b"),
) -> list[core.BlobReference]:
    scale = _constant(kwargs.pop("init_scale", 1)), kwargs.pop("ScaleInitializer", None)
    bias = _constant(kwargs.pop("init_bias", 0)), kwargs.pop("BiasInitializer", None)
    shape = list(size) if isinstance(size, Sequence) else [size]
    return [
        _param(model, blob_out + suffixes[0], shape, _WEIGHT, *scale),
        _param(model, blob_out + suffixes[1], shape, _BIAS, *bias),
    ]


def _running_statistics(
    model: ModelHelper, blob_out: Any, dim_in: int, kwargs: dict[str, Any]
) -> list[core.BlobReference]:
    return [
        _param(
            model, blob_out + suffix, [dim_in], _COMPUTED, _constant(value), kwargs.pop(key, None)
        )
        for suffix, value, key in [
            ("_rm", 0, "RunningMeanInitializer"),
            ("_riv", 1, "RunningVarianceInitializer"),
        ]
    ]


@_layer
def moments_with_running_stats(
    model: ModelHelper, blob_in: Any, blob_out: Any, dim_in: int, order: str = "NCHW", **kwargs: Any
) -> Any:
    """Return each channel's mean and variance. The caller updates the running ones."""
    _running_statistics(model, blob_out, dim_in, kwargs)
    axes = [0, 2, 3] if order == "NCHW" else [0, 1, 2]
    outputs = [blob_out + "_sm", blob_out + "_sv"]
    return model.net.Moments(blob_in, outputs, axes=axes, keepdims=False, **kwargs)


@_layer
def spatial_bn(
    model: ModelHelper,
    blob_in: Any,
    blob_out: Any,
    dim_in: int,
    init_scale: float = 1.0,
    init_bias: float = 0.0,
    **kwargs: Any,
) -> Any:
    blob_out = blob_out or model.net.NextName()
    kwargs |= {"init_scale": init_scale, "init_bias": init_bias}
    params = _scale_and_bias(model, blob_out, dim_in, kwargs)
    running = _running_statistics(model, blob_out, dim_in, kwargs)
    inputs = [blob_in, *params, *running]
    if kwargs.get("is_test"):
        return model.net.SpatialBN(inputs, blob_out, **kwargs)
    outputs = [blob_out, *running, blob_out + "_sm", blob_out + "_siv"]
    return model.net.SpatialBN(inputs, outputs, **kwargs)[0]


@_layer
def instance_norm(
    model: ModelHelper, blob_in: Any, blob_out: Any, dim_in: int, **kwargs: Any
) -> Any:
    inputs = [blob_in, *_scale_and_bias(model, blob_out, dim_in, kwargs)]
    if kwargs.get("is_test"):
        return model.net.InstanceNorm(inputs, blob_out, **kwargs)
    return model.net.InstanceNorm(
        inputs, [blob_out, blob_out + "_sm", blob_out + "_siv"], **kwargs
    )[0]


@_layer
def spatial_gn(model: ModelHelper, blob_in: Any, blob_out: Any, dim_in: int, **kwargs: Any) -> Any:
    inputs = [blob_in, *_scale_and_bias(model, blob_out, dim_in, kwargs)]
    return model.net.GroupNorm(inputs, [blob_out, blob_out + "_mean", blob_out + "_std"], **kwargs)[
        0
    ]


@_layer
def layer_norm(
    model: ModelHelper,
    blob_in: Any,
    blob_out: Any,
    dim_in: int | Sequence[int],
    axis: int = 1,
    epsilon: float = 1e-4,
    initial_scale: float = 1.0,
    initial_bias: float = 0.0,
) -> Any:
    start = {"init_scale": initial_scale, "init_bias": initial_bias}
    params = _scale_and_bias(model, blob_out, dim_in, start, ("_scale", "_bias"))
    outputs = [blob_out, blob_out + "_mean", blob_out + "_std"]
    return model.net.LayerNorm(
        [blob_in, *params], outputs, axis=axis, epsilon=epsilon, elementwise_affine=True
    )


@_layer
def elementwise_linear(
    model: ModelHelper,
    blob_in: Any,
    blob_out: Any,
    dim: int,
    weight_init: Fill = None,
    bias_init: Fill = None,
    **kwargs: Any,
) -> Any:
    kwargs |= {"weight_init": weight_init or _constant(1), "bias_init": bias_init}
    params = _weights(model, blob_out, [dim], dim, kwargs)
    return model.net.ElementwiseLinear([blob_in, *params], blob_out, **kwargs)


@_layer
def db_input(model: ModelHelper, blobs_out: Any, batch_size: int, db: str, db_type: str) -> Any:
    return model.TensorProtosDBInput([], blobs_out, batch_size, db, db_type)


@_layer
def image_input(
    model: ModelHelper,
    blob_in: Any,
    blob_out: Sequence[Any],
    order: str = "NCHW",
    use_gpu_transform: bool = False,
    **kwargs: Any,
) -> Any:
    if "is_test" not in kwargs:
        raise AssertionError("image_input needs the argument is_test")
    if order != "NCHW":
        return model.net.ImageInput(blob_in, blob_out, **kwargs)
    if use_gpu_transform:  # the operator itself then gives NCHW
        return model.net.ImageInput(blob_in, blob_out, use_gpu_transform=1, **kwargs)
    data, *others = blob_out
    nhwc, *labels = model.net.ImageInput(blob_in, [data + "_nhwc", *others], **kwargs)
    return model.net.NHWC2NCHW(nhwc, data), *labels


@_layer
def iter_(model: ModelHelper, blob_out: Any, **kwargs: Any) -> Any:
    cpu = core.DeviceOption(caffe2_pb2.CPU)
    model.param_init_net.ConstantFill(
        [], blob_out, shape=[1], value=0, dtype=core.DataType.INT64, device_option=cpu
    )
    return model.net.Iter(blob_out, blob_out, device_option=cpu)


@_layer
def add_weight_decay(model: ModelHelper, weight_decay: float) -> None:
    """Add each weight, times `weight_decay`, to its gradient."""
    if weight_decay > 0:
        decay = model.param_init_net.ConstantFill([], "wd", shape=[1], value=float(weight_decay))
        one = model.param_init_net.ConstantFill([], "ONE", shape=[1], value=1.0)
        in_scope = set(model.GetParams())  # data_parallel_model calls this once for each device
        for weight in filter(in_scope.__contains__, model.weights):
            grad = model.param_to_grad[weight]
            model.net.WeightedSum([grad, one, weight, decay], grad)
