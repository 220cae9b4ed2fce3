"""Reads a request's body, up to a limit."""

from typing import Final

from starlette.requests import Request

from sparelane_gateway.problems import HttpRefusal

BODY_BYTES_MAX: Final = 4 * 2**20
# A connection that is closed while its client is still sending is reset, and the refusal is lost.
_DISCARD_BYTES_MAX: Final = 16 * BODY_BYTES_MAX


async def read_body(request: Request) -> bytes:
    body, size = bytearray(), 0
    async for chunk in request.stream():
        size += len(chunk)
        if size <= BODY_BYTES_MAX:
            body += chunk
        elif size > _DISCARD_BYTES_MAX:
            break
    if size > BODY_BYTES_MAX:
        raise HttpRefusal(413, "BODY_TOO_LARGE", f"The body may be {BODY_BYTES_MAX} bytes at most.")
    return bytes(body)
