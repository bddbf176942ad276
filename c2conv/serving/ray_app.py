"""The HTTP routes on Ray Serve: `serve run c2conv.serving.ray_app:build path=MODEL`."""

from __future__ import annotations

import dataclasses
import ipaddress
import json
import math
import os
import time
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

from starlette.requests import Request
from starlette.responses import Response
from starlette.types import ASGIApp, Receive, Scope, Send

from c2conv.errors import Error, listed
from c2conv.serving.http_api import build_app
from c2conv.serving.isolation import grace_seconds
from c2conv.serving.server import endpoint
from c2conv.serving.service import Service
from c2conv.serving.settings import Settings

if TYPE_CHECKING:
    from ray.serve import Application

DEPLOYMENT = "c2conv"
_MOST_REQUESTS_PER_REPLICA = 64
_AUTOSCALING = {"target_ongoing_requests": 16, "look_back_period_s": 12, "upscale_delay_s": 2}
_TEXT_FIELDS = ("path", "name", "init_net", "token")
# Ray gives up on a replica after three checks fail. Its own 30 s would hide a lost node for long.
_HEALTH_CHECK = {"health_check_period_s": 2, "health_check_timeout_s": 5}


class _Delegated(Response):
    """A response that hands the request to our own routes. Ray calls it as an ASGI app."""

    def __init__(self, app: ASGIApp) -> None:
        super().__init__()
        self._app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        await self._app(scope, receive, send)


class Replica:
    """A server without a socket of its own. Ray sends it requests once its models are warm."""

    async def __init__(self, settings: Settings, shipments: Sequence[Any]) -> None:  # type: ignore[misc]
        _keep_to_loopback()
        # Ray replaces a replica that crashes, so its models need no processes of their own.
        settings = dataclasses.replace(settings, in_process=True)
        self._service = Service(settings, await shipments[0] if shipments else None)
        await self._service.start()
        self._app = build_app(self._service)
        self._stuck_since = math.inf

    async def check_health(self) -> None:
        """Have Ray replace this replica if a run has ignored its cancellation for too long."""
        now, models = time.monotonic(), self._service.repository.models()
        is_stuck = any(model.problem for model in models)
        self._stuck_since = min(self._stuck_since, now) if is_stuck else math.inf
        if now - self._stuck_since > grace_seconds(self._service.settings):
            raise Error("a model is stuck in a run that has passed its deadline")

    async def __call__(self, request: Request) -> Response:
        return _Delegated(self._app)


def _keep_to_loopback() -> None:
    """On a local cluster, bind a replica's internal port to loopback.

    The port accepts pickles, and Ray would open it on every interface.
    """
    import ray
    from ray.serve._private import replica

    if ipaddress.ip_address(node := ray.util.get_node_ip_address()).is_loopback:
        add_port = replica.add_port_to_grpc_server
        replica.add_port_to_grpc_server = lambda server, _: add_port(server, endpoint(node, 0))


def check_deployable(settings: Settings, min_replicas: int, max_replicas: int) -> None:
    if settings.allow_model_control:
        raise Error("on Ray, a load would reach one replica only. Deploy again to change models")
    if not 1 <= min_replicas <= max_replicas:
        raise Error(f"replicas must be 1 or more, least first, not {min_replicas}:{max_replicas}")


def application(
    settings: Settings, min_replicas: int = 1, max_replicas: int = 1, shipment: Any = None
) -> Application:
    """Build the Ray application.

    `shipment` is Ray's reference to a `Shipment`. Without it, each node reads the models' files.
    """
    check_deployable(settings, min_replicas, max_replicas)
    from ray import serve

    # Ray books these cores for a replica, so an engine must not take all of the node's.
    options = {**settings.options, "threads": settings.options.get("threads") or 1}
    uses_gpu = options.get("device", "cpu") != "cpu"
    init_net = settings.init_net and os.path.abspath(settings.init_net)
    settings = dataclasses.replace(
        settings, path=os.path.abspath(settings.path), init_net=init_net, options=options
    )
    scaling: dict[str, Any] = {"num_replicas": min_replicas}
    if min_replicas < max_replicas:
        bounds = {"min_replicas": min_replicas, "max_replicas": max_replicas}
        scaling = {"autoscaling_config": _AUTOSCALING | bounds}
    deployment = serve.deployment(
        name=DEPLOYMENT,
        max_ongoing_requests=_MOST_REQUESTS_PER_REPLICA,
        max_queued_requests=settings.max_queue,
        graceful_shutdown_timeout_s=settings.drain_timeout,
        max_constructor_retry_count=3,
        logging_config={"enable_access_log": settings.log_requests},
        ray_actor_options={
            "num_cpus": options["threads"] * settings.workers,
            "num_gpus": int(uses_gpu),
        },
        **_HEALTH_CHECK,
        **scaling,
    )
    # Inside a list the reference stays one, and the models stay out of Ray's checkpoints.
    return deployment(Replica).bind(settings, [shipment] if shipment else [])


def build(arguments: Mapping[str, Any]) -> Application:
    """Build the application for `serve run`, from Settings' fields and min/max_replicas."""
    fields = {field.name: field for field in dataclasses.fields(Settings)}
    known = [*fields, "min_replicas", "max_replicas"]
    if "path" not in arguments or not set(known).issuperset(arguments):
        raise Error(f"the application needs 'path', and takes only {listed(known, len(known))}")
    values: dict[str, Any] = {"token": os.environ.get("C2CONV_TOKEN")} | {
        name: value if name in _TEXT_FIELDS else _parsed(name, value)
        for name, value in arguments.items()
    }
    least = values.pop("min_replicas", 1)
    most = values.pop("max_replicas", least)
    return application(Settings(**values), least, most)


def _parsed(name: str, value: Any) -> Any:
    """Convert an argument from Ray's command line, where every value is text."""
    try:
        return json.loads(value) if isinstance(value, str) else value
    except ValueError:
        raise Error(f"the argument {name} must be JSON, not {value!r}") from None
