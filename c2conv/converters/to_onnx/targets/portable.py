"""Rows and rewrites that several runtimes need. The default export gets those in FAULTS."""

from __future__ import annotations

import math
from dataclasses import replace
from functools import partial

import numpy as np
import onnx_ir as ir

from c2conv.converters.to_onnx.rewriting import STANDARD_DOMAINS, Rewriter, Site, names_in
from c2conv.converters.to_onnx.targets.checks import is_checked, is_input_check, made_by
from c2conv.converters.to_onnx.targets.integers import sum_by_thirds
from c2conv.converters.to_onnx.targets.onnxruntime import CPU_FAULTS
from c2conv.converters.to_onnx.targets.simplifying import fixed_array, static_shape
from c2conv.converters.to_onnx.targets.workarounds import Analysis, Fault
from c2conv.converters.to_onnx.values import Value
from c2conv.netdef.blobs import INT64
from c2conv.netdef.dataflow import Namer

# These move or negate the elements of their first input, and take indices or sizes as the next one.
MOVING = frozenset(
    """Compress Expand Flatten Gather GatherElements GatherND Identity Neg Reshape ReverseSequence
    Slice Split Squeeze Tile Transpose Unsqueeze""".split()  # noqa: SIM905
)
COMPUTING = tuple(
    """Abs Add ArgMax ArgMin Cast Clip CumSum Div Equal Greater GreaterOrEqual Less LessOrEqual Max
    MatMul Min Mod Mul NonZero Pad Pow ReduceL1 ReduceMax ReduceMean ReduceMin ReduceProd ReduceSum
    ReduceSumSquare Relu ScatterElements ScatterND Sign Sub Sum TopK Unique Where""".split()  # noqa: SIM905
)
_SATURATING = 1e4  # its sigmoid is exactly 1, and it fits in float16
# What keeps a state as it is. An LSTM's gates are input, output, forget and new, and a GRU's
# update, reset and new.
_HOLDING_GATES = {"LSTM": (-_SATURATING, 0, _SATURATING, 0), "GRU": (_SATURATING, 0, 0)}


def _has_lengths(node: ir.Node, analysis: Analysis) -> bool:
    is_forward = node.attributes.get_string("direction", "forward") == "forward"
    is_usual = is_forward and not node.attributes.get_int("layout") and analysis.opset >= 13
    return is_usual and len(node.inputs) > 4 and node.inputs[4] is not None


def _holding_ended_states(site: Site, keeps_lengths: bool = True) -> list[Value]:
    """Give the input one more feature, which is 1 past a sequence's end and shuts the gates."""
    g, x, weights = site.g, site.input(0), site.input(1)
    times = x.axis_size(0).count_up().unsqueeze(1, 2)
    lengths = site.input(4).cast(INT64).unsqueeze(0, 2)
    is_running = times < lengths
    marked = is_running.where(x, 0.0).join((~is_running).cast(x.dtype), axis=2)
    size = site.node.attributes.get_int("hidden_size", 0)
    column = np.repeat(np.array(_HOLDING_GATES[site.op_type], x.dtype), size)[None, :, None]
    if (stored := fixed_array(weights.onnx)) is None:
        weights = weights.join(column, axis=2)
    else:
        weights = g.constant(np.concatenate([stored, column], 2))
    if not keeps_lengths:
        site.node.replace_input_with(4, None)
    history, *lasts = site.again({0: marked, 1: weights})
    if lasts and site.op_type == "LSTM":  # shut gates hold the cell, but not the hidden state
        lasts[0] = times.equals(lengths - 1).where(history.squeeze(1), 0.0).sum(0, keepdims=True)
    return [is_running.unsqueeze(1).where(history, 0.0), *lasts]


def _has_trailing_slopes(node: ir.Node, analysis: Analysis) -> bool:
    x, slope = node.inputs
    if slope is None or slope.shape is None or x is None:
        return False
    return any(size != 1 for size in slope.shape[-1:]) and (x.shape is None or len(x.shape) > 2)


def prelu_by_parts(site: Site) -> Value:
    x = site.input(0)
    return (x < 0).where(x * site.input(1), x)


def _picks_channels(node: ir.Node, analysis: Analysis) -> bool:
    """Whether it permutes the channels of an image, as a channel shuffle does."""
    x, indices = node.inputs[0], fixed_array(node.inputs[1])
    is_image = x is not None and x.shape is not None and len(x.shape) > 2
    is_list = indices is not None and indices.ndim == 1 and indices.size > 1
    return is_image and is_list and node.attributes.get_int("axis") == 1


def _with_axis_from_the_end(site: Site) -> list[Value]:
    return site.again({}, axis=1 - len(site.input(0).onnx.shape or ()))


