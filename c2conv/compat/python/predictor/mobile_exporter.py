"""Make the init net and the predict net that a Predictor takes."""

from __future__ import annotations

import copy
from collections.abc import Iterable
from typing import Any

import numpy as np

from c2conv.compat.execution.state import as_runtime_errors
from c2conv.compat.execution.workspaces import net_of, proto_of
from c2conv.netdef.blobs import Array
from c2conv.netdef.build import make_fill
from c2conv.netdef.dataflow import free_blobs
from c2conv.netdef.schema import NetDef


@as_runtime_errors()
def add_tensor(net: NetDef, name: object, blob: Array) -> None:
    net.op.append(make_fill(str(name), blob))


def Export(workspace: Any, net: Any, params: Iterable[object]) -> tuple[NetDef, NetDef]:
    """The data inputs come first in `external_input`, and the init net holds a stub for each."""
    init_net, predict_net, ops = NetDef(), copy.deepcopy(proto_of(net)), net_of(net).ops
    weights = list(map(str, params))
    inputs = [name for name in free_blobs(ops) if name not in weights]
    for name in weights:
        add_tensor(init_net, name, workspace.FetchBlob(name))
    for name in inputs:
        add_tensor(init_net, name, np.zeros((1, 1), np.float32))
    unread: dict[str, None] = {}
    for op in ops:
        for name in op.inputs:
            unread.pop(name, None)
        unread.update(dict.fromkeys(op.outputs))
    predict_net.external_input[:] = dict.fromkeys([*inputs, *predict_net.external_input])
    predict_net.external_output[:] = unread
    return init_net, predict_net
