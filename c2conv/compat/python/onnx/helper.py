"""Run a Caffe2 net or operator once, in a workspace of its own."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from onnx.backend.base import namedtupledict

import c2conv
from c2conv.compat import missing_from
from c2conv.compat.execution.state import RunError
from c2conv.compat.execution.workspaces import Workspace, proto_of
from c2conv.formats.files import PathLike, atomic_write
from c2conv.netdef.schema import NetDef, OperatorDef

__getattr__ = missing_from(__name__)


class _Scratch(Workspace):
    FeedBlob, FetchBlob, HasBlob = Workspace.feed_blob, Workspace.fetch_blob, Workspace.has_blob
    RunNetOnce = RunOperatorOnce = Workspace.run

    def Blobs(self) -> list[str]:
        return sorted(self.blobs)

    def results(
        self, work: Any, inputs: Any, names: Sequence[str], outputs: Sequence[str]
    ) -> tuple[Any, ...]:
        if not isinstance(inputs, Mapping) and len(inputs) > len(names):
            raise RunError(f"it takes {len(names)} inputs, not {len(inputs)}")
        for name, value in inputs.items() if isinstance(inputs, Mapping) else zip(names, inputs):
            self.feed_blob(name, value)
        self.run(work)
        return namedtupledict("Outputs", outputs)(*map(self.fetch_blob, outputs))


def c2_native_run_op(op_def: OperatorDef, inputs: Any) -> tuple[Workspace, tuple[Any, ...]]:
    scratch = _Scratch()
    return scratch, scratch.results(op_def, inputs, op_def.input, op_def.output)


def c2_native_run_net(
    init_net: Any, predict_net: Any, inputs: Any, debug_arg: object = None
) -> tuple[Workspace, tuple[Any, ...]]:
    """A list feeds the inputs that the init net leaves out, or else the net's first ones."""
    scratch, net = _Scratch(), proto_of(predict_net)
    if init_net is not None:
        scratch.run(init_net)
    unfilled = [name for name in net.external_input if not scratch.has_blob(name)]
    names = unfilled if len(unfilled) == len(inputs) else net.external_input
    return scratch, scratch.results(net, inputs, names, net.external_output)


def load_caffe2_net(file: PathLike) -> NetDef:
    return c2conv.load_net(file)


def save_caffe2_net(net: NetDef, file: PathLike, output_txt: bool = False) -> None:
    with atomic_write(file) as stream:
        stream.write(net.SerializeToString())
    if output_txt:
        with atomic_write(f"{file}txt") as stream:
            stream.write(str(net).encode())
