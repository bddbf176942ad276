"""`c2conv serve --ray`: deploy the application on a local cluster, or on one of the user's."""

from __future__ import annotations

import asyncio
import dataclasses
import logging
import os
import re
import threading
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import Any
from unittest import mock

from c2conv.errors import Error
from c2conv.serving.logs import log, logging_to_stderr
from c2conv.serving.ray_app import application, check_deployable
from c2conv.serving.repository import Repository
from c2conv.serving.server import endpoint, listen, on_stop_signal
from c2conv.serving.settings import Settings
from c2conv.serving.shipping import Shipment

_NAMESPACE = "c2conv"
_ROUTE = re.compile(r"(?!(?:v2|metrics|status)\Z)\w[\w-]*", re.ASCII)  # none of a server's own
_OBJECT_STORE_BYTES = 256 << 20  # tensors reach a replica without passing through it
_LOCAL_CLUSTER = {
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # on any system, this keeps Ray on loopback
}


def serve_on_ray(
    settings: Settings,
    host: str,
    port: int,
    replicas: tuple[int, int],
    address: str | None,
    route: str = "",
) -> None:
    """Serve on the cluster at `address`, or else on a local one that ends with this call.

    With a `route`, all paths start with it, so that several servers can share a cluster.
    """
    if (route := route.strip("/")) and not _ROUTE.fullmatch(route):
        raise Error(
            f"--ray-route cannot be {route!r}. Use letters, digits, '-' and '_', and none of the "
            "server's own routes v2, metrics and status"
        )
    check_deployable(settings, *replicas)
    with logging_to_stderr():
        shipment = None
        if address is None:
            _try_loading(settings)
            os.environ.update(_LOCAL_CLUSTER)  # Ray reads them at its import
        elif os.path.exists(settings.path) and not address.startswith("ray://"):
            shipment = Shipment(settings)
        import ray
        from ray import serve
        from ray.serve.exceptions import RayServeException

        try:
            if address is None:
                with listen(host, port, settings) as probe:
                    host, port = probe.getsockname()[:2]
                _start_local_cluster()
            else:
                ray.init(address, namespace=_NAMESPACE, logging_level=logging.WARNING)
            app = application(settings, *replicas, shipment=shipment and ray.put(shipment))
            del shipment
            with _claimed(route) as name:
                serve.start(http_options={"host": host, "port": port})
                _serve_until_stopped(app, name, route)
        except (ConnectionError, RuntimeError, RayServeException) as error:
            lines = str(error).strip().splitlines()
            cause = lines[-1] if lines else repr(error)
            advice = " Choose another --ray-route" if "is being used by" in cause else ""
            raise Error(f"Ray cannot serve it: {cause}{advice}") from None
        finally:
            ray.shutdown()
        log("stopped")


@contextmanager
def _claimed(route: str) -> Iterator[str]:
    """Hold the name of the route's application, since Ray would let a second server replace it.

    Ray keeps the names of placement groups unique, and frees one when the process that made it
    ends. So an empty group serves as a lock, and a server that was killed can be started again.
    """
    import ray

    name = f"c2conv-{route}" if route else "c2conv"
    try:
        lock = ray.util.placement_group([{"memory": 1}], name=name)
    except ray.exceptions.RaySystemError as error:
        if "already exists" not in str(error):
            raise
        raise Error(
            f"another server on this cluster answers at '/{route}'. "
            "Stop that one, or give this one its own path with --ray-route"
        ) from None
    yield name
    ray.util.remove_placement_group(lock)


def _serve_until_stopped(app: Any, name: str, route: str) -> None:
    import ray
    from ray import serve
    from ray.serve.context import _get_global_client

    stopping = threading.Event()
    try:
        serve.run(app, name=name, route_prefix=f"/{route}")
        with on_stop_signal(stopping.set):
            # All applications share the address that Serve was first started with.
            proxy = _get_global_client().http_config
            url = f"http://{endpoint(proxy.host, proxy.port)}/{route}".rstrip("/")
            log("ready", http=url, ray=ray.get_runtime_context().gcs_address, application=name)
            while not stopping.wait(0.5):
                pass
            log("draining")
    finally:
        serve.delete(name)  # a failed application would keep its route too


def _try_loading(settings: Settings) -> None:
    """Load the models once here, so a broken one gives one error and not one per replica."""
    repository = Repository(dataclasses.replace(settings, in_process=True))
    try:
        asyncio.run(repository.load_all())
    finally:
        repository.close(seconds=1)


def without_metadata_query() -> AbstractContextManager[object]:
    """Keep a head node that starts in this block from asking the clouds' metadata addresses.

    With no dashboard and no usage statistics, Ray still starts the dashboard's process, only to
    find out where it runs. It has no switch for that.
    """
    return mock.patch("ray._private.node.Node.start_api_server")


def _start_local_cluster() -> None:
    import ray

    with without_metadata_query():
        ray.init(
            "local",
            include_dashboard=False,
            object_store_memory=_OBJECT_STORE_BYTES,
            logging_level=logging.WARNING,
        )
