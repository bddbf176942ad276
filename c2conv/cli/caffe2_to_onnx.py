"""`c2conv caffe2-to-onnx`."""

from __future__ import annotations

import os
import sys
from collections.abc import Sequence

import click

from c2conv.cli import console
from c2conv.cli.options import ModelArguments, model_arguments, single_option, target_option
from c2conv.errors import FileError, ModelError


@click.command("caffe2-to-onnx")
@model_arguments
@single_option(
    "-o",
    "--output",
    default=["-"],
    metavar="FILE",
    help="The ONNX file; standard output by default.",
)
@click.option("--caffe2-net-name", "name", metavar="NAME", help="The name of the ONNX graph.")
@click.option("--opset", type=int, metavar="N", help="The ONNX opset, from 13; 18 by default.")
@target_option
@click.option(
    "--allow-custom-ops",
    is_flag=True,
    help="Keep operators that have no ONNX form as nodes that only c2conv runs.",
)
@click.option(
    "--rename",
    nargs=2,
    multiple=True,
    metavar="OLD NEW",
    help="Give an input or an output another name. Repeatable.",
)
@click.option(
    "--pad-detections",
    type=int,
    metavar="N",
    help="Pad a detector's outputs to N rows, and return the number of detections too.",
)
@click.option(
    "--verify",
    is_flag=True,
    help="Write the model only if it gives the net's outputs on generated inputs.",
)
def command(
    model: ModelArguments,
    output: str,
    name: str | None,
    opset: int | None,
    target: str | None,
    allow_custom_ops: bool,
    rename: Sequence[tuple[str, str]],
    pad_detections: int | None,
    verify: bool,
) -> None:
    """Convert a Caffe2 model to ONNX.

    MODEL is a predict net, binary or text, or the model's folder. Input types are inferred, with
    a symbolic batch size. A model over 2 GB gets its weights in FILE.data.
    """
    import onnx_ir as ir

    from c2conv.api.caffe2_to_onnx import export_model
    from c2conv.budget import one_budget
    from c2conv.converters.to_onnx.renaming import rename_interface
    from c2conv.formats.files import STANDARD_STREAM
    from c2conv.formats.onnx_writer import write_onnx
    from c2conv.loading.onnx_model import spec_of

    if output == STANDARD_STREAM and sys.stdout.isatty():
        raise FileError("an ONNX model is binary, and this is a terminal. Name a file with -o")
    if len(new_names := dict(rename)) < len(rename):
        raise ModelError("--rename is given twice for one name. Keep one")
    model.check_outputs(output, None if output == STANDARD_STREAM else f"{output}.data")
    with one_budget():
        loaded = model.load()
        exported = export_model(loaded, opset, name, allow_custom_ops, target, pad_detections)
    if verify:
        from c2conv.diagnostics.verifying import verify_export

        console.note(str(result := verify_export(loaded, exported, target)))
        if not result.passed:
            raise ModelError(
                "the conversion does not give the net's outputs, so it was not written"
            )
    if {value.name for value in exported.graph.inputs}.issuperset(loaded.optional):
        loaded = loaded.with_optional_inputs()
    rename_interface(exported, new_names)
    written = write_onnx(exported, output)

    interface = (*exported.graph.inputs, *exported.graph.outputs)
    types = {value.name: spec_of(ir.to_proto(value)).type_text for value in interface}
    for spec in loaded.inputs:
        is_decided = spec.name in loaded.stored and spec.name not in loaded.declared
        why = f" ({loaded.input_reasons[spec.name]})" if is_decided else ""
        default = ", with a default" if spec.name in loaded.defaults else ""
        shown = new_names.get(spec.name, spec.name)
        console.note(f"Input  {shown!r}: {types.get(shown, spec.type_text)}{default}{why}")
    for value in exported.graph.outputs:
        console.note(f"Output {value.name!r}: {types[value.name]}")
    if all(map(os.path.isfile, written)):
        console.note(
            f"Wrote {' and '.join(written)}: {len(exported.graph)} nodes, "
            f"opset {exported.opset_imports['']}, "
            f"{console.size(sum(map(os.path.getsize, written)))}"
        )
