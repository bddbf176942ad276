"""`c2conv serve`."""

from __future__ import annotations

import importlib.util
import os
import re
from collections.abc import Callable
from typing import Any

import click

import c2conv
from c2conv.cli.options import Command, ModelArguments, backend_options, model_arguments
from c2conv.errors import Error
from c2conv.serving.settings import DEFAULT_BATCH_SIZE, Settings

_PORT = click.IntRange(0, 65535)
_PACKAGES = {
    "serve": ("grpc", "orjson", "prometheus_client", "starlette", "uvicorn"),
    "ray": ("ray",),
}


def _setting(name: str, kind: type, metavar: str, text: str) -> Callable[[Command], Command]:
    default = getattr(Settings, name.replace("-", "_"))
    return click.option(
        f"--{name}", type=kind, default=default, show_default=True, metavar=metavar, help=text
    )


def _parse_replicas(
    context: click.Context, parameter: click.Parameter, text: str | None
) -> tuple[int, int] | None:
    if text is None:
        return None
    if not (match := re.fullmatch(r"([0-9]{1,6})(?::([0-9]{1,6}))?", text)):
        raise click.BadParameter("write a count, as in 2, or a range, as in 1:8")
    return int(match[1]), int(match[2] or match[1])


@click.command("serve")
@model_arguments
@click.option("--name", metavar="NAME", help="A single model's name; its folder's by default.")
@click.option("--host", default="127.0.0.1", show_default=True, help="The address to listen on.")
@click.option("--http-port", type=_PORT, default=8000, metavar="N", help="8000; 0 takes any.")
@click.option("--grpc-port", type=_PORT, default=8001, metavar="N", help="8001; 0 takes any.")
@backend_options()
@_setting(
    "max-batch-size", int, "N", f"Rows in a batch: {DEFAULT_BATCH_SIZE}, or 0 for no batching."
)
@_setting("max-batch-delay-ms", float, "MS", "How long a request may wait for others to join it.")
@_setting("workers", int, "N", "Runs of one model at a time.")
@_setting("max-queue", int, "N", "Requests that may wait for one model.")
@_setting("max-body-mb", float, "MIB", "The largest request, also after decompression.")
@_setting("max-run-mb", float, "MIB", "The memory that one run may take, on Linux.")
@_setting("timeout", float, "SECONDS", "How long a request may take.")
@_setting("drain-timeout", float, "SECONDS", "How long requests may still take after SIGTERM.")
@click.option(
    "--token",
    envvar="C2CONV_TOKEN",
    metavar="TEXT",
    help="Require this bearer token. The variable C2CONV_TOKEN keeps it out of process lists.",
)
@click.option("--allow-model-control", is_flag=True, help="Let clients load and unload models.")
@click.option("--log-requests", is_flag=True, help="Log each inference request.")
@click.option(
    "--in-process", is_flag=True, help="Run all models in one process. A crash then ends them all."
)
@click.option("--ray", "on_ray", is_flag=True, help="Serve the HTTP routes on Ray Serve.")
@click.option(
    "--replicas",
    metavar="N|MIN:MAX",
    callback=_parse_replicas,
    help="With --ray: how many; a range scales with the load.",
)
@click.option(
    "--ray-address", metavar="ADDRESS", help="With --ray: a cluster to join, and not a local one."
)
@click.option(
    "--ray-route", metavar="NAME", help="With --ray: serve under /NAME, beside other servers."
)
def command(
    model: ModelArguments,
    host: str,
    http_port: int,
    grpc_port: int,
    on_ray: bool,
    replicas: tuple[int, int] | None,
    ray_address: str | None,
    ray_route: str | None,
    **flags: Any,
) -> None:
    """Serve models over the Open Inference Protocol, to Triton's and KServe's clients.

    MODEL is one model, as a file or a folder, or a repository in Triton's layout: NAME/1/FILES.
    """
    from c2conv.runtime.file_access import files_are_allowed
    from c2conv.runtime.registry import KERNELS

    if (replicas or ray_address or ray_route) and not on_ray:
        raise click.UsageError("--replicas, --ray-address and --ray-route go with --ray")
    # A model's own process would not have the kernels that a script has registered in this one.
    flags["in_process"] |= KERNELS.has_custom_rules
    source = c2conv.Configured(model.path) if isinstance(model.path, str) else model.path
    settings = Settings(
        os.fspath(source),
        config=None if source.config is None else os.path.abspath(source.config),
        overrides=source.overrides,
        preprocess=source.preprocess,
        init_net=model.init_net,
        value_info=model.value_info,
        outputs=model.outputs,
        allow_files=files_are_allowed(),
        **flags,
    )
    os.environ.setdefault("C2CONV_CUDA_GRAPHS", "1")  # all threads of the process are ours
    _require("ray" if on_ray else "serve")
    if on_ray:
        from c2conv.serving.ray_cluster import serve_on_ray

        serve_on_ray(settings, host, http_port, replicas or (1, 1), ray_address, ray_route or "")
    else:
        from c2conv.serving.server import serve

        serve(settings, host, http_port, grpc_port)


def _require(extra: str) -> None:
    for package in (*_PACKAGES["serve"], *_PACKAGES[extra]):
        if importlib.util.find_spec(package) is None:
            raise Error(
                f"serving needs the package {package}. "
                f"Install c2conv with its extra: pip install 'c2conv[{extra}]'"
            )
