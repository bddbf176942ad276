"""Rewrites for a detector's regions of interest (RoIs)."""

from __future__ import annotations

from functools import partial

import numpy as np
import onnx_ir as ir

from c2conv.converters.to_onnx.rewriting import STANDARD_DOMAINS, Rewriter, Site
from c2conv.converters.to_onnx.targets.simplifying import fixed_array
from c2conv.converters.to_onnx.values import Value
from c2conv.errors import UnsupportedError
from c2conv.netdef.blobs import FLOAT32, INT64

ROWS_LIKE = "c2conv.rows_like"
"""In `meta`, marks a value that may have a spare row, and gives one with the true number."""

# The results of these may be empty. A Loop pools rotated RoIs, and a branch may hold the others.
_SELECTING = ("Compress", "If", "Loop", "MaxRoiPool", "NonMaxSuppression", "NonZero", "RoiAlign")
_WINDOWED = ("AveragePool", "Conv", "ConvTranspose", "MaxPool")
_ROI_INPUTS = {"RoiAlign": (1, 2), "MaxRoiPool": (1,)}
_UNARY = """BatchNormalization Cast Clip DequantizeLinear Elu GlobalAveragePool GlobalMaxPool
    InstanceNormalization LeakyRelu QuantizeLinear Relu Round Sigmoid Tanh""".split()  # noqa: SIM905
_BROADCASTING = ("Add", "Div", "Max", "Min", "Mul", "PRelu", "Sub", "Sum")


def _row_inputs(node: ir.Node) -> tuple[int, ...]:
    """Return the inputs that have a row for each of the output's, if the rows do not mix."""
    op_type, attributes = node.op_type, node.attributes
    if len(node.outputs) != 1 or node.domain not in STANDARD_DOMAINS:
        return ()
    if op_type in _BROADCASTING:
        arrays = [fixed_array(x) for x in node.inputs]
        if all(x is None or x.ndim < 3 or len(x) == 1 or x.shape[1:] == (1, 1) for x in arrays):
            return tuple(index for index, x in enumerate(arrays) if x is None)
    if op_type == "Concat" and attributes.get_int("axis", 0) > 0:
        return tuple(range(len(node.inputs)))
    keeps_rows = (
        op_type in (*_WINDOWED, *_UNARY)
        or (op_type == "Transpose" and attributes.get_ints("perm", [1])[0] == 0)
        or (op_type == "Gather" and attributes.get_int("axis", 0) in (1, -3))
    )
    return (0,) if keeps_rows else _ROI_INPUTS.get(op_type, ())


def _head_starts(graph: ir.Graph) -> set[ir.Node]:
    """Return the Convs and pools of selected rows, and the nodes that only prepare their input."""
    selected: set[ir.Value | None] = set()
    starts = set()
    for node in graph.all_nodes():
        if node.op_type in _SELECTING or not selected.isdisjoint(node.inputs):
            selected.update(node.outputs)
        x = next(iter(node.inputs), None)
        if node.op_type in _WINDOWED and x in selected and _row_inputs(node):
            assert x is not None
            if x.shape is not None and isinstance(x.shape[0], int) and x.shape[0]:
                continue
            starts.add(node)
            # RoIs are cheaper to copy than their features, and int8 nodes must stay adjacent.
            while x and (source := x.producer()) and source.graph is node.graph:
                if source.op_type not in ("DequantizeLinear", "Transpose", *_ROI_INPUTS):
                    break
                if not _row_inputs(source):
                    break
                starts.add(source)
                x = None if source.op_type in _ROI_INPUTS else source.inputs[0]
    return starts


def _with_a_row(index: int, site: Site) -> Value:
    x = site.input(index)
    sizes = x.apply("Shape")
    spare = site.g.full([sizes[:1].equals(0).cast(INT64), sizes[1:]], 0, x.dtype)
    return x.join(spare, axis=0)


def _cut(padded: ir.Value, like: ir.Value, site: Site) -> Value:
    return site.value(padded).apply("Slice", [0], site.value(like).axis_size(0), [0])


