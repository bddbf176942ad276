"""The server's process: it listens, loads, serves, and drains on a signal."""

from __future__ import annotations

import asyncio
import ipaddress
import logging
import os
import signal
import socket
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import uvicorn
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

from c2conv.errors import Error
from c2conv.serving import grpc_api, http_api, isolation
from c2conv.serving.logs import log, logging_to_stderr
from c2conv.serving.memory import return_free_memory
from c2conv.serving.service import Service
from c2conv.serving.settings import Settings

_BACKLOG = 2048
_TRIM_SECONDS = 5
_MOST_HEADER_BYTES = 1 << 20
_KEEP_ALIVE_SECONDS = 75  # longer than load balancers keep a connection


def serve(settings: Settings, host: str, http_port: int, grpc_port: int) -> None:
    """Serve until SIGTERM or SIGINT, then drain and return. Port 0 means any free port."""
    with logging_to_stderr(), asyncio.Runner(loop_factory=_loop_factory()) as runner:
        service = Service(settings)
        try:
            runner.run(_run(service, host, http_port, grpc_port))
        finally:
            has_ended = service.repository.close(seconds=1)
            if not has_ended:
                isolation.kill_all()
        log("stopped")
        if not has_ended:  # nobody waits for that run, and an engine cannot be torn down under it
            os._exit(0)


def listen(host: str, port: int, settings: Settings) -> socket.socket:
    try:
        family, _, _, _, address = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)[0]
        listener = socket.create_server(address, family=family, backlog=_BACKLOG)
    except (OSError, UnicodeError) as error:
        reason = os.strerror(error.errno) if type(error) is OSError and error.errno else error
        raise Error(
            f"cannot listen on {host}:{port}: {reason}. Choose another --host or --http-port"
        ) from None
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    if settings.token is None and not ipaddress.ip_address(address[0]).is_loopback:
        message = "anyone who reaches this address may use the models. Set C2CONV_TOKEN"
        log("warning", logging.WARNING, message=message)
    return listener


def endpoint(host: str, port: int) -> str:
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"


@contextmanager
def on_stop_signal(stop: Callable[[], object]) -> Iterator[None]:
    """The first signal calls `stop`, and a second ends the process at once."""
    numbers = signal.SIGINT, signal.SIGTERM

    def handle(*_: object) -> None:
        for number in numbers:
            signal.signal(number, signal.SIG_DFL)
        stop()

    previous = {number: signal.signal(number, handle) for number in numbers}
    try:
        yield
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler)


def _loop_factory() -> Callable[[], asyncio.AbstractEventLoop] | None:
    try:
        import uvloop
    except ImportError:  # Windows has none
        return None
    return uvloop.new_event_loop


class _HttpProtocol(HttpToolsProtocol):
    """Limits the size of the headers and the time to read an answer, as uvicorn does not."""

    _header_bytes: int | None = 0  # None inside a body
    _abort: asyncio.TimerHandle | None = None

    def __init__(self, *args: Any, seconds_to_read: float, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self._seconds_to_read = seconds_to_read

    def pause_writing(self) -> None:
        super().pause_writing()
        if self._abort is None:
            self._abort = self.loop.call_later(self._seconds_to_read, self.transport.abort)

    def resume_writing(self) -> None:
        super().resume_writing()
        is_sending = self.cycle.response_started and not self.cycle.response_complete
        if not is_sending:
            self._stop_clock()

    def on_response_complete(self) -> None:
        if not self.flow.write_paused:
            self._stop_clock()
        super().on_response_complete()

    def connection_lost(self, exc: Exception | None) -> None:
        self._stop_clock()
        super().connection_lost(exc)

    def _stop_clock(self) -> None:
        if self._abort:
            self._abort.cancel()
        self._abort = None

    def data_received(self, data: bytes) -> None:
        if self._header_bytes is not None:
            self._header_bytes += len(data)
        super().data_received(data)
        if (self._header_bytes or 0) > _MOST_HEADER_BYTES:
            self.send_400_response("The headers are over the limit of 1 MiB.")

    def on_headers_complete(self) -> None:
        self._header_bytes = None
        super().on_headers_complete()

    def on_message_complete(self) -> None:
        self._header_bytes = 0
        super().on_message_complete()


class _HttpServer(uvicorn.Server):
    @contextmanager
    def capture_signals(self) -> Iterator[None]:
        yield  # one handler drains both protocols


async def _run(service: Service, host: str, http_port: int, grpc_port: int) -> None:
    settings, loop, stopping = service.settings, asyncio.get_running_loop(), asyncio.Event()
    with (
        listen(host, http_port, settings) as listener,
        on_stop_signal(lambda: loop.call_soon_threadsafe(stopping.set)),
    ):
        address, http_port = listener.getsockname()[:2]
        grpc_server = grpc_api.build_server(service)
        try:
            service.grpc_port = grpc_server.add_insecure_port(endpoint(address, grpc_port))
        except RuntimeError:
            raise Error(
                f"cannot listen on {host}:{grpc_port}. Choose another --grpc-port"
            ) from None
        config = uvicorn.Config(
            http_api.build_app(service),
            http=partial(_HttpProtocol, seconds_to_read=settings.timeout),  # type: ignore[arg-type]
            lifespan="off",
            ws="none",
            log_config=None,
            access_log=False,
            proxy_headers=False,
            server_header=False,
            backlog=_BACKLOG,
            timeout_keep_alive=_KEEP_ALIVE_SECONDS,
            timeout_graceful_shutdown=settings.drain_timeout,  # type: ignore[arg-type]
        )
        http_server = _HttpServer(config)
        await grpc_server.start()
        http_task = asyncio.create_task(http_server.serve([listener]))
        where: dict[str, Any] = {
            "http": f"http://{endpoint(address, http_port)}",
            "grpc": endpoint(address, service.grpc_port),
        }
        log("listening", **where)

        loading, stopped = (
            asyncio.create_task(service.start()),
            asyncio.create_task(stopping.wait()),
        )
        try:
            await asyncio.wait((loading, stopped), return_when=asyncio.FIRST_COMPLETED)
            if loading.done():
                loading.result()
                log("ready", **where, models=len(service.repository.models()))
                while not (await asyncio.wait([stopped], timeout=_TRIM_SECONDS))[0]:
                    return_free_memory()  # such as that of large answers
            log("draining")
        finally:
            loading.cancel()
            service.drain()
            http_server.should_exit = True
            await asyncio.gather(http_task, grpc_server.stop(settings.drain_timeout))
