"""ONNX to Caffe2, from a file to nets."""

from __future__ import annotations

from c2conv.backend.engines.ort import output_types
from c2conv.budget import one_budget
from c2conv.converters.to_caffe2 import import_with_defaults
from c2conv.formats.onnx_reader import OnnxSource, load_onnx
from c2conv.netdef.schema import NetDef


@one_budget()
def onnx_to_caffe2(model: OnnxSource, *, wrap_unsupported: bool = False) -> tuple[NetDef, NetDef]:
    """Convert an ONNX model (a ModelProto, a file's bytes or a path) to `(init_net, predict_net)`.

    The nets hold only stock Caffe2 operators. Inputs and outputs keep their names and order, and
    the data inputs come first in `external_input`. Nodes with no stock form raise one
    UnsupportedNetError that lists them all; with `wrap_unsupported` they go into Onnxifi
    operators instead, which only c2conv runs.
    """
    imported = import_with_defaults(load_onnx(model), output_types if wrap_unsupported else None)
    return imported.init_net(), imported.predict_net