def _is_pointwise_in_3d(node: ir.Node, analysis: Analysis) -> bool:
    is_dense = max(node.attributes.get_ints("strides", [1])) == 1
    is_unpadded = not any(node.attributes.get_ints("pads", ()))
    weights = fixed_array(node.inputs[1])
    return is_dense and is_unpadded and weights is not None and weights.shape[2:] == (1, 1, 1)


def _convolved_in_2d(site: Site) -> Value:
    """Take the depth and the height as one axis."""
    x, weights = site.input(0), np.asarray(fixed_array(site.node.inputs[1]))
    sizes, kept = x.apply("Shape"), site.g.constant([0, 0], INT64)
    images = x.apply("Reshape", kept.join(sizes[2:3] * sizes[3:4], sizes[4:]))
    bias = site.input(2) if site.has_input(2) else None
    group = site.node.attributes.get_int("group", 1)
    y = images.apply("Conv", weights[..., 0], bias, group=group, kernel_shape=[1, 1])
    return y.apply("Reshape", kept.join(sizes[2:]))


def _known_columns(node: ir.Node) -> int | None:
    """Return the width of a Flatten's result, which the weights of a Gemm after it may tell."""
    result = node.outputs[0]
    if result.shape is not None and isinstance(result.shape[1], int):
        return result.shape[1]
    for reader, index in result.uses():
        if reader.op_type == "Gemm" and index == 0 and reader.graph is node.graph:
            shape = static_shape(reader.inputs[1])
            if shape and not reader.attributes.get_int("transA"):
                return shape[reader.attributes.get_int("transB", 0)]
    x, axis = node.inputs[0], node.attributes.get_int("axis", 1)
    sizes = [None] if x is None or x.shape is None else x.shape[axis:]
    known = [size for size in sizes if isinstance(size, int)]
    return math.prod(known) if len(known) == len(sizes) else None


def _as_a_reshape(site: Site) -> Value:
    rows = 0 if site.node.attributes.get_int("axis", 1) == 1 else -1
    return site.input(0).apply("Reshape", [rows, _known_columns(site.node) or -1])


def _with_two_open_sizes(site: Site) -> list[Value]:
    size = site.input(1)
    site.node.outputs[0].shape = None
    return site.again({1: size.join(size)})


HIDDEN_SIZES = Fault(
    "hidden_sizes",
    "runtimes lose the known width of a Flatten of open sizes",
    ("Flatten",),
    lambda node, analysis: static_shape(node.inputs[0]) is None and bool(_known_columns(node)),
    _as_a_reshape,
)
SKIPPED_CHECK = Fault(
    "skipped_check",
    "OpenVINO ignores the one open size of a Reshape, with which an export checks its inputs",
    ("Reshape",),
    lambda node, analysis: is_input_check(node),
    _with_two_open_sizes,
)
CHANNEL_GATHER = Fault(
    "channel_gather",
    "OpenVINO can misorder the channels that a Gather hands to a Conv, unless its axis is negative",
    ("Gather",),
    _picks_channels,
    _with_axis_from_the_end,
)
IGNORED_LENGTHS = Fault(
    "ignored_lengths",
    "LSTM and GRU ignore the sequences' lengths on OpenCV, and can on OpenVINO if sizes are open",
    ("LSTM", "GRU"),
    _has_lengths,
    _holding_ended_states,
)
TRAILING_SLOPES = Fault(
    "trailing_slopes",
    "OpenCV's PRelu applies its slopes along axis 1, whatever their shape",
    ("PRelu",),
    _has_trailing_slopes,
    prelu_by_parts,
)
POINTWISE_3D = Fault(
    "pointwise_3d",
    "OpenCV gets some large 1x1x1 convolutions wrong",
    ("Conv",),
    _is_pointwise_in_3d,
    _convolved_in_2d,
)
FAULTS = (
    CHANNEL_GATHER,
    POINTWISE_3D,
    IGNORED_LENGTHS,
    TRAILING_SLOPES,
    HIDDEN_SIZES,
    SKIPPED_CHECK,
)

WITHOUT_LENGTHS = replace(IGNORED_LENGTHS, rewrite=lambda site: _holding_ended_states(site, False))
WIDE_SUM = Fault(
    "wide_sum",
    "the runtime adds int64 values as floats",
    ("ReduceSum",),
    lambda node, analysis: may_be_wide(node.inputs[0], set()),
    sum_by_thirds,
)
SIGMOID_TAIL = replace(
    next(fault for fault in CPU_FAULTS if fault.name == "sigmoid_tail"),
    what="the runtime's Sigmoid is inexact near 0 and 1",
)


