"""`c2conv standardize`."""

from __future__ import annotations

import os

import click

from c2conv.cli import console
from c2conv.cli.options import ModelArguments, single_option, target_option


@click.command("standardize")
@click.argument("path", metavar="MODEL")
@single_option("-o", "--output", required=True, metavar="FILE", help="The standard ONNX file.")
@click.option(
    "--opset",
    type=int,
    metavar="N",
    help="The ONNX opset: by default 18, or the model's own if that is newer.",
)
@target_option
def command(path: str, output: str, opset: int | None, target: str | None) -> None:
    """Rewrite ONNX that holds Caffe2 operators as standard ONNX.

    MODEL has nodes of the domain org.pytorch._caffe2, as Detectron2's exporter writes them. Each
    is replaced by standard nodes, and the others stay.
    """
    from c2conv.api.standardize import standardized
    from c2conv.budget import one_budget
    from c2conv.formats.onnx_reader import load_onnx
    from c2conv.formats.onnx_writer import write_onnx

    ModelArguments(path).check_outputs(output, f"{output}.data")
    with one_budget():
        model = standardized(load_onnx(path), opset, target)
    written = write_onnx(model, output)
    if all(map(os.path.isfile, written)):
        console.note(
            f"Wrote {' and '.join(written)}: {len(model.graph)} nodes, "
            f"opset {model.opset_imports['']}, {console.size(sum(map(os.path.getsize, written)))}"
        )
