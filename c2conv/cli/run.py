"""`c2conv run`."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import click

from c2conv.cli import console
from c2conv.cli.feeds import FeedArguments, feed_arguments
from c2conv.cli.options import ModelArguments, backend_options, json_option, model_arguments
from c2conv.errors import InputError, InvalidError

if TYPE_CHECKING:
    from c2conv.netdef.blobs import Array, Blob

_SHOWN_VALUES = 6
_TOP_CLASSES = 5


@click.command("run")
@model_arguments
@feed_arguments
@click.option("-o", "--output", metavar="FILE", help="Save the outputs as .npz, or one as .npy.")
@click.option("--labels", metavar="FILE", help="Print the top classes, with these names.")
@click.option(
    "--top", type=click.IntRange(min=1), metavar="K", help="How many classes; 5 by default."
)
@backend_options()
@json_option
def command(
    model: ModelArguments,
    feeds: FeedArguments,
    output: str | None,
    labels: str | None,
    top: int | None,
    options: dict[str, Any],
    as_json: bool,
) -> None:
    """Run a Caffe2 or ONNX model.

    Each FILE is a .npz with inputs by name, a .npy or an image. Without NAME=, files feed the
    inputs in their order.
    """
    from c2conv.formats.arrays import write_arrays
    from c2conv.formats.files import STANDARD_STREAM
    from c2conv.formats.images import read_labels

    model.check_outputs(output, also_read=[*feeds.paths, labels])
    names = read_labels(labels) if labels else {}
    if labels and not names:
        raise InputError(f"{labels!r} holds no labels. Give a file with one to a line")
    prepared = model.prepare(**options)
    try:
        results = dict(prepared.run(feeds.read(prepared.inputs)).items())
    except InvalidError as error:
        if not feeds.has_uncropped_image:
            raise
        raise InputError(f"{error}. Crop the image to the trained size, as in --size 224") from None
    report: dict[str, Any] = {"outputs": [_summary(*item) for item in results.items()]}
    if labels or top:
        report["classes"] = _top_classes(next(iter(results.values())), names, top or _TOP_CLASSES)
    if output:
        write_arrays(output, results)
    if output == STANDARD_STREAM:
        return
    if as_json:
        console.print_json(report)
    elif "classes" in report:
        for row, classes in enumerate(report["classes"]):
            rows = [(c["class"], c["label"] or "", f"{c['score']:.4g}") for c in classes]
            title = f"Row {row}" if len(report["classes"]) > 1 else ""
            console.table([">class", "label", ">score"], rows, title)
    else:
        rows = [(o["name"], o["type"], _preview(o)) for o in report["outputs"]]
        console.table(["output", "type", "values"], rows)


def _summary(name: str, blob: Blob) -> dict[str, Any]:
    from c2conv.netdef.blobs import stored
    from c2conv.ops.types import TensorType

    tensor = TensorType.of(blob)
    if tensor is None:
        return {"name": name, "type": type(blob).__name__, "size": 0, "first_values": []}
    values = stored(blob).flat[:_SHOWN_VALUES].tolist()
    shown = [v.decode(errors="backslashreplace") if isinstance(v, bytes) else v for v in values]
    return {"name": name, "type": str(tensor), "size": tensor.size, "first_values": shown}


def _preview(summary: Mapping[str, Any]) -> str:
    shown = [f"{v:.5g}" if isinstance(v, float) else str(v) for v in summary["first_values"]]
    return ", ".join(shown + ["..."] * (summary["size"] > len(shown)))


def _top_classes(scores: Array, labels: Mapping[int, str], count: int) -> list[list[Any]]:
    import numpy as np

    is_numeric = isinstance(scores, np.ndarray) and scores.dtype.kind in "fiu" and scores.size
    if not is_numeric or sum(size > 1 for size in scores.shape[1:]) > 1:
        raise InputError(
            "the first output is not one row of scores for each input, so it has no top classes. "
            "Choose another with --outputs, or leave out --labels and --top"
        )
    rows = scores.reshape(len(scores) if scores.ndim > 1 else 1, -1).astype(float)
    if labels and len(labels) != rows.shape[1]:
        console.note(f"Warning: there are {len(labels)} labels for {rows.shape[1]} classes")
    return [
        [
            {"class": index, "label": labels.get(index), "score": row[index].item()}
            for index in np.argsort(-row, kind="stable")[:count].tolist()
        ]
        for row in rows
    ]
