"""Rewrite nets so that blobs share memory. Each result is verified to be the same graph."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from enum import Enum
from typing import Any, NamedTuple

from c2conv.compat import missing_from
from c2conv.compat.building.rewriting import rename_blobs
from c2conv.compat.execution.shapes import infer_values
from c2conv.compat.execution.state import as_runtime_errors
from c2conv.compat.execution.workspaces import Workspace, net_of
from c2conv.compat.python import workspace
from c2conv.errors import InvalidError
from c2conv.netdef.build import make_op
from c2conv.netdef.dataflow import free_blobs, unread_outputs
from c2conv.netdef.net import Net
from c2conv.netdef.schema import NetDef
from c2conv.ops.core.inference import graph_of
from c2conv.ops.core.types import TensorType
from c2conv.runtime.memory import hazards
from c2conv.runtime.memory.sharing import plan_sharing

__getattr__ = missing_from(__name__)


class AssignmentAlgorithm(Enum):
    """Caffe2's choice of algorithm. Both values give the same result here."""

    GREEDY = 0
    DYNAMIC_PROGRAMMING = 1


class Optimization(NamedTuple):
    net: NetDef
    assignments: list[list[str]]
    """The blobs that share, in groups."""
    blob_assignments: dict[str, str]


class Statistics(NamedTuple):
    baseline_nbytes: int
    optimized_nbytes: int


@as_runtime_errors()
def _shared(
    net: Net, movable: Collection[str], shapes: Mapping[Any, Sequence[int]] | None, as_dag: bool
) -> NetDef:
    """Share the blobs in `movable`. Sizes, from `shapes` or the workspace, only guide that."""
    for op in filter(hazards.must_overwrite, net.ops):
        if op.inputs[:1] != op.outputs[:1]:
            raise InvalidError("it works in place, so its first output must be its input", op.place)
    stated_type = net.header.type if net.header.HasField("type") else None
    if as_dag:  # scripts choose the type after they have optimized
        net.header.type = "dag"
    graph = graph_of(net, (), net.external_outputs)
    given = {str(name): shape for name, shape in (shapes or {}).items()}
    found = {
        n: TensorType.of(Workspace.current.store.blobs.get(n))
        for n in graph.sources
        if n not in given
    }
    types = infer_values(graph, {name: tensor for name, tensor in found.items() if tensor}, given)
    keep = _written(net).difference(movable)
    shared = plan_sharing(net, graph, types, keep, in_place=False).rewrite()
    shared.ClearField("type")
    shared.MergeFrom(NetDef(type=stated_type))
    return shared


def _written(net: Net, namescope: str = "") -> set[str]:
    """Find the blobs written in a name scope. Partial gradients have a leading underscore."""
    scopes = namescope, f"_{namescope}"
    return {name for op in net.ops for name in op.outputs if name.startswith(scopes)}


def _names(blobs: Iterable[Any] | None) -> set[str]:
    return {str(n) for blob in blobs or () for n in (blob if isinstance(blob, tuple) else [blob])}


def share_grad_blobs(
    net: Any,
    losses: Iterable[Any],
    param_grads: Iterable[Any],
    namescope: str,
    dont_share_blobs: Iterable[Any] | None = None,
    share_activations: bool = False,
    blob_shapes: Mapping[Any, Sequence[int]] | None = None,
) -> NetDef:
    """Share the gradients of activations. With `share_activations`, also the outputs of all layers
    with weights but the last two."""
    view = net_of(net)
    scoped = _written(view, namescope and namescope.removesuffix("/") + "/")
    movable = {name for name in scoped if "_grad" in name}
    if share_activations:
        layers = [name for op in view.ops for name in op.outputs if f"{name}_w" in op.inputs]
        movable |= scoped.intersection(layers[:-2])
    movable -= _names(losses) | _names(param_grads) | _names(dont_share_blobs)
    return _shared(view, movable, blob_shapes, as_dag=True)


def optimize_inference_for_dag(net: Any, input_blobs: Iterable[Any], namescope: str = "") -> NetDef:
    view = net_of(net)
    movable = _written(view, namescope).difference(_names(input_blobs), unread_outputs(view.ops))
    return _shared(view, movable, None, as_dag=True)


def optimize_inference_fast(net: Any, static_blobs: Iterable[Any]) -> NetDef:
    view = net_of(net)
    movable = _written(view).difference(_names(static_blobs), unread_outputs(view.ops))
    return _shared(view, movable, None, as_dag=False)


def optimize_interference(
    net: Any,
    static_blobs: Iterable[Any],
    ordering_function: object = None,
    blob_sizes: Mapping[str, int] | None = None,
    algo: AssignmentAlgorithm = AssignmentAlgorithm.GREEDY,
) -> Optimization:
    """The operators keep their order, so the last three arguments change nothing."""
    shared = optimize_inference_fast(net, static_blobs)
    pairs = zip(net_of(net).ops, shared.op)
    names = {old: new for before, after in pairs for old, new in zip(before.outputs, after.output)}
    groups: dict[str, list[str]] = {}
    for old, new in names.items():
        groups.setdefault(new, []).append(old)
    return Optimization(shared, list(groups.values()), {a: b for a, b in names.items() if a != b})


def apply_assignments(net: NetDef, blob_assignments: Mapping[str, str]) -> None:
    rename_blobs(net, blob_assignments, "", {})


def release_blobs_when_used(
    netproto: NetDef,
    dont_free_blobs: Iterable[Any],
    selector_fun: Callable[[str], bool] | None = None,
) -> NetDef:
    """Return a net that frees each intermediate blob after the last operator that reads it."""
    net = net_of(netproto)
    ops = [node.op for node in graph_of(net, (), ()).nodes]  # with what their nested nets read
    kept = {*_names(dont_free_blobs), *free_blobs(ops), *net.external_outputs}
    kept.update(name for op in ops if op.type == "Alias" for name in op.inputs)
    last_use = {name: op for op in ops for name in op.inputs + op.outputs}
    result = net.to_proto()
    for op in reversed(ops):
        for name in dict.fromkeys(op.inputs):
            # A blob that is written last, even in place, may be a result that the script fetches.
            is_dead = last_use[name] is op and name not in op.outputs and name not in kept
            if is_dead and (selector_fun is None or selector_fun(name)):
                result.op.insert(op.index + 1, make_op("Free", [name], [name]))
    return result


def verify_graph_equality(net_a: Any, net_b: Any) -> bool:
    """Whether each operator reads the results of the same operators in both nets."""

    def wiring(net: Net) -> list[object]:
        writers: dict[str, tuple[int, int]] = {}
        found: list[object] = []
        for op in net.ops:
            found.append((op.type, [writers.get(name) for name in op.inputs], len(op.outputs)))
            writers.update((name, (op.index, place)) for place, name in enumerate(op.outputs))
        return found

    return wiring(net_of(net_a)) == wiring(net_of(net_b))


def blob_nbytes(blob: object) -> int:
    return getattr(workspace.FetchBlob(blob), "nbytes", 0) if workspace.HasBlob(blob) else 0


def compute_statistics(assignments: Iterable[Iterable[str]]) -> Statistics:
    """Compute the memory before and after sharing, from the blobs in the workspace."""
    sizes = [list(map(blob_nbytes, group)) for group in assignments]
    return Statistics(sum(map(sum, sizes)), sum(map(max, sizes)))


def collect_blob_sizes(net: Any) -> dict[str, int]:
    return {name: blob_nbytes(name) for op in net_of(net).ops for name in op.inputs + op.outputs}
