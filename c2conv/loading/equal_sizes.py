"""Find the sizes of a net's inputs that its operators force to be equal, or to be one number."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from contextlib import suppress
from dataclasses import replace

from c2conv.errors import InvalidError, UnsupportedError
from c2conv.netdef.dataflow import Graph, Namer
from c2conv.ops.core import dims
from c2conv.ops.core.dims import Dim
from c2conv.ops.core.inference import Folder, infer_op
from c2conv.ops.core.types import TensorType
from c2conv.runtime.executor import evaluate

_MAY_NOT_RUN = ("Do", "If", "ONNXWhile", "While")  # so their nested nets' checks prove nothing


def with_equal_sizes(
    graph: Graph, sources: Mapping[str, TensorType], declared: Collection[str]
) -> dict[str, TensorType]:
    """Give such sizes one name, or their number. The `declared` inputs stay as they are."""
    fed = {name: tensor for name, tensor in sources.items() if tensor.const is None}
    names = [size for tensor in fed.values() for size in tensor.shape if isinstance(size, str)]
    namer = Namer(names)
    probes = {
        name: replace(t, shape=tuple(namer.fresh("?") if s is None else s for s in t.shape))
        for name, t in fed.items()
    }
    free = [size for name in fed if name not in declared for size in probes[name].shape]
    if dims.is_static(free):
        return dict(sources)

    classes: dict[Dim, list[Dim]] = {s: [s] for tensor in probes.values() for s in tensor.shape}
    fixed: dict[Dim, int] = {}
    for a, b in _required_equalities(graph, {**sources, **probes}):
        if isinstance(a, int) or isinstance(b, int):
            name, number = (b, a) if isinstance(a, int) else (a, b)
            assert isinstance(number, int)
            fixed[name] = number
        elif a in classes and b in classes and classes[a] is not classes[b]:
            merged = classes[a] + classes[b]
            classes.update(dict.fromkeys(merged, merged))

    given = [size for name in fed if name in declared for size in fed[name].shape]
    renamer = Namer(size for size in given if isinstance(size, str))
    chosen: dict[Dim, Dim] = {}
    # The name N goes to the size that most inputs share.
    for members in sorted(classes.values(), key=len, reverse=True):
        if members[0] in chosen or isinstance(members[0], int):
            continue
        known = [fixed[s] for s in members if s in fixed] + [s for s in given if s in members]
        stems = [name.partition("_")[0] for name in names if name in members]
        size = known[0] if known else renamer.fresh(stems[0]) if stems else None
        chosen.update(dict.fromkeys(members, size))
    return dict(sources) | {
        name: replace(tensor, shape=tuple(chosen.get(size, size) for size in tensor.shape))
        for name, tensor in probes.items()
        if name not in declared
    }


def _required_equalities(graph: Graph, sources: dict[str, TensorType]) -> list[tuple[Dim, Dim]]:
    types, folder, pairs = dict(sources), Folder(evaluate, sources), []
    for node in graph.nodes:
        with suppress(InvalidError, UnsupportedError), dims.noting_equalities() as noted:
            results = infer_op(node.op, [types.get(name) for name in node.inputs], folder)
            types.update((name, t) for name, t in zip(node.outputs, results) if t is not None)
            if node.op.type not in _MAY_NOT_RUN:
                pairs += noted
    return pairs
