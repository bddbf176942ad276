"""Read from an export's metadata how its inputs and outputs differ from the net's."""

from __future__ import annotations

import json
from typing import Any, NamedTuple

import onnx
import onnx_ir as ir

from c2conv.converters.to_onnx.padding import PADDING_KEY
from c2conv.converters.to_onnx.renaming import RENAMED_KEY, rename_interface
from c2conv.errors import ModelError


class Padding(NamedTuple):
    rows: int
    counts: dict[str, str]
    """For each padded output, the one that holds its true number of rows."""


def with_the_nets_names(proto: onnx.ModelProto) -> onnx.ModelProto:
    """Undo `--rename`."""
    if not (names := _recorded(proto, RENAMED_KEY)):
        return proto
    model = ir.from_proto(proto)
    rename_interface(model, names)
    return ir.to_proto(model)


def padding_of(proto: onnx.ModelProto) -> Padding | None:
    if not (recorded := _recorded(proto, PADDING_KEY)):
        return None
    rows, counts = recorded.get("rows"), recorded.get("counts")
    if not (isinstance(rows, int) and isinstance(counts, dict)):
        raise _damaged(PADDING_KEY)
    outputs = [info.name for info in proto.graph.output]
    return Padding(rows, {name: count for name, count in counts.items() if count in outputs})


def _recorded(proto: onnx.ModelProto, key: str) -> dict[str, Any]:
    text = next((entry.value for entry in proto.metadata_props if entry.key == key), "{}")
    try:
        recorded = json.loads(text)
    except (ValueError, RecursionError):
        raise _damaged(key) from None
    if not isinstance(recorded, dict):
        raise _damaged(key)
    return recorded


def _damaged(key: str) -> ModelError:
    return ModelError(f"the ONNX model's metadata {key!r} is damaged. Export the net again")
