"""Run a net once for each step of a sequence, with a RecurrentNetwork operator."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from c2conv.compat import missing_from
from c2conv.compat.python import core, workspace
from c2conv.netdef.build import make_argument
from c2conv.netdef.schema import OperatorDef

__getattr__ = missing_from(__name__)


def resolved(blobs: Any) -> Any:
    """Turn names into references, in lists too, so that no later name scope changes them."""
    if isinstance(blobs, list | tuple):
        return [resolved(blob) for blob in blobs]
    return core.ScopedBlobReference(blobs) if isinstance(blobs, str) else blobs


def recurrent_net(
    net: core.Net,
    cell_net: core.Net,
    inputs: Sequence[tuple[Any, Any]],
    initial_cell_inputs: Iterable[tuple[Any, Any]],
    links: Mapping[Any, Any],
    timestep: Any = None,
    scope: str | None = None,
    outputs_with_grads: Sequence[int] = (0,),
    recompute_blobs_on_backward: Iterable[Any] | None = None,
    forward_only: bool = False,
) -> tuple[Any, ...]:
    """Add the operator to `net`, and return each state's values at all steps and at the last.

    `inputs` pairs an input of `cell_net` with the sequence that supplies it, and
    `initial_cell_inputs` pairs one with its first value. `links` maps the latter inputs to the
    outputs that replace them. The backward pass recomputes every blob that it can, whatever
    `recompute_blobs_on_backward` lists.
    """
    scope = net.NextName("recurrent") if scope is None else scope
    clock = "timestep" if timestep is None else str(timestep)
    sequences = {str(item): resolved(whole) for item, whole in inputs}
    firsts = {str(old): resolved(first) for old, first in initial_cell_inputs}
    news = {str(old): str(new) for old, new in links.items()}
    histories = {old: f"{scope}/{old}_states" for old in firsts}

    wiring = [(item, str(whole), 0) for item, whole in sequences.items()]
    aliases = []
    for old, history in histories.items():
        wiring += [(old, history, 0), (news[old], history, 1)]
        aliases += [(history, f"{news[old]}_all", 1), (history, f"{news[old]}_last", -1)]
    given = [*sequences.values(), *firsts.values()]
    known = {clock, *sequences, *firsts, *given}
    arguments = {
        **dict(zip(("link_internal", "link_external", "link_offset"), zip(*wiring))),
        **dict(zip(("alias_src", "alias_dst", "alias_offset"), zip(*aliases))),
    }
    return net.RecurrentNetwork(
        [*given, *(blob for blob in cell_net.external_inputs if blob not in known)],
        [*map(core.BlobReference, arguments["alias_dst"]), f"{scope}/step_workspaces"],
        recurrent_states=list(histories.values()),
        initial_recurrent_state_ids=list(range(len(sequences), len(given))),
        step_net=cell_net.Proto(),
        timestep=clock,
        outputs_with_grads=None if forward_only else list(outputs_with_grads),
        **arguments,
    )[:-1]


def set_rnn_executor_config(
    rnn_op: OperatorDef, num_threads: int | None = None, max_cuda_streams: int | None = None
) -> None:
    """Store Caffe2's scheduling hints. They change nothing here."""
    for name, value in ("num_threads", num_threads), ("max_cuda_streams", max_cuda_streams):
        if value is not None:
            rnn_op.arg.append(make_argument(f"rnn_executor.{name}", value))


def retrieve_step_blobs(net: core.Net, prefix: str = "rnn") -> list[bytes]:
    """Put the blobs of each step of the last run in the workspace, and return their names."""
    names = []
    traces = (op.output[-1] for op in net.Proto().op if op.type == "RecurrentNetwork")
    for number, trace in enumerate(map(core.BlobReference, traces), 1):
        listing = core.BlobReference(f"{prefix}_{number}")
        fetch = core.CreateOperator("RecurrentNetworkBlobFetcher", trace, listing, prefix=prefix)
        workspace.RunOperatorOnce(fetch)
        names += workspace.FetchBlob(listing).tolist()
    return names
