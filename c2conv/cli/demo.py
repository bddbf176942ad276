"""`c2conv demo`."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from c2conv.cli import console
from c2conv.cli.options import json_option

if TYPE_CHECKING:
    from c2conv.netdef.blobs import Array

_SHOWN_DIGITS = 6
_SHADES = " .+#"
_TOLERANCE = 1e-4


@click.command("demo")
@click.option(
    "--save",
    type=click.Path(path_type=Path),
    metavar="FOLDER",
    help="Also write the model and some inputs there, to try other commands on.",
)
@json_option
def command(save: Path | None, as_json: bool) -> None:
    """Convert a small trained Caffe2 model, run it, and compare with what Caffe2 computed."""
    import c2conv
    from c2conv.models import demo

    saved = demo.save_example(save) if save else []
    digits = demo.held_out()
    converted = c2conv.caffe2_to_onnx(demo.FOLDER)
    results = {
        "ONNX model on onnxruntime": c2conv.run_model(converted, digits.images)[0],
        "Caffe2 net on native kernels": c2conv.run_model(
            demo.FOLDER, digits.images, backend="native"
        )[0],
    }
    expected = digits.caffe2_probabilities
    runs: list[dict[str, Any]] = [
        {
            "run": name,
            "accuracy": float((found.argmax(1) == digits.labels).mean()),
            "same_class_as_caffe2": int((found.argmax(1) == expected.argmax(1)).sum()),
            "largest_difference": float(abs(found - expected).max()),
        }
        for name, found in results.items()
    ]
    if as_json:
        console.print_json({"digits": len(expected), "runs": runs})
    else:
        console.say(
            f"Converted a Caffe2 digit classifier to ONNX ({len(converted.graph.node)} nodes), "
            f"and ran it on {len(expected)} digits that it never saw.\n"
        )
        _draw(digits.images[:_SHOWN_DIGITS, 0], next(iter(results.values()))[:_SHOWN_DIGITS])
        _print_runs(runs, len(expected))
        if save:
            console.say(f"Wrote {', '.join(saved)} to {save}")
    if not all(run["largest_difference"] < _TOLERANCE for run in runs):
        raise click.ClickException("the results differ from Caffe2's. This is a bug: report it")


def _draw(images: Array, probabilities: Array) -> None:
    shades = (images * (len(_SHADES) / 256)).astype(int)
    for rows in shades.transpose(1, 0, 2):
        console.say("    ".join("".join(_SHADES[shade] for shade in row) for row in rows).rstrip())
    console.say("    ".join(f"{p.argmax()} ({p.max():.0%})".ljust(8) for p in probabilities) + "\n")


def _print_runs(runs: list[dict[str, Any]], digits: int) -> None:
    rows = [
        (
            run["run"],
            f"{run['accuracy']:.1%}",
            f"{run['same_class_as_caffe2']}/{digits}",
            f"{run['largest_difference']:.1e}",
        )
        for run in runs
    ]
    console.table(["", ">accuracy", ">class as in Caffe2", ">largest difference"], rows)