def may_be_wide(value: ir.Value | None, seen: set[ir.Value]) -> bool:
    """Whether the value holds fed or stored integers that may need more than 32 bits."""
    if value is None or value.dtype != ir.DataType.INT64 or value in seen or is_checked(value):
        return False
    seen.add(value)
    if (array := fixed_array(value)) is not None:
        return bool((array != array.astype("i4")).any())
    if (node := value.producer()) is None:
        is_fed = value.graph is not None and bool(value.graph.opset_imports)  # not a body's input
        ends_a_loop = any(n.op_type == "Less" and n.graph != value.graph for n in value.consumers())
        return is_fed and not (ends_a_loop and static_shape(value) == ())
    sources = node.inputs if node.op_type == "Concat" else node.inputs[:1]
    return node.op_type in (*MOVING, "Concat") and any(may_be_wide(x, seen) for x in sources)


def may_have_no_rows(node: ir.Node, analysis: Analysis) -> bool:
    """Whether the data decides the size of the first axis, as it does for a detector's regions."""
    x, graph = node.inputs[0], node.graph
    if x is None or x.shape is None or len(x.shape) < 2 or graph is None:
        return False
    batches = {str(value.shape[0]) for value in graph.inputs if value.shape} - {"None"}
    return not isinstance(x.shape[0], int) and str(x.shape[0]) not in batches


def with_a_spare_row(site: Site) -> Value:
    x = site.input(0)
    spare = site.g.full([1, x.apply("Shape")[1:]], 0, x.dtype)
    return site.again({0: x.join(spare, axis=0)})[0][:-1]


def name_every_output(model: ir.Model) -> None:
    """OpenCV and tract miscount a recurrent layer's outputs if one is left out."""
    namer = Namer(["", *names_in(model.graph)])
    for node in model.graph.all_nodes():
        if node.op_type in _HOLDING_GATES:
            for value in node.outputs:
                value.name = value.name or namer.fresh(f"{node.name}/unused")


def _rank_of_result(value: ir.Value) -> int | None:
    node = value.producer()
    source = (
        node.inputs[0] if value.shape is None and node and node.op_type == "Identity" else value
    )
    return None if source is None or source.shape is None else len(source.shape)


def _with_trailing_axes(axes: range, site: Site) -> Value:
    return site.again({})[0].unsqueeze(*axes)


def give_branches_one_rank(model: ir.Model, only_placeholders: bool = False) -> None:
    """Give an If's result of lower rank further axes of size 1, since OpenVINO needs one rank.

    A placeholder is a constant of one element, which a detector leaves where it finds nothing.
    """
    rewriter = Rewriter(model)
    for node in list(model.graph.all_nodes()):
        if node.op_type != "If" or node.domain not in STANDARD_DOMAINS:
            continue
        branches = [list(branch.as_graph().outputs) for branch in node.attributes.values()]
        for results in zip(*branches):
            ranks = [rank for rank in map(_rank_of_result, results) if rank is not None]
            if len(set(ranks)) < 2:
                continue
            lower = results[ranks.index(min(ranks))]
            copy = made_by(lower, "Identity")
            constant = fixed_array(copy.inputs[0]) if copy else None
            if only_placeholders and (constant is None or constant.size != 1):
                continue
            if (source := lower.producer()) and len(source.outputs) == 1:
                lower.shape = None
                rewriter.replace(source, partial(_with_trailing_axes, range(*sorted(ranks))))


def always_goes_on(loop: ir.Node) -> bool:
    """Whether only its count of steps ends a Loop."""
    body = loop.attributes["body"].as_graph()
    condition: ir.Value | None = body.outputs[0]
    while condition and (node := condition.producer()) and node.op_type == "Identity":
        condition = node.inputs[0]
    first = True if loop.inputs[1] is None else fixed_array(loop.inputs[1])
    return bool(first) and (condition is body.inputs[1] or bool(fixed_array(condition)))


def reversed_by_gather(site: Site) -> Value:
    """Rewrite ReverseSequence as a lookup in the input's first two axes, taken as one."""
    x, lengths = site.input(0), site.input(1)
    time_axis = site.node.attributes.get_int("time_axis", 0)
    times = x.axis_size(time_axis).count_up().unsqueeze(1 - time_axis)
    batch = x.axis_size(1 - time_axis).count_up().unsqueeze(time_axis)
    lengths = lengths.unsqueeze(time_axis)
    sources = (times < lengths).where(lengths - 1 - times, times)
    row, column = (batch, sources) if time_axis else (sources, batch)
    taken = x.apply("Flatten", axis=2).take(row * x.axis_size(1) + column)
    return taken.apply("Reshape", x.apply("Shape"))
