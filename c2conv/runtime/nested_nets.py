"""Run the nets that operators such as If, While and RecurrentNetwork hold in their arguments."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from weakref import WeakKeyDictionary

from c2conv.caches import BoundedCache
from c2conv.errors import InvalidError, listed
from c2conv.netdef.blobs import Blob
from c2conv.netdef.net import Net, Op
from c2conv.ops.core.inference import graph_of
from c2conv.runtime.context import Context
from c2conv.runtime.executor import Executor
from c2conv.runtime.registry import has_effect

# A net has an executor for each set of inputs and outputs. The keys are weak, so that the
# executors and their constants are freed with the model.
_executors: WeakKeyDictionary[Net, BoundedCache[Executor]] = WeakKeyDictionary()
_EXECUTORS_PER_NET = 64


def run_net(
    context: Context, net: Net, blobs: Mapping[str, Blob], outputs: Sequence[str]
) -> list[Blob]:
    """Run a nested net on `blobs`, and return the last values of the blobs named in `outputs`."""
    cache = _executors.get(net) or _executors.setdefault(net, BoundedCache(_EXECUTORS_PER_NET))
    key = frozenset(blobs), tuple(outputs)
    executor = cache.get(key, lambda: _make_executor(context, net, *key))
    return executor.run_steps([blobs[name] for name in executor.inputs], context.nested())


def _make_executor(
    context: Context, net: Net, defined: frozenset[str], outputs: tuple[str, ...]
) -> Executor:
    def must_run(op: Op) -> bool:
        return has_effect(op) or any(map(context.host_kernel, (op, *op.nested_ops())))

    graph = graph_of(net, defined, outputs).pruned(must_run)
    if missing := [name for name in graph.sources if name not in defined]:
        raise InvalidError(f"its nested net needs {listed(missing)}, which nothing supplies")
    hosted = {node: run for node in graph.nodes if (run := context.host_kernel(node.op))}
    return Executor(graph, functions=hosted)
