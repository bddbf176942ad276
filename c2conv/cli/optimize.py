"""`c2conv optimize`."""

from __future__ import annotations

from dataclasses import asdict
from typing import TYPE_CHECKING, Any

import click

from c2conv.cli import console
from c2conv.cli.options import ModelArguments, json_option, model_arguments
from c2conv.errors import FileError

if TYPE_CHECKING:
    from c2conv.runtime.memory.sharing import Sharing


@click.command("optimize")
@model_arguments
@click.option(
    "-o",
    "--output",
    metavar="FILE",
    help="The rewritten predict net; as text if FILE ends in .pbtxt. Without it, only a report.",
)
@click.option(
    "--dont-share-blobs",
    "keep",
    multiple=True,
    metavar="A,B",
    help="Leave these blobs alone, so that they can be fetched after a run.",
)
@json_option
def command(model: ModelArguments, output: str | None, keep: list[str], as_json: bool) -> None:
    """Rewrite a net to share its intermediate blobs, so that Caffe2 needs less memory for it.

    The outputs stay the same, at every input size, and so does the init net. c2conv's own runs
    reuse memory without this.
    """
    from c2conv.backend.optimizing import plan_memonger
    from c2conv.backend.value_info import parse_value_info
    from c2conv.formats.files import STANDARD_STREAM, atomic_write
    from c2conv.formats.nets import serialize_net

    if output == STANDARD_STREAM:
        raise FileError("the report goes to standard output. Name a file with -o")
    model.check_outputs(output)
    kept = [name for group in keep for name in group.split(",") if name]
    hints = parse_value_info(model.value_info)
    sharing = plan_memonger(model.path, model.init_net, hints, kept, model.outputs)
    if output:
        data = serialize_net(sharing.rewrite(), output)
        with atomic_write(output) as file:
            file.write(data)
        console.note(f"Wrote {output}")
    if as_json:
        console.print_json({"memory": memory_report(sharing)})
    else:
        print_memory(memory_report(sharing))


def memory_report(sharing: Sharing) -> dict[str, Any]:
    return {
        "inputs": {name: str(tensor) for name, tensor in sharing.inputs.items()},
        "before": asdict(sharing.before),
        "after": asdict(sharing.after),
        "live_peak_bytes": sharing.live_peak,
        "is_exact": sharing.is_exact,
    }


def print_memory(report: dict[str, Any]) -> None:
    inputs = [f"{name!r} {tensor}" for name, tensor in report["inputs"].items()]
    shown = ", ".join(inputs[:3]) + (", ..." if len(inputs) > 3 else "")
    at_least = "" if report["is_exact"] else "at least "
    rows = [
        ("as it is", report["before"]["blobs"], report["before"]["bytes"]),
        ("with blobs shared", report["after"]["blobs"], report["after"]["bytes"]),
        ("in use at once", "", report["live_peak_bytes"]),
    ]
    console.table(
        ["Net", ">Blobs", ">Memory"],
        [(label, blobs, at_least + console.size(size)) for label, blobs, size in rows],
        "Activations in Caffe2" + (f", for {shown}" if inputs else ""),
    )
    if at_least:
        console.say("Some sizes depend on the data, or on an input to declare with --input.\n")
