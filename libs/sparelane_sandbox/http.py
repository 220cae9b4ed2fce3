"""What the routes share: JSON, errors, the key and a connection that breaks."""

import hmac
from collections.abc import Awaitable, Callable
from typing import Final

import msgspec
from starlette.requests import Request
from starlette.responses import Response
from starlette.types import Receive, Scope, Send

from sparelane.runtime.auth import bearer_key
from sparelane.runtime.faults import is_transient, log

Endpoint = Callable[[Request], Awaitable[Response]]

JSON: Final = "application/json"


def json(value: object, status: int = 200) -> Response:
    return Response(msgspec.json.encode(value), status, media_type=JSON)


def error(status: int, code: str) -> Response:
    return json({"error": code}, status)


def has_key(request: Request, key: str) -> bool:
    given = bearer_key(request.headers.get("authorization", ""))
    return hmac.compare_digest(given.encode(), key.encode())


async def refuse_input(request: Request, fault: Exception) -> Response:
    return json({"error": "invalid_request", "detail": str(fault)}, 400)


async def report_fault(request: Request, fault: Exception) -> Response:
    """Never 503, which promises that nothing was done: the commit may have gone through."""
    log.error("%s: %r", request.url.path, fault, exc_info=None if is_transient(fault) else fault)
    return error(500, "internal")


class Dropped(Response):
    """Ends before the body that its headers promise, so the server closes the connection."""

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        headers = [(b"content-type", JSON.encode()), (b"content-length", b"512")]
        await send({"type": "http.response.start", "status": 200, "headers": headers})
        await send({"type": "http.response.body", "body": b"{", "more_body": True})
        await send({"type": "http.response.body", "body": b""})
