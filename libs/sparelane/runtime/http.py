"""Serves an ASGI application beside the gRPC server."""

import asyncio
from pathlib import Path
from typing import Any, Final

from granian.constants import Interfaces, SSLProtocols
from granian.http import HTTP1Settings, HTTP2Settings
from granian.server.embed.asyncio import Server

from sparelane.runtime import tls
from sparelane.runtime.faults import together, wait
from sparelane.runtime.service import Service
from sparelane.runtime.settings import Environment, Misconfigured

# They are read before anything can refuse the request.
_HEADERS_BYTES_MAX: Final = 64 * 2**10
# For a request that granian has read to reach the application, and an answer to reach the wire.
_SETTLE_SECONDS: Final = 0.1


class HttpSettings(Environment):
    http_listen: str
    http_tls_dir: Path | None = None


class _Counted:
    """Embedded granian stops listening when told to, but does not wait for its requests."""

    def __init__(self, app: Any) -> None:
        self._app = app
        self._in_flight = 0
        self._ended = asyncio.Event()

    async def __call__(self, *connection: Any) -> None:
        self._in_flight += 1
        try:
            await self._app(*connection)
        finally:
            self._in_flight -= 1
            self._ended.set()

    async def until_idle(self) -> None:
        while await wait(self._ended, _SETTLE_SECONDS) or self._in_flight:
            pass


def http_server(app: Any, address: str, folder: Path | None = None) -> Server:
    """`folder` holds its certificate."""
    host, _, port = address.rpartition(":")
    return Server(
        app,
        address=host.strip("[]"),
        port=int(port),
        interface=Interfaces.ASGINL,
        websockets=False,
        backlog=4096,
        http1_settings=HTTP1Settings(max_buffer_size=_HEADERS_BYTES_MAX),
        http2_settings=HTTP2Settings(max_headers_size=_HEADERS_BYTES_MAX),
        log_enabled=False,
        ssl_cert=folder / tls.CERTIFICATE_FILE if folder else None,
        ssl_key=folder / tls.KEY_FILE if folder else None,
        # Merchants' older systems have no TLS 1.3.
        ssl_protocol_min=SSLProtocols.tls12,
    )


def serve_http(service: Service, app: Any) -> None:
    settings = HttpSettings()
    folder = settings.http_tls_dir
    if folder:
        certificates = tls.Certificates(folder, "SPARELANE_HTTP_TLS_DIR", mutual=False)
        service.loops["HTTP certificate"] = certificates.watch
        # A new worker reads the files and listens beside the old one, which then drains.
        certificates.on_change.append(lambda: server.reload())  # type: ignore[no-untyped-call]
    elif not tls.is_loopback(settings.http_listen):
        raise Misconfigured(
            "SPARELANE_HTTP_LISTEN is not on loopback, so it needs TLS: set SPARELANE_HTTP_TLS_DIR."
        )
    server = http_server(counted := _Counted(app), settings.http_listen, folder)
    listening = asyncio.Event()
    server.on_startup(listening.set)
    running: list[asyncio.Task[None]] = []

    async def start() -> None:
        running.append(asyncio.create_task(server.serve()))
        await together(listening.wait(), asyncio.shield(running[0]))

    async def finish() -> None:
        await asyncio.wait(running)
        await counted.until_idle()

    async def drain() -> None:
        server.stop()  # type: ignore[no-untyped-call]
        await together(finish(), asyncio.sleep(service.settings.drain_seconds))

    service.on_start.append(start)
    service.on_drain.append(drain)
