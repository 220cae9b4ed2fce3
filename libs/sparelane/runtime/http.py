"""Serves an ASGI application beside the gRPC server."""

import asyncio
from typing import Any

from granian.constants import Interfaces
from granian.http import HTTP1Settings, HTTP2Settings
from granian.server.embed.asyncio import Server

from sparelane.runtime.faults import together
from sparelane.runtime.service import Service
from sparelane.runtime.settings import Environment

_DRAIN_SECONDS = 3
# They are read before anything can refuse the request.
_HEADERS_BYTES_MAX = 64 * 2**10


class HttpSettings(Environment):
    http_listen: str


def serve_http(service: Service, app: Any) -> None:
    host, _, port = HttpSettings().http_listen.rpartition(":")
    server = Server(
        app,
        address=host,
        port=int(port),
        interface=Interfaces.ASGINL,
        websockets=False,
        backlog=4096,
        http1_settings=HTTP1Settings(max_buffer_size=_HEADERS_BYTES_MAX),
        http2_settings=HTTP2Settings(max_headers_size=_HEADERS_BYTES_MAX),
        log_enabled=False,
    )
    listening = asyncio.Event()
    server.on_startup(listening.set)
    running: list[asyncio.Task[None]] = []

    async def start() -> None:
        running.append(asyncio.create_task(server.serve()))
        await together(listening.wait(), asyncio.shield(running[0]))

    async def stop() -> None:
        server.stop()  # type: ignore[no-untyped-call]
        await asyncio.wait(running, timeout=_DRAIN_SECONDS)

    service.on_start.append(start)
    service.on_stop.append(stop)
