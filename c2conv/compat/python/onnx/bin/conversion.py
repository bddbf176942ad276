"""Caffe2's two conversion commands. They write in place, since callers hold the files open."""

from __future__ import annotations

import json
from collections.abc import Iterator
from contextlib import contextmanager
from typing import BinaryIO

import click

import c2conv

_INPUT, _OUTPUT = click.File("rb"), click.File("wb", lazy=True)


@contextmanager
def _reported() -> Iterator[None]:
    try:
        yield
    except c2conv.Error as error:
        raise click.ClickException(str(error)) from None


@click.command()
@click.argument("caffe2_net", type=_INPUT)
@click.option("--caffe2-net-name", help="The net's name, if the file has none.")
@click.option("--caffe2-init-net", type=_INPUT, help="The net that fills the weights.")
@click.option("--value-info", help='As JSON: {"data": [1, [1, 3, 224, 224]]}, with 1 for float32.')
@click.option("-o", "--output", required=True, type=_OUTPUT, help="The ONNX model.")
@_reported()
def caffe2_to_onnx(
    caffe2_net: BinaryIO,
    caffe2_net_name: str | None,
    caffe2_init_net: BinaryIO | None,
    value_info: str | None,
    output: BinaryIO,
) -> None:
    """Convert a Caffe2 net to ONNX."""
    net = c2conv.load_net(caffe2_net.read())
    net.name = caffe2_net_name or net.name
    try:
        declared = json.loads(value_info or "null")
    except ValueError as error:
        raise click.BadParameter(f"it is not JSON: {error}", param_hint="--value-info") from None
    init_net = caffe2_init_net.read() if caffe2_init_net else None
    data = c2conv.caffe2_to_onnx(net, init_net or None, declared).SerializeToString()
    output.write(data)


@click.command()
@click.argument("onnx_model", type=_INPUT)
@click.option("-o", "--output", required=True, type=_OUTPUT, help="The predict net.")
@click.option("--init-net-output", required=True, type=_OUTPUT, help="The init net.")
@_reported()
def onnx_to_caffe2(onnx_model: BinaryIO, output: BinaryIO, init_net_output: BinaryIO) -> None:
    """Convert an ONNX model to Caffe2 nets."""
    init_net, predict_net = c2conv.onnx_to_caffe2(onnx_model.read())
    init_net_output.write(init_net.SerializeToString())
    output.write(predict_net.SerializeToString())
