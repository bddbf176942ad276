"""`c2conv inspect`."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import click

from c2conv.cli import console
from c2conv.cli.memory import memory_report, print_memory
from c2conv.cli.options import ModelArguments, json_option, model_arguments

if TYPE_CHECKING:
    from c2conv.diagnostics.inspecting import Inspection
    from c2conv.loading.model import TensorSpec


@click.command("inspect")
@model_arguments
@click.option(
    "--check", is_flag=True, help="Exit with status 1 if c2conv cannot run or convert the model."
)
@json_option
def command(model: ModelArguments, check: bool, as_json: bool) -> None:
    """Show the inputs, outputs, operators and parameters of a Caffe2 or ONNX model.

    It also shows a Caffe2 net's memory before and after `optimize`, and lists whatever
    c2conv cannot run or convert.
    """
    from c2conv.budget import one_budget
    from c2conv.diagnostics.inspecting import inspect_caffe2, inspect_onnx
    from c2conv.formats.nets import is_onnx
    from c2conv.formats.onnx_reader import load_onnx

    with one_budget():
        if is_onnx(model.path):
            model.refuse_flags("the inspection of an ONNX model")
            found = inspect_onnx(load_onnx(model.path))
        else:
            found = inspect_caffe2(model.load())
    if as_json:
        console.print_json(_as_json(found))
    else:
        _print(found)
    if check and any(found.problems.values()):
        raise SystemExit(1)


def _print(found: Inspection) -> None:
    name = f" {found.name!r}" if found.name else ""
    unused = f" ({found.unused_operators:,} not needed)" if found.unused_operators else ""
    console.say(
        f"{found.format} model{name}: {found.operators.total():,} operators{unused}, "
        f"{found.parameters:,} parameters in {console.size(found.parameter_bytes)}\n"
    )
    inputs = [(s.name, s.type_text, found.input_reasons.get(s.name, "")) for s in found.inputs]
    console.table(["input", "type", "because" if found.input_reasons else ""], inputs)
    console.table(["output", "type"], [(spec.name, spec.type_text) for spec in found.outputs])
    console.table(["operator", ">count"], found.operators.most_common())
    if found.memory:
        print_memory(found.memory)
    if found.source_sha256:
        console.say(f"Hash of the Caffe2 model: {found.source_sha256}")
    for goal, problems in found.problems.items():
        console.say(f"c2conv {'cannot' if problems else 'can'} {goal}{':' if problems else '.'}")
        for problem in problems:
            console.say(f"  {problem}")


def _as_json(found: Inspection) -> dict[str, Any]:
    return {
        "format": found.format,
        "name": found.name,
        "inputs": [_spec(s) | {"reason": found.input_reasons.get(s.name)} for s in found.inputs],
        "outputs": [_spec(spec) for spec in found.outputs],
        "operators": dict(found.operators.most_common()),
        "unused_operators": found.unused_operators,
        "parameters": found.parameters,
        "parameter_bytes": found.parameter_bytes,
        "memory": found.memory and memory_report(found.memory),
        "source_sha256": found.source_sha256,
        "problems": found.problems,
    }


def _spec(spec: TensorSpec) -> dict[str, Any]:
    from c2conv.netdef.blobs import dtype_name

    dtype = None if spec.dtype is None else dtype_name(spec.dtype)
    return {"name": spec.name, "dtype": dtype, "shape": spec.shape}
