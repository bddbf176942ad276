"""The HTTP routes, as an ASGI application."""

from __future__ import annotations

import asyncio
import zlib
from collections.abc import AsyncIterator, Awaitable, Callable
from importlib import resources
from typing import Any, TypeAlias

import orjson
from prometheus_client import CONTENT_TYPE_LATEST
from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response
from starlette.routing import Route
from starlette.types import Receive, Scope, Send

from c2conv.netdef.blobs import STRING
from c2conv.serving import http_codec
from c2conv.serving.http_codec import JSON_LENGTH_HEADER
from c2conv.serving.refusals import RequestError, Status, as_refusal
from c2conv.serving.service import SMALL_ANSWER_BYTES, RequestTracker, Service
from c2conv.serving.settings import MEBIBYTE
from c2conv.serving.tensors import Reply

Handler: TypeAlias = Callable[[Request], Awaitable[Response]]

_WINDOW_BITS = {"gzip": 16 + zlib.MAX_WBITS, "deflate": zlib.MAX_WBITS}
_PIECE_BYTES = 1 << 18
_PAGE_FILES = {
    "/": ("index.html", "text/html"),
    "/page.js": ("page.js", "text/javascript"),
    "/page.css": ("page.css", "text/css"),
}
_PAGE_HEADERS = {
    "content-security-policy": "default-src 'self'; img-src data:; frame-ancestors 'none'",
    "x-content-type-options": "nosniff",
}
_REFUSAL_HEADERS = {
    Status.UNAUTHENTICATED: {"www-authenticate": "Bearer"},
    Status.UNAVAILABLE: {"retry-after": "1"},
}


def build_app(service: Service) -> Starlette:
    api = _Api(service)

    def for_model(suffix: str, handler: Handler, method: str = "GET") -> list[Route]:
        paths = "/v2/models/{name}", "/v2/models/{name}/versions/{version}"
        return [api.route(path + suffix, handler, method) for path in paths]

    def answering(function: Callable[..., Any]) -> Handler:
        async def handler(request: Request) -> Response:
            return _json(function(*_address(request)))

        return handler

    routes = [
        *for_model("/infer", api.infer, "POST"),
        api.route("/v2/health/live", api.live, is_open=True),
        api.route("/v2/health/started", api.started, is_open=True),
        api.route("/v2/health/ready", api.ready, is_open=True),
        api.route("/v2", answering(lambda *_: service.metadata())),
        api.route("/v2/models/stats", answering(service.statistics)),
        *for_model("", answering(service.model_metadata)),
        *for_model("/ready", api.model_ready),
        *for_model("/config", answering(service.model_config)),
        *for_model("/stats", answering(service.statistics)),
        api.route("/v2/repository/index", api.index, "POST"),
        api.route("/v2/repository/models/{name}/load", api.load, "POST"),
        api.route("/v2/repository/models/{name}/unload", api.unload, "POST"),
        api.route("/metrics", api.metrics),
        api.route("/status", answering(lambda *_: service.status())),
        *(api.route(path, _page(*file), is_open=True) for path, file in _PAGE_FILES.items()),
    ]
    return Starlette(routes=routes, exception_handlers={HTTPException: _no_route})


class _Answer(Response):
    """An answer that goes out piece by piece, and counts as unsent until its last piece."""

    def __init__(self, service: Service, body: bytes, json_length: int | None) -> None:
        if json_length is None:
            super().__init__(body, media_type="application/json")
        else:
            headers = {JSON_LENGTH_HEADER: str(json_length)}
            super().__init__(body, headers=headers, media_type="application/octet-stream")
        self._service = service

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if (size := len(self.body)) <= SMALL_ANSWER_BYTES:
            return await super().__call__(scope, receive, send)
        release = self._service.hold_answer(size)
        try:
            await send({"type": "http.response.start", "status": 200, "headers": self.raw_headers})
            for start in range(0, size, _PIECE_BYTES):
                end = start + _PIECE_BYTES
                piece = self.body[start:end]
                await send({"type": "http.response.body", "body": piece, "more_body": end < size})
        finally:
            release()


