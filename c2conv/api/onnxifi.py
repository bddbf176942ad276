"""`onnxifi`: rewrite a net so that each region is one Onnxifi operator."""

from __future__ import annotations

from collections.abc import Collection

from c2conv.backend.onnxifi_nets import partition
from c2conv.backend.options import Options
from c2conv.budget import one_budget
from c2conv.formats.nets import NetSource
from c2conv.loading.hints import ShapeHints, load_hinted
from c2conv.loading.sources import WeightSource
from c2conv.netdef.schema import NetDef


@one_budget()
def onnxifi(
    predict_net: NetSource,
    init_net: WeightSource | None = None,
    shape_hints: ShapeHints | None = None,
    *,
    keep_native: Collection[str | int] = (),
    min_region_size: int = 1,
) -> NetDef:
    """The net with each region that onnxruntime can take as one Onnxifi operator.

    Each holds its ONNX model, with the weights frozen in. The other operators still need the
    init net. Only c2conv runs the result.

    Args:
        predict_net: A NetDef, a file's bytes, a path, or the model's folder.
        init_net: The net that fills the weights, in the same forms; or arrays by name.
        shape_hints: For an input, or an output of a custom operator, its shape or its
            `(element type, shape)`. A size may be a name or -1. An input's first size stays
            free, unless fixing it puts more operators into regions.
        keep_native: Operator types, or positions in the net, to keep out of the regions.
        min_region_size: A region of fewer operators is left as it is.
    """
    options = Options("onnxruntime", keep_native=keep_native, min_region_size=min_region_size)
    return partition(
        *load_hinted(predict_net, init_net, shape_hints), options, is_for_export=True
    ).to_net()
