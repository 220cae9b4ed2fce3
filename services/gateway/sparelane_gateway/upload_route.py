"""A statement's file as a request's body, passed on in parts as it arrives."""

from typing import Final

import msgspec
from pydantic import TypeAdapter
from starlette.requests import Request
from starlette.responses import Response

from sparelane.reconciler.v1.statements_pb2 import UploadStatementRequest
from sparelane.runtime import contracts
from sparelane.runtime.service import Service
from sparelane.statements.text import FILE_BYTES_MAX, TOO_LARGE
from sparelane_gateway import shapes
from sparelane_gateway.problems import HttpRefusal
from sparelane_gateway.rest import Route

_PART_BYTES: Final = 2**20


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
        part, held = UploadStatementRequest(**fields), bytearray()
        async for chunk in request.stream():
            held += chunk
            while len(held) > _PART_BYTES:
                part.content = bytes(held[:_PART_BYTES])
                del held[:_PART_BYTES]
                so_far = self._write(await self._call(part, key))
                part.id, part.offset = so_far["id"], so_far["size_bytes"]
        part.content, part.is_last = bytes(held), True
        answer = self._write(await self._call(part, key))
        return Response(msgspec.json.encode(answer), media_type=self.media_type)
