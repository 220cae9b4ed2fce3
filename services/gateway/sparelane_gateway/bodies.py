"""Lets a request in if there is room for it, and reads its body, up to a limit."""

import asyncio
import time
from contextlib import ExitStack, suppress
from typing import Final

from starlette.requests import ClientDisconnect, Request
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from sparelane.refusal import Refusal
from sparelane.runtime.limits import BODY_BYTES_MAX, Room, weigh
from sparelane_gateway.problems import HttpRefusal, respond

# A body that trickles in holds room all the while. A long one earns more time as it arrives.
BODY_SECONDS: Final = 30
_SLOWEST_BYTES_PER_SECOND: Final = 16 * 2**10
# A connection that is closed while its client is still sending is reset, and the refusal is lost.
_DISCARD_BYTES_MAX: Final = 16 * BODY_BYTES_MAX


class Admission:
    """Stands before every route and page. It comes before authentication, which is work too."""

    def __init__(self, app: ASGIApp) -> None:
        self._app = app
        self._room = Room()
        # Each with the part of the site whose share it is in.
        self._keyless: dict[_Body, str] = {}

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        body = _Body(receive, weigh(_length(Request(scope))))
        request = Request(scope, body)
        with body.held:
            try:
                self._let_in(request, body)
            except Refusal as refusal:
                await discard_body(request)
                await (await respond(request, refusal))(scope, body, send)
            else:
                await self._app(scope, body, send)

    def _let_in(self, request: Request, body: "_Body") -> None:
        """A made-up key earns a share only where it is checked, and so refused, before all else.

        Elsewhere each part of the site has one share, so that payers do not crowd out webhooks.
        Anyone may use those, so a body that is slow to come gives way when one is full.
        """
        path: str = request.scope["path"]
        if path.startswith("/v1/") and not path.startswith("/v1/webhooks/"):
            key = f"key {request.headers.get('authorization')}"
            body.held.enter_context(self._room.hold(key, body.weight))
            return
        part = path[1:].partition("/")[0]
        while not self._room.has_space(part, body.weight):
            awaited = (
                each for each, its in self._keyless.items() if its == part and each.is_awaited
            )
            if not (dearest := max(awaited, key=_Body.cost, default=None)):
                break
            dearest.give_way()
        body.held.enter_context(self._room.hold(part, body.weight))
        self._keyless[body] = part
        body.held.callback(self._keyless.pop, body)


class _Body:
    """Counts only the time spent waiting for the client, and only until the body is whole."""

    def __init__(self, receive: Receive, weight: int) -> None:
        self.weight = weight
        self.held = ExitStack()
        self._receive = receive
        self._began = time.monotonic()
        self._seconds_left: float | None = BODY_SECONDS
        self._timeout: asyncio.Timeout | None = None
        self._has_given_way = False

    @property
    def is_awaited(self) -> bool:
        return self._timeout is not None and not self._timeout.expired()

    def cost(self) -> float:
        return self.weight * (time.monotonic() - self._began)

    def give_way(self) -> None:
        self.held.close()
        self._has_given_way = True
        if self._timeout:
            self._timeout.reschedule(0)

    async def __call__(self) -> Message:
        if self._seconds_left is None:
            return await self._receive()
        started, message = time.monotonic(), None
        try:
            with suppress(TimeoutError):
                async with asyncio.timeout(self._seconds_left) as self._timeout:
                    message = await self._receive()
        finally:
            self._timeout = None
        if self._has_given_way:
            raise HttpRefusal(429, "OVERLOADED", "The body was slow, and its room was needed.")
        if message is None:
            raise HttpRefusal(408, "BODY_TOO_SLOW", "The body did not arrive in time.")
        earned = len(message.get("body", b"")) / _SLOWEST_BYTES_PER_SECOND
        left = min(self._seconds_left + earned - (time.monotonic() - started), BODY_SECONDS)
        self._seconds_left = left if message.get("more_body") else None
        return message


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
        async for chunk in request.stream():
            size += len(chunk)
            if size <= keep_bytes:
                body += chunk
            elif size > _DISCARD_BYTES_MAX:
                break
    except ClientDisconnect:
        raise HttpRefusal(400, "BODY_CUT_SHORT", "The body did not all arrive.") from None
    return body, size
