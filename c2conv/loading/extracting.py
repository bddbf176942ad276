"""The weights of a model, or all that a file of weights holds."""

from __future__ import annotations

import os
from collections.abc import Sequence

from c2conv.budget import one_budget
from c2conv.errors import ModelError, listed, warn
from c2conv.formats.checkpoints import Checkpoint, read_net_or_checkpoint
from c2conv.formats.configured import Configured
from c2conv.formats.files import PathLike, database_mark
from c2conv.formats.folders import only_stores
from c2conv.loading.sources import load_model
from c2conv.loading.value_info import ValueInfo
from c2conv.loading.weights import run_init_net
from c2conv.netdef.blobs import Blob
from c2conv.netdef.dataflow import free_blobs
from c2conv.netdef.net import Net
from c2conv.runtime.file_access import files_are_allowed


@one_budget()
def extract_weights(
    path: PathLike,
    init_net: PathLike | None = None,
    value_info: ValueInfo | None = None,
    outputs: Sequence[str] | None = None,
) -> dict[str, Blob]:
    has_settings = isinstance(path, Configured)  # those are for a net, which must then be built
    is_alone = (
        init_net is None and not has_settings and (not os.path.isdir(path) or database_mark(path))
    )
    source = read_net_or_checkpoint(path, "the model") if is_alone else path
    if isinstance(source, Checkpoint) and source.predictor is None:
        _refuse_choices(value_info, outputs)
        return dict(source)
    if isinstance(source, Net) and (only_stores(source) or not free_blobs(source.ops)):
        _refuse_choices(value_info, outputs)
        return _filled_by(source)
    if isinstance(source, Checkpoint):
        model = load_model(source.require_net(), source, value_info, outputs)
    else:
        model = load_model(source, init_net, value_info, outputs)
    if model.missing_weights:
        raise ModelError(model.describe_missing(model.missing_weights, "give only that file"))
    return model.weights | model.defaults


def _refuse_choices(value_info: ValueInfo | None, outputs: Sequence[str] | None) -> None:
    if value_info or outputs:
        raise ModelError(
            "--input and --outputs choose a part of a net, and this file holds only weights. "
            "Give the net as the model, and this file as --init-net"
        )


def _filled_by(init: Net) -> dict[str, Blob]:
    weights = run_init_net(init, dict.fromkeys(name for op in init.ops for name in op.outputs))
    reasons = "; ".join(dict.fromkeys(weights.lacking.values()))
    if not weights.blobs:
        raise ModelError(f"this net holds no weights: {reasons or 'it fills no blob'}")
    # A random fill has no value to lose, but a Load that may not run has.
    if not files_are_allowed() and (loads := [op for op in init.ops if op.type == "Load"]):
        raise ModelError(
            f"{loads[0].place} takes weights from a database, so this net holds only a part of "
            "them. If you trust it, pass --allow-files"
        )
    if weights.lacking:
        warn(f"the weights {listed(weights.lacking)} are left out: {reasons}")
    return weights.blobs
