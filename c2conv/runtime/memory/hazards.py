"""Facts about real Caffe2 that limit which blobs may be renamed, shared or overwritten."""

from __future__ import annotations

import re
from collections.abc import Hashable, Iterable, Iterator
from contextlib import suppress

from google.protobuf import text_format

from c2conv.netdef.build import make_argument
from c2conv.netdef.net import Net, Op
from c2conv.netdef.schema import Argument, NetDef, OperatorDef
from c2conv.netdef.text import parse_text
from c2conv.ops.core.registry import SHAPE_RULES
from c2conv.runtime.registry import KERNELS

# These share or swap storage between blobs, read what an output held before, cross devices, or
# store blobs under their names.
_DEPEND_ON_STORAGE = re.compile(
    r"Alias.*|UnsafeCoalesce|Accumulate|Free|Iter|Load|Save|Checkpoint|Print|Python.*|ATen"
    r"|.*(En|De)queue.*|Copy.*(CPU|GPU|IDEEP).*|EnsureCPUOutput|RecurrentNetwork.*|rnn_internal_.*"
)
# Caffe2 rejects these unless their first output is their first input.
_ONLY_IN_PLACE = re.compile(
    r"Append|CopyRowsToTensor|Index(Freeze|Load)|Scatter(Assign|WeightedSum)|TrimDataset"
    r"|RowWiseCounter|.*Sparse(Ada.*|Ftrl|LpRegularizer|Normalize|Storm|Wngrad)"
)
_TEXT_NET = re.compile(rb"\bop\s*:?\s*[{<]")
_SEQUENTIAL_NETS = ("", "simple", "simple_refcount")

_ELEMENTWISE = frozenset({"Clip", "LeakyRelu", "Relu", "Sigmoid", "Sum", "Tanh"})
_PLAIN_ENGINES = ("", "CUDNN")
_KEEP_THEIR_DTYPE = _ELEMENTWISE | frozenset(
    """Add AveragePool AveragedLoss BatchMatMul ChannelShuffle Concat Conv ConvTranspose
    Copy Div Dropout Elu FC Flatten InstanceNorm LayerNorm LRN MatMul MaxPool Mul NCHW2NHWC
    NHWC2NCHW PRelu PadImage RecurrentNetwork Reshape ResizeLike ResizeNearest Scale Softmax
    SoftmaxWithLoss SpatialBN Sub Transpose AffineChannel CopyCPUToGPU CopyGPUToCPU Gather
    GroupNorm LabelCrossEntropy SquaredL2Distance StopGradient """.split()  # noqa: SIM905
)


def pinned_blobs(net: Net) -> set[str]:
    """Find the blobs that must not be renamed or shared.

    They are the net's inputs and outputs, the blobs that an argument or a nested net names, and
    those of operators that depend on a blob's storage and not only on its value.
    """
    names = {*net.external_inputs, *net.external_outputs, *_names_in_arguments(net.header.arg)}
    for op in net.ops:
        names.update(op.proto.control_input, _names_in_arguments(op.proto.arg))
        if op.type == "RecurrentNetworkGradient":
            # It finds its incoming gradients by position, and `renaming` names its first result.
            names.update(op.inputs[len(op.get_ints("outputs_with_grads")) :], op.outputs[1:])
        elif _depends_on_storage(op):
            names.update(op.inputs, op.outputs)
    return names


def renaming(op: Op, renamed: OperatorDef) -> list[Argument]:
    """Return the arguments that Caffe2 needs on an operator whose blobs have been renamed."""
    if op.type != "RecurrentNetworkGradient" or op.outputs[:1] == tuple(renamed.output[:1]):
        return []
    return [make_argument(f"{op.outputs[0]}.rename", renamed.output[0])]


def _depends_on_storage(op: Op) -> bool:
    kernel, rule = KERNELS.get(op), SHAPE_RULES.get(op)
    if _DEPEND_ON_STORAGE.fullmatch(op.type) or any(map(_nested_nets, op.proto.arg)):
        return True
    if kernel is None and rule is None:  # an unknown operator may do anything
        return op.type.removesuffix("Gradient") not in _KEEP_THEIR_DTYPE
    return bool(kernel and kernel.stateful)


def _nested_nets(argument: Argument) -> list[NetDef]:
    nets = [*argument.nets, argument.n] if argument.HasField("n") else [*argument.nets]
    if argument.name.endswith("net") and _TEXT_NET.search(argument.s):
        with suppress(text_format.ParseError, UnicodeDecodeError):
            nets.append(parse_text(argument.s.decode()))
    return nets


def _names_in_arguments(arguments: Iterable[Argument]) -> Iterator[str]:
    """Yield every string that may be a blob's name. A string that is none does no harm."""
    for argument in arguments:
        if argument.name in ("values", "onnx_model", "backward_link_external"):
            continue
        for text in (argument.s, *argument.strings):
            yield text.decode(errors="backslashreplace")
        for proto in _nested_nets(argument):
            nested = Net.from_proto(proto)
            yield from pinned_blobs(nested)
            yield from (name for op in nested.ops for name in op.inputs + op.outputs)


def may_overwrite(op: Op) -> bool:
    """Whether Caffe2 lets the first output replace the first input, whatever the shapes."""
    if op.engine not in _PLAIN_ENGINES or not op.inputs or len(op.outputs) != 1:
        return False
    if op.type in ("Add", "Mul"):
        return op.get_bool("broadcast")  # otherwise the output may be larger than the input
    return op.type in _ELEMENTWISE or (op.type == "SpatialBN" and op.get_bool("is_test"))


def must_overwrite(op: Op) -> bool:
    return bool(_ONLY_IN_PLACE.fullmatch(op.type))


def keeps_dtype(op: Op, output: int) -> bool:
    """Whether an output has the first input's dtype. This is used where inference fails."""
    if not op.inputs or op.engine.startswith("DNNLOWP"):
        return False
    if op.type.endswith("Gradient"):
        return op.type.removesuffix("Gradient") in _KEEP_THEIR_DTYPE
    return (output == 0 or op.type == "RecurrentNetwork") and op.type in _KEEP_THEIR_DTYPE


def device_of(op: Op, net: Net) -> tuple[Hashable, ...]:
    """Return a key for the operator's device. Its first item is the type, which is 0 for a CPU."""
    device = (op.proto if op.proto.HasField("device_option") else net.header).device_option
    return device.device_type, device.device_id, device.node_name, device.numa_node_id


def runs_in_parallel(net: Net) -> bool:
    return net.header.type not in _SEQUENTIAL_NETS