def keep_heads_from_no_regions(model: ir.Model) -> None:
    """Give a detector's head one spare row where it has no regions, and cut that off after it.

    OpenVINO fails at a Conv or a pool of no rows. On one thread it hides that error, and leaves
    the outputs unwritten.
    """
    if not (starts := _head_starts(model.graph)):
        return
    rewriter = Rewriter(model)
    likes: dict[ir.Value | None, ir.Value] = {}  # for each padded value, one with the true rows
    padded: dict[tuple[ir.Value, ir.Graph | None], ir.Value] = {}
    readers: set[tuple[ir.Node, int]] = set()
    for node in list(model.graph.all_nodes()):
        indices = _row_inputs(node)
        found = {likes.get(node.inputs[index]) for index in indices}
        if len(found) != 1 or None in found:
            if node not in starts:
                continue
            for index in indices:
                x = node.inputs[index]
                assert x is not None
                if (x, node.graph) not in padded:
                    padded[x, node.graph] = rewriter.emit_before(node, partial(_with_a_row, index))
                    likes[padded[x, node.graph]] = x
                node.replace_input_with(index, padded[x, node.graph])
        likes[node.outputs[0]] = likes[node.inputs[indices[0]]]
        readers.update((node, index) for index in indices)

    for value, like in likes.items():
        if value is None or value in padded.values():
            continue
        others = [use for use in value.uses() if use not in readers]
        if others or value.is_graph_output():
            cut = rewriter.emit_after(value, partial(_cut, value, like))
            cut.shape = value.shape
            for node, index in others:
                node.replace_input_with(index, cut)
            if (graph := value.graph) is not None and value.is_graph_output():
                cut.name, value.name = value.name, cut.name
                for index in [i for i, x in enumerate(graph.outputs) if x is value]:
                    graph.outputs[index] = cut
        value.meta[ROWS_LIKE] = like
        if value.shape is not None:
            value.shape = ir.Shape([None, *value.shape[1:]])


def _running_maxima(x: Value, axis: int, size: int) -> Value:
    """Join the maxima of 1, 2, 4... elements from each position along an axis."""
    tables = [x]
    for level in range(size.bit_length() - 1):
        later = np.minimum(np.arange(size) + (1 << level), size - 1)
        tables.append(tables[-1].maximum(tables[-1].take(later, axis)))
    return x.join(*tables[1:], axis=axis)


def _covers(first: Value, last: Value, bins: int, size: int) -> tuple[list[Value], Value]:
    """Return the two places in `_running_maxima` that cover each bin, and which bins are used."""
    extent = (last - first + 1).maximum(1)
    step = extent / (extent * 0 + bins)  # a constant divisor may turn into an inexact factor
    edges = step * np.arange(bins + 1, dtype=FLOAT32)[None]
    start = (edges[:, :-1].apply("Floor") + first).clamp(0, size).cast(INT64)
    stop = (edges[:, 1:].apply("Ceil") + first).clamp(0, size).cast(INT64)
    length, start = stop - start, start.minimum(size - 1)
    levels = np.array([max(n, 1).bit_length() - 1 for n in range(size + 1)], INT64)
    offsets = levels * size, levels * size + np.maximum(np.arange(size + 1) - (1 << levels), 0)
    return [start + first.g.constant(each).take(length) for each in offsets], length > 0


def roi_pool_by_lookup(site: Site) -> Value:
    """Rewrite MaxRoiPool. Four windows with sides of a power of two cover any bin."""
    x, rois, shape = site.input(0), site.input(1), site.input(0).onnx.shape
    height, width = (None, None) if shape is None else shape[2:]
    if not (isinstance(height, int) and isinstance(width, int)):
        raise UnsupportedError("declare the height and width of the input, which a rewrite needs")
    down, across = site.node.attributes.get_ints("pooled_shape", ())
    scaled = rois[:, 1:] * site.node.attributes.get_float("spatial_scale", 1.0)
    whole = abs(scaled).apply("Floor")  # halves round away from 0
    corners = (whole + (abs(scaled) - whole >= 0.5).cast(FLOAT32)) * scaled.apply("Sign")
    rows, has_rows = _covers(corners[:, 1:2], corners[:, 3:], down, height)
    columns, has_columns = _covers(corners[:, :1], corners[:, 2:3], across, width)

    pixels = x.apply("Transpose", perm=[0, 2, 3, 1])
    table = _running_maxima(_running_maxima(pixels, 1, height), 2, width).apply("Flatten", axis=3)
    tall, wide = height * height.bit_length(), width * width.bit_length()
    top = rois[:, :1].cast(INT64) * tall
    first, *others = (
        table.take(((top + row) * wide).unsqueeze(2) + column.unsqueeze(1))
        for row in rows
        for column in columns
    )
    has_pixels = has_rows.unsqueeze(2, 3) & has_columns.unsqueeze(1, 3)
    return has_pixels.where(first.apply("Max", *others), 0.0).apply("Transpose", perm=[0, 3, 1, 2])
