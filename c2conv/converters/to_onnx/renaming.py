"""Give an export's inputs and outputs the names that its user asks for."""

from __future__ import annotations

import json
from collections import Counter
from collections.abc import Mapping

import onnx_ir as ir

from c2conv.errors import ModelError, listed
from c2conv.netdef.dataflow import Namer

RENAMED_KEY = "c2conv.renamed"
"""In an export's metadata: the net's name for each input and output that was renamed."""


def rename_interface(model: ir.Model, names: Mapping[str, str]) -> None:
    """Rename inputs and outputs in place. An inner value that has a new name gives it up."""
    if not names:
        return
    interface = {value.name or "": value for value in (*model.graph.inputs, *model.graph.outputs)}
    if unknown := [name for name in names if name not in interface]:
        raise ModelError(
            f"there is no input or output {listed(unknown)} to rename. "
            f"The export has {listed(interface)}"
        )
    if not all(isinstance(name, str) and name for name in names.values()):
        raise ModelError("a new name is empty or is no string. Give each a name")
    final = Counter(names.get(name, name) for name in interface)
    if shared := [name for name, count in final.items() if count > 1]:
        raise ModelError(f"two inputs or outputs would be named {listed(shared)}. Choose another")

    values = [v for g in model.graphs() for v in (*g.inputs, *g.initializers.values())]
    values += [value for node in model.graph.all_nodes() for value in node.outputs]
    namer = Namer([*final, *(value.name or "" for value in values)])
    renamed = {interface[old]: new for old, new in names.items()}
    for value in dict.fromkeys(values):
        if (name := value.name or "") in final and interface.get(name) is not value:
            renamed[value] = namer.fresh(name)
    ir.convenience.rename_values(list(renamed), list(renamed.values()))
    model.metadata_props[RENAMED_KEY] = json.dumps({new: old for old, new in names.items()})
