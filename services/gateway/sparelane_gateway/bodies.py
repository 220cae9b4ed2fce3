"""Lets a request in if there is room for it, and reads its body, up to a limit."""

import asyncio
from contextlib import ExitStack, suppress
from typing import Final

from starlette.requests import ClientDisconnect, Request
from starlette.types import ASGIApp, Receive, Scope, Send

from sparelane.refusal import Refusal
from sparelane.runtime.limits import BODY_BYTES_MAX, Room, weigh
from sparelane_gateway.problems import HttpRefusal, respond

# A body that trickles in holds room all the while.
BODY_SECONDS_MAX: Final = 60
# A connection that is closed while its client is still sending is reset, and the refusal is lost.
_DISCARD_BYTES_MAX: Final = 16 * BODY_BYTES_MAX


class Admission:
    """Stands before every route and page. It comes before authentication, which is work too."""

    def __init__(self, app: ASGIApp) -> None:
        self._app = app
        self._room = Room()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        request = Request(scope, receive)
        # Without a key, each part of the site has a share: payers do not crowd out webhooks.
        holder = request.headers.get("authorization") or scope["path"][1:].partition("/")[0]
        with ExitStack() as held:
            try:
                held.enter_context(self._room.hold(holder, weigh(_length(request))))
            except Refusal as refusal:
                await discard_body(request)
                await (await respond(request, refusal))(scope, receive, send)
            else:
                await self._app(scope, receive, send)


def _length(request: Request) -> int:
    """The most of the body that will be in memory at once."""
    if (stated := request.headers.get("content-length", "")).isdecimal():
        return min(int(stated), BODY_BYTES_MAX)
    is_chunked = "transfer-encoding" in request.headers
    may_stream = request.scope["http_version"] == "2" and request.method == "POST"
    return BODY_BYTES_MAX if is_chunked or may_stream else 0


async def read_body(request: Request) -> bytes:
    body, size = await _read(request, keep_bytes=_length(request))
    if size > len(body):
        raise HttpRefusal(413, "BODY_TOO_LARGE", f"The body may be {BODY_BYTES_MAX} bytes at most.")
    return bytes(body)


async def discard_body(request: Request) -> None:
    """So that a client which is still sending gets to read its refusal."""
    with suppress(HttpRefusal):
        await _read(request, keep_bytes=0)


async def _read(request: Request, *, keep_bytes: int) -> tuple[bytearray, int]:
    body, size = bytearray(), 0
    try:
        async with asyncio.timeout(BODY_SECONDS_MAX):
            async for chunk in request.stream():
                size += len(chunk)
                if size <= keep_bytes:
                    body += chunk
                elif size > _DISCARD_BYTES_MAX:
                    break
    except (TimeoutError, ClientDisconnect):
        detail = f"The whole body must arrive within {BODY_SECONDS_MAX} seconds."
        raise HttpRefusal(408, "BODY_TOO_SLOW", detail) from None
    return body, size
