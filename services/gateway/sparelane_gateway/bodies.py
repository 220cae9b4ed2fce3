"""Reads a request's body, up to a limit."""

from typing import Final

from starlette.requests import Request

from sparelane_gateway.problems import HttpRefusal

BODY_BYTES_MAX: Final = 4 * 2**20


async def read_body(request: Request) -> bytes:
    body = bytearray()
    too_large = int(request.headers.get("content-length", 0)) > BODY_BYTES_MAX
    if not too_large:
        async for chunk in request.stream():
            body += chunk
            if too_large := len(body) > BODY_BYTES_MAX:
                break
    if too_large:
        raise HttpRefusal(413, "BODY_TOO_LARGE", f"The body may be {BODY_BYTES_MAX} bytes at most.")
    return bytes(body)
