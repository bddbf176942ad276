"""The operations that HTTP and gRPC share. They return the protocol's objects as dicts."""

from __future__ import annotations

import asyncio
import hmac
from collections import Counter
from collections.abc import Awaitable, Callable, Collection, Iterator
from concurrent.futures import ThreadPoolExecutor
from time import perf_counter_ns
from typing import Any, Self, TypeVar

from prometheus_client import CollectorRegistry, Metric, ProcessCollector, generate_latest

from c2conv.serving import statistics
from c2conv.serving.logs import log
from c2conv.serving.model import ServedModel
from c2conv.serving.refusals import RequestError, Status
from c2conv.serving.repository import Repository
from c2conv.serving.settings import MEBIBYTE, Settings
from c2conv.serving.shipping import Shipment
from c2conv.serving.tensors import Reply, Request
from c2conv.version import __version__

T = TypeVar("T")

_EXTENSIONS = ["binary_tensor_data", "model_configuration", "model_repository", "statistics"]
_SLOW_ELEMENTS = 1 << 14
SMALL_ANSWER_BYTES = 1 << 16
"""An answer up to this size fits in a connection's buffers, and is not counted or refused."""


class Service:
    """The server's state. Only the event loop calls it, so it needs no locks."""

    def __init__(self, settings: Settings, shipment: Shipment | None = None) -> None:
        self.settings = settings
        self.repository = Repository(settings, shipment)
        self.is_serving = False
        """Whether each model has had its first load, failed or not, and no drain has begun."""
        self.held_bytes = 0
        self.unsent_bytes = 0
        self.grpc_port = 0  # the server sets it once it listens
        self.responses: Counter[tuple[str, str]] = Counter()
        # One thread, since parsed JSON is large and the parsers hold the interpreter's lock anyway.
        self._codec = ThreadPoolExecutor(1, "c2conv-codec")
        self._registry = CollectorRegistry()
        self._registry.register(self)
        ProcessCollector(registry=self._registry)

    @property
    def is_ready(self) -> bool:
        return self.is_serving and self.repository.is_ready

    async def start(self) -> None:
        await self.repository.load_all()
        self.is_serving = True

    def drain(self) -> None:
        self.is_serving = False
        for model in self.repository.models():
            model.scheduler.flush()

    def authorize(self, header: str | None) -> None:
        if (token := self.settings.token) is None:
            return
        scheme, _, given = (header or "").partition(" ")
        matches = hmac.compare_digest(given.strip().encode(errors="replace"), token.encode())
        if scheme.lower() != "bearer" or not matches:
            cause = "the token is wrong" if header else "this server needs a token"
            raise RequestError(
                f"{cause}. Send the header 'Authorization: Bearer TOKEN'", Status.UNAUTHENTICATED
            )

    def metadata(self) -> dict[str, Any]:
        return {"name": "c2conv", "version": __version__, "extensions": _EXTENSIONS}

    def is_model_ready(self, name: str, version: str) -> bool:
        try:
            return self.repository.find(name, version).problem is None
        except RequestError:
            return False

    def hold_answer(self, count: int) -> Callable[..., None]:
        """Count an answer's bytes as unsent, and return the function that releases them."""
        self.unsent_bytes += count

        def release(*_: object) -> None:
            self.unsent_bytes -= count

        return release

    def model_metadata(self, name: str, version: str) -> dict[str, Any]:
        metadata = self.repository.find(name, version).metadata()
        return metadata | {"versions": [model.version for model in self.repository.models(name)]}

    def model_config(self, name: str, version: str) -> dict[str, Any]:
        return self.repository.find(name, version).config()

    def statistics(self, name: str, version: str) -> dict[str, Any]:
        return {
            "model_stats": [
                {"name": model.name, "version": model.version, **model.statistics.report()}
                for model in self.repository.models(name, version)
            ]
        }

    def index(self, only_ready: bool) -> list[dict[str, Any]]:
        return [e for e in self.repository.index() if e["state"] == "READY" or not only_ready]

    def status(self) -> dict[str, Any]:
        """Return the data of the status page."""
        return {
            "version": __version__,
            "ready": self.is_ready,
            "models": [model.status() for model in self.repository.models()],
            "problems": [entry for entry in self.repository.index() if "reason" in entry],
        }

    async def load(self, name: str, parameters: Collection[str]) -> None:
        self._require_control()
        if parameters:
            raise RequestError("a load takes no config and no files. Put them in the repository")
        await _shielded(self.repository.load(name))

    async def unload(self, name: str) -> None:
        self._require_control()
        await _shielded(self.repository.unload(name))

    def _require_control(self) -> None:
        if not self.settings.allow_model_control:
            raise RequestError(
                "load and unload are off. Start the server with --allow-model-control",
                Status.PERMISSION_DENIED,
            )

    async def run_codec(self, elements: int, function: Callable[[], T]) -> T:
        """Encode or decode `elements` values with `function`, in a thread if they are many."""
        if elements < _SLOW_ELEMENTS:
            return function()
        return await asyncio.wrap_future(self._codec.submit(function))

    def metrics(self) -> bytes:
        return generate_latest(self._registry)

    def collect(self) -> Iterator[Metric]:
        """Return the metrics. The Prometheus registry calls this."""
        models = self.repository.models()
        samples = [(m.name, m.version, m.statistics, m.scheduler.waiting) for m in models]
        return statistics.metrics(samples, self.responses, self.held_bytes + self.unsent_bytes)


