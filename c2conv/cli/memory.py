"""The report of a net's memory before and after sharing blobs."""

from __future__ import annotations

from dataclasses import asdict
from typing import TYPE_CHECKING, Any

from c2conv.cli import console

if TYPE_CHECKING:
    from c2conv.runtime.memory.sharing import Sharing


def memory_report(sharing: Sharing) -> dict[str, Any]:
    return {
        "inputs": {name: str(tensor) for name, tensor in sharing.inputs.items()},
        "before": asdict(sharing.before),
        "after": asdict(sharing.after),
        "live_peak_bytes": sharing.live_peak,
        "is_exact": sharing.is_exact,
    }


def print_memory(sharing: Sharing) -> None:
    inputs = [f"{name!r} {tensor}" for name, tensor in sharing.inputs.items()]
    shown = ", ".join(inputs[:3]) + (", ..." if len(inputs) > 3 else "")
    at_least = "" if sharing.is_exact else "at least "
    rows = [
        ("as it is", sharing.before.blobs, sharing.before.bytes),
        ("with blobs shared", sharing.after.blobs, sharing.after.bytes),
        ("in use at once", "", sharing.live_peak),
    ]
    console.table(
        ["net", ">blobs", ">memory"],
        [(label, blobs, at_least + console.size(size)) for label, blobs, size in rows],
        "Activations in Caffe2" + (f", for {shown}" if inputs else ""),
    )
    if at_least:
        console.say("Some sizes depend on the data, or on an input to declare with --input.\n")
