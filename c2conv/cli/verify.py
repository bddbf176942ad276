"""`c2conv verify`."""

from __future__ import annotations

from dataclasses import asdict
from typing import Any

import click

from c2conv.cli import console
from c2conv.cli.feeds import FeedArguments, feed_arguments
from c2conv.cli.options import ModelArguments, backend_options, json_option, model_arguments


@click.command("verify")
@model_arguments
@feed_arguments
@click.option("--onnx", "onnx_model", metavar="FILE", help="Check this ONNX file against the net.")
@click.option(
    "--expected",
    metavar="FILE",
    help="Compare with blobs saved from Caffe2, as .npz or .npy, and not with a native run.",
)
@click.option("--rtol", type=float, metavar="X", help="The relative tolerance; 1e-3 by default.")
@click.option(
    "--atol",
    type=float,
    metavar="X",
    help="The absolute tolerance; by default 5e-5 of each tensor's largest value.",
)
@click.option(
    "--seed", type=click.IntRange(min=0), default=0, metavar="N", help="For generated inputs."
)
@click.option(
    "--backend",
    default="onnxruntime",
    metavar="NAME",
    help="The one to check: onnxruntime (the default), auto, tvm, tuned or native.",
)
@backend_options(without=["backend", "allow_machine_code"])
@json_option
def command(
    model: ModelArguments,
    feeds: FeedArguments,
    onnx_model: str | None,
    expected: str | None,
    rtol: float | None,
    atol: float | None,
    seed: int,
    backend: str,
    options: dict[str, Any],
    as_json: bool,
) -> None:
    """Check a model on an engine against native kernels, and name the first operator that diverges.

    MODEL is a Caffe2 net, or an ONNX model to compare with its own import. Each FILE is an input,
    as for `run`; with none, valid inputs are generated. The exit status is 1 on a mismatch.
    """
    from c2conv.backend.diagnostics.comparing import Tolerance
    from c2conv.backend.diagnostics.verifying import load_pair, verify_model
    from c2conv.backend.options import Options
    from c2conv.formats.arrays import read_arrays

    chosen, tolerance = Options(backend, **options), Tolerance(rtol, atol)
    saved = read_arrays(expected) if expected else None
    net, proto = load_pair(model.path, model.init_net, onnx_model, model.value_info, model.outputs)
    inputs = feeds.read(net.inputs) if feeds.items else None
    result = verify_model(net, proto, chosen, tolerance, inputs, saved, seed)
    if as_json:
        console.print_json(asdict(result))
    else:
        console.say(str(result))
    if not result.passed:
        raise SystemExit(1)