async def _shielded(change: Awaitable[None]) -> None:
    """Finish a load or an unload even if the client that asked for it disconnects."""
    task = asyncio.ensure_future(change)
    task.add_done_callback(lambda task: task.cancelled() or task.exception())
    await asyncio.shield(task)


class RequestTracker:
    """Enforces one request's deadline and memory limits, and records how it ended."""

    def __init__(self, service: Service, protocol: str) -> None:
        self._service = service
        self._protocol = protocol
        self._started_ns = perf_counter_ns()
        self._seconds = service.settings.timeout
        self._deadline = asyncio.timeout(self._seconds)
        self.held = 0
        self._release_answer: Callable[[], None] = lambda: None
        self._model: ServedModel | None = None
        self._id = ""

    async def __aenter__(self) -> Self:
        await self._deadline.__aenter__()
        return self

    async def __aexit__(self, kind: Any, error: BaseException | None, traceback: Any) -> None:
        self._service.held_bytes -= self.held
        self._release_answer()
        try:
            await self._deadline.__aexit__(kind, error, traceback)
        except TimeoutError:
            self._record(Status.DEADLINE_EXCEEDED.name)
            cause = f"the request timed out after {self._seconds:g} s"
            raise RequestError(cause, Status.DEADLINE_EXCEEDED) from None
        if isinstance(error, Exception):
            self._record(
                (error.status if isinstance(error, RequestError) else Status.INTERNAL).name
            )
        else:
            self._record(Status.CANCELLED.name if error else "OK")

    def reserve_bytes(self, count: int) -> None:
        """Count bytes of the body against the limits, and refuse the request if it passes one."""
        service, settings = self._service, self._service.settings
        self.check_size(self.held + count)
        if service.held_bytes + count > settings.max_held_bytes:
            raise RequestError(
                f"the server holds all the {settings.max_held_bytes / MEBIBYTE:g} MiB of requests "
                "that it may. Retry later",
                Status.UNAVAILABLE,
            )
        self.held += count
        service.held_bytes += count

    def check_size(self, count: int) -> None:
        if count > (settings := self._service.settings).max_body_bytes:
            raise RequestError(
                f"the request is over the limit of {settings.max_body_mb:g} MiB (--max-body-mb)",
                Status.RESOURCE_EXHAUSTED,
            )

    def admit(self, name: str, version: str) -> None:
        """Refuse a request for an unknown model or a full queue, before its body is decoded."""
        self._model = self._service.repository.find(name, version)
        self._model.require_room()

    async def infer(self, name: str, version: str, request: Request) -> Reply:
        self._id = request.id
        if request.timeout < self._seconds:
            when = (self._deadline.when() or 0) - self._seconds + request.timeout
            self._seconds = request.timeout
            self._deadline.reschedule(when)
        self._model = self._service.repository.find(name, version)  # a load may have replaced it
        reply = await self._model.infer(request)
        self._reserve_answer(sum(output.array.nbytes for output in reply.outputs))
        return reply

    def _reserve_answer(self, count: int) -> None:
        """Count an answer while it is encoded. One that is over the limit by itself goes alone."""
        if count <= SMALL_ANSWER_BYTES:
            return
        service, most = self._service, self._service.settings.max_held_bytes
        if service.unsent_bytes and service.unsent_bytes + count > most:
            raise RequestError(
                f"the server holds all the {most / MEBIBYTE:g} MiB of unsent answers that it may. "
                "Retry later",
                Status.UNAVAILABLE,
            )
        self._release_answer = service.hold_answer(count)

    def _record(self, status: str) -> None:
        if (model := self._model) is None:
            return
        ns = perf_counter_ns() - self._started_ns
        model.statistics.add_request(ns, succeeded=status == "OK")
        if self._service.settings.log_requests:
            log(
                "request",
                protocol=self._protocol,
                model=model.name,
                version=model.version,
                id=self._id[:200],
                status=status,
                ms=round(ns / 1e6, 2),
            )
