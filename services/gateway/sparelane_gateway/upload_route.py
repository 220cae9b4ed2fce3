"""A statement's file as a request's body, passed on in parts as it arrives."""

from collections.abc import AsyncIterable, Awaitable, Callable
from functools import partial
from typing import Final, cast

import msgspec
from google.protobuf.message import Message
from pydantic import TypeAdapter
from starlette.requests import Request
from starlette.responses import Response

from sparelane.reconciler.v1.statements_pb2 import Statement, UploadStatementRequest
from sparelane.runtime import contracts
from sparelane.runtime.service import Service
from sparelane.statements.text import FILE_BYTES_MAX, TOO_LARGE
from sparelane_gateway import shapes
from sparelane_gateway.problems import HttpRefusal
from sparelane_gateway.rest import Route

PART_BYTES: Final = 2**20


class UploadRoute(Route):
    takes_file = True

    def __init__(self, service: Service) -> None:
        super().__init__(service, contracts.find(UploadStatementRequest), "POST", "/v1/statements")
        of_parts = ("id", "offset", "content", "is_last")
        self.input = TypeAdapter(shapes.request_shape(UploadStatementRequest.DESCRIPTOR, of_parts))

    async def respond(self, request: Request, key: str) -> Response:
        """If the body breaks off, no part is the last, and nothing is imported."""
        fields, _ = await self._read(request)
        if int(request.headers.get("content-length", 0)) > FILE_BYTES_MAX:
            raise HttpRefusal(413, "FILE_TOO_LARGE", f"body: {TOO_LARGE}.")
        if request.headers.get("content-type", "").startswith("multipart/"):
            raise HttpRefusal(415, "NOT_A_FILE", "Send the file itself as the body, not a form.")
        send = partial(self._call, key=key)
        answer = await send_in_parts(UploadStatementRequest(**fields), request.stream(), send)
        return Response(msgspec.json.encode(self._write(answer)), media_type=self.media_type)


async def send_in_parts(
    part: UploadStatementRequest,
    chunks: AsyncIterable[bytes],
    send: Callable[[UploadStatementRequest], Awaitable[Message]],
) -> Statement:
    held = bytearray()
    async for chunk in chunks:
        held += chunk
        while len(held) > PART_BYTES:
            part.content = bytes(held[:PART_BYTES])
            del held[:PART_BYTES]
            so_far = cast(Statement, await send(part))
            part.id, part.offset = so_far.id, so_far.size_bytes
    part.content, part.is_last = bytes(held), True
    return cast(Statement, await send(part))
