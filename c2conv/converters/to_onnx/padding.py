"""Give a detector's outputs a fixed number of rows, and return the true number beside them."""

from __future__ import annotations

import json
from functools import partial

import numpy as np
import onnx_ir as ir

from c2conv.converters.to_onnx.rewriting import Rewriter, Site, names_in
from c2conv.converters.to_onnx.rules.core.ragged import guarded
from c2conv.converters.to_onnx.values import Value
from c2conv.errors import ModelError
from c2conv.netdef.blobs import INT32, INT64
from c2conv.netdef.dataflow import Namer

PADDING_KEY = "c2conv.padding"
"""In an export's metadata: the `rows`, and under `counts` the count of each padded output."""

_MOST_ROWS = 1 << 20


def pad_detections(model: ir.Model, rows: int) -> None:
    """Pad the outputs that have a row for each detection or proposal, in place."""
    if not (isinstance(rows, int) and 0 < rows <= _MOST_ROWS):
        raise ModelError(f"detections can be padded to 1 to {_MOST_ROWS} rows, not {rows!r}")
    graph, groups = model.graph, _by_selection(model.graph)
    if not groups:
        raise ModelError("no output has a row for each detection, so there is nothing to pad")
    rewriter, namer, counts = Rewriter(model), Namer(names_in(graph)), {}
    for outputs in groups:
        first = next((value for value in outputs if not _is_from_a_branch(value)), None)
        if first is None:
            raise ModelError(
                f"{outputs[0].name!r} comes from an If, which does not tell the number of "
                "detections. Add the boxes or the scores to the outputs (--outputs)"
            )
        count = rewriter.emit_at_end(first, partial(_count, outputs, first, rows))
        count.name = namer.fresh("count" if len(groups) == 1 else f"{first.name}_count")
        count.shape = ir.Shape([1])
        for value in outputs:
            padded = rewriter.emit_at_end(value, partial(_padded, value, count, rows))
            padded.shape = ir.Shape([rows, *_row_shape(value)])
            padded.name, value.name = value.name, padded.name
            for index in [i for i, output in enumerate(graph.outputs) if output is value]:
                graph.outputs[index] = padded
            counts[padded.name] = count.name
        graph.outputs.append(count)
    model.metadata_props[PADDING_KEY] = json.dumps({"rows": rows, "counts": counts})


def _by_selection(graph: ir.Graph) -> list[list[ir.Value]]:
    """Group the outputs of unknown length by the last NMS that they come from."""
    last: dict[ir.Value | None, int] = {}
    for index, node in enumerate(graph):
        bodies = [
            a.as_graph() for a in node.attributes.values() if a.type == ir.AttributeType.GRAPH
        ]
        nodes = [node, *(inner for body in bodies for inner in body.all_nodes())]
        found = [last[x] for each in nodes for x in each.inputs if x in last]
        # Soft NMS and that of rotated boxes are a Loop around an ArgMax.
        is_loop = node.op_type == "Loop" and any(each.op_type == "ArgMax" for each in nodes)
        if is_loop or any(each.op_type == "NonMaxSuppression" for each in nodes):
            found.append(index)
        if found:
            last.update(dict.fromkeys(node.outputs, max(found)))
    groups: dict[int, list[ir.Value]] = {}
    for value in dict.fromkeys(graph.outputs):
        if value in last and value.shape and _is_unnamed(value.shape[0]):
            groups.setdefault(last[value], []).append(value)
    return list(groups.values())


def _is_unnamed(size: int | ir.SymbolicDim) -> bool:
    return not isinstance(size, int) and size.value is None


def _is_from_a_branch(value: ir.Value) -> bool:
    node = value.producer()
    return node is not None and node.op_type == "If" and not node.domain


def _row_shape(value: ir.Value) -> list[int | ir.SymbolicDim]:
    """Return the shape of a row. A branch that leaves only a placeholder has no say in it."""
    shape, node = list(value.shape or ()), value.producer()
    if node is not None and _is_from_a_branch(value):
        index = node.outputs.index(value)
        shapes = [branch.as_graph().outputs[index].shape for branch in node.attributes.values()]
        full = [each for each in shapes if each is not None and len(each) == len(shape)]
        if len(full) == 1:
            shape = list(full[0])
    return shape[1:]


def _count(outputs: list[ir.Value], first: ir.Value, rows: int, site: Site) -> Value:
    count = site.value(first).axis_size(0)
    others = [site.value(value).axis_size(0) for value in outputs if value is not first]
    unlike = [~other.equals(count) & (count > 0) for other in others]
    if unlike:
        count = guarded(site.g, count, "padded_outputs_must_have_one_length", *unlike)
    return guarded(site.g, count, "detections_must_fit_the_padding", count > rows).cast(INT32)


def _padded(value: ir.Value, count: ir.Value, rows: int, site: Site) -> Value:
    """A lookup with a fixed number of indices lets any runtime infer the first size."""
    g, x, number = site.g, site.value(value), site.value(count).cast(INT64)
    sizes = [size for size in _row_shape(value) if isinstance(size, int)]
    if len(sizes) == len(_row_shape(value)):
        if _is_from_a_branch(value):  # a placeholder has no rows
            length = number * int(np.prod(sizes))
            x = x.apply("Reshape", [-1]).apply("Slice", [0], length).apply("Reshape", [-1, *sizes])
        zeros = g.full([1, *sizes], 0, x.dtype)
    else:
        zeros = g.full([1, x.apply("Shape")[1:]], 0, x.dtype)
    indices = g.constant(np.arange(1, rows + 1, dtype=INT64))
    return zeros.join(x, axis=0).take((indices <= number).where(indices, 0))