class _Api:
    def __init__(self, service: Service) -> None:
        self._service = service

    def route(
        self, path: str, handler: Handler, method: str = "GET", *, is_open: bool = False
    ) -> Route:
        """Make a route. An open one needs no token, which suits health probes and static files."""

        async def endpoint(request: Request) -> Response:
            try:
                if not is_open:
                    self._service.authorize(request.headers.get("authorization"))
                if method == "POST":
                    _refuse_other_sites(request)
                response, status = await handler(request), "OK"
            except Exception as error:
                refusal = as_refusal(error)
                code, headers = refusal.status.value, _REFUSAL_HEADERS.get(refusal.status)
                response, status = (
                    _json({"error": str(refusal)}, code, headers),
                    refusal.status.name,
                )
            self._service.responses["http", status] += 1
            return response

        return Route(path, endpoint, methods=[method])

    async def live(self, request: Request) -> Response:
        return _json({"live": True})

    async def started(self, request: Request) -> Response:
        is_serving = self._service.is_serving
        return _json({"started": is_serving}, 200 if is_serving else Status.UNAVAILABLE.value)

    async def ready(self, request: Request) -> Response:
        is_ready = self._service.is_ready
        return _json({"ready": is_ready}, 200 if is_ready else Status.UNAVAILABLE.value)

    async def model_ready(self, request: Request) -> Response:
        model = self._service.repository.find(*_address(request))
        if problem := model.problem:
            body = {"name": model.name, "ready": False, "error": problem}
            return _json(body, Status.UNAVAILABLE.value)
        return _json({"name": model.name, "ready": True})

    async def metrics(self, request: Request) -> Response:
        return Response(self._service.metrics(), media_type=CONTENT_TYPE_LATEST)

    async def index(self, request: Request) -> Response:
        only_ready = http_codec.json_field(await self._options(request), "ready", False)
        return _json(self._service.index(only_ready))

    async def load(self, request: Request) -> Response:
        parameters = http_codec.json_field(await self._options(request), "parameters", {})
        await self._service.load(request.path_params["name"], parameters)
        return _json({})

    async def unload(self, request: Request) -> Response:
        await self._service.unload(request.path_params["name"])
        return _json({})

    async def _options(self, request: Request) -> dict[str, Any]:
        async with RequestTracker(self._service, "http") as tracker:
            body = await _read(request, tracker)
            self._check_json_length(len(body))
            return http_codec.parse_object(body or b"{}")

    async def infer(self, request: Request) -> Response:
        service, (name, version) = self._service, _address(request)
        async with RequestTracker(service, "http") as tracker:
            tracker.admit(name, version)
            body = await _read(request, tracker)
            length = _count(request, JSON_LENGTH_HEADER, len(body))
            if length > len(body):
                raise RequestError(f"{JSON_LENGTH_HEADER} is {length}; the body has {len(body)}")
            self._check_json_length(length)
            has_strings = body.find(b'"BYTES"', 0, length) >= 0
            asked, formats = await service.run_codec(
                (len(body) if has_strings else length) // 4,
                lambda: http_codec.decode(body, length, service.settings.max_body_bytes),
            )
            reply = await _while_connected(request, tracker.infer(name, version, asked))
            slow = [o for o in reply.outputs if o.array.dtype == STRING or not formats.is_binary(o)]
            answer, json_length = await service.run_codec(
                sum(output.array.size for output in slow),
                lambda: http_codec.encode(reply, asked.id, formats),
            )
        return _Answer(service, answer, json_length)

    def _check_json_length(self, length: int) -> None:
        if length > (most := self._service.settings.max_json_bytes):
            raise RequestError(
                f"the JSON is over its limit of {most / MEBIBYTE:g} MiB, a quarter of "
                "--max-body-mb. Send the tensors as binary data",
                Status.RESOURCE_EXHAUSTED,
            )


def _json(content: Any, status: int = 200, headers: dict[str, str] | None = None) -> Response:
    return Response(orjson.dumps(content), status, headers, "application/json")


def _address(request: Request) -> tuple[str, str]:
    return request.path_params.get("name", ""), request.path_params.get("version", "")


def _page(name: str, media_type: str) -> Handler:
    content = resources.files("c2conv.serving").joinpath("page", name).read_bytes()

    async def handler(request: Request) -> Response:
        return Response(content, headers=_PAGE_HEADERS, media_type=media_type)

    return handler


async def _no_route(request: Request, error: Exception) -> Response:
    assert isinstance(error, HTTPException)
    cause = f"{error.detail.lower()}: {request.method} {request.scope['path'][:200]!r}"
    return _json({"error": cause}, error.status_code, dict(error.headers or {}))


def _refuse_other_sites(request: Request) -> None:
    """Refuse cross-site requests, since any web page can make a browser POST to loopback."""
    if request.headers.get("sec-fetch-site") in ("cross-site", "same-site"):
        raise RequestError(
            "pages of other sites may not call this server", Status.PERMISSION_DENIED
        )


def _count(request: Request, header: str, default: int) -> int:
    text = request.headers.get(header)
    if text is not None and not (text.isascii() and text.isdecimal() and len(text) <= 20):
        raise RequestError(f"the header {header} must be a number of bytes, not {text!r}")
    return default if text is None else int(text)


async def _read(request: Request, tracker: RequestTracker) -> bytes:
    tracker.check_size(_count(request, "content-length", 0))
    pieces: AsyncIterator[bytes] = request.stream()
    if (encoding := request.headers.get("content-encoding", "identity").lower()) != "identity":
        pieces = _inflated(pieces, encoding, tracker)
    body = []
    try:
        async for piece in pieces:
            tracker.reserve_bytes(len(piece))
            body.append(piece)
    except ClientDisconnect:
        raise RequestError("the client left", Status.CANCELLED) from None
    return b"".join(body)


async def _inflated(
    pieces: AsyncIterator[bytes], encoding: str, tracker: RequestTracker
) -> AsyncIterator[bytes]:
    """Decompress a body piece by piece, so that a compression bomb stops at the size limit."""
    if encoding not in _WINDOW_BITS:
        raise RequestError(f"the Content-Encoding {encoding!r} is unknown. Use gzip or deflate")
    inflater, received = zlib.decompressobj(_WINDOW_BITS[encoding]), 0
    try:
        async for piece in pieces:
            tracker.check_size(received := received + len(piece))
            while inflated := inflater.decompress(piece, MEBIBYTE):
                yield inflated
                piece = inflater.unconsumed_tail
                await asyncio.sleep(0)
            if inflater.unused_data:
                raise zlib.error("bytes follow its end")
        if not inflater.eof:
            raise zlib.error("it is cut short")
    except zlib.error as error:
        raise RequestError(f"the body is not valid {encoding}: {error}") from None


async def _while_connected(request: Request, inference: Awaitable[Reply]) -> Reply:
    """Await an inference, and cancel it if the client disconnects.

    The body has been read, so the connection's next message can only be the disconnect.
    """
    work, leaving = asyncio.ensure_future(inference), asyncio.ensure_future(request.receive())
    try:
        await asyncio.wait((work, leaving), return_when=asyncio.FIRST_COMPLETED)
        if not work.done():
            raise RequestError("the client left", Status.CANCELLED)
        return work.result()
    finally:
        work.cancel()
        leaving.cancel()
