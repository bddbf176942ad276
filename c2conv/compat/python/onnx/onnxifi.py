"""Put the parts of a net that an engine can take into Onnxifi operators."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from typing import Any

import numpy as np

import c2conv
from c2conv.compat import missing_from
from c2conv.compat.execution.stages import checksum
from c2conv.compat.execution.state import as_runtime_errors
from c2conv.compat.execution.workspaces import Workspace, net_of
from c2conv.netdef.dataflow import free_blobs
from c2conv.netdef.net import Op
from c2conv.netdef.schema import NetDef

__getattr__ = missing_from(__name__)


@as_runtime_errors()
def onnxifi_caffe2_net(
    pred_net: Any,
    input_shapes: Mapping[Any, Sequence[int]],
    max_batch_size: int = 1,
    max_seq_size: int = 1,
    debug: bool = False,
    use_onnx: bool = True,
    *,
    adjust_batch: bool = True,
    block_list: Collection[int] | None = None,
    weight_names: Collection[str] | None = None,
) -> NetDef:
    """The weights are frozen in: by default, the workspace's blobs that have no shape hint.

    The result takes any batch size that the net does, so the options for that change nothing.
    `block_list` holds the positions of operators to leave out.
    """
    net, store = net_of(pred_net), Workspace.current.store
    hints: dict[str, Any] = {str(name): list(shape) for name, shape in input_shapes.items()}
    present = {n: store.read(n) for n in free_blobs(net.ops) if store.blobs.get(n) is not None}
    frozen = present.keys() - hints.keys() if weight_names is None else set(map(str, weight_names))
    for name, blob in present.items():
        if name not in frozen and isinstance(blob, np.ndarray):
            hints[name] = blob.dtype, hints.get(name, blob.shape)
    weights = {name: blob for name, blob in present.items() if name in frozen}
    result = c2conv.onnxifi(net, weights or None, hints, keep_native=block_list or ())
    for op in result.op:
        if names := Op(op).get_names("frozen"):
            op.arg.add(name="frozen_checksums", ints=[checksum(weights[name]) for name in names])
    return result
