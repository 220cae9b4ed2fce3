"""A REST route for each RPC that has a `google.api.http` option."""

import re
from collections.abc import Iterator
from functools import cached_property
from typing import Any, Final, cast

import msgspec
from google.api import annotations_pb2
from google.protobuf.message import Message
from pydantic import TypeAdapter, ValidationError
from pydantic_core import from_json, to_json
from starlette.requests import Request
from starlette.responses import Response

from sparelane.refusal import Refusal, not_found
from sparelane.runtime.auth import bearer_key
from sparelane.runtime.client import TIMEOUT_SECONDS
from sparelane.runtime.contracts import EVERYONE, RPCS, Rpc, batch_field
from sparelane.runtime.service import Service
from sparelane.runtime.validation import invalid
from sparelane_gateway import shapes
from sparelane_gateway.bodies import discard_body, read_body
from sparelane_gateway.problems import HttpRefusal, problem_of

SANDBOX_PATHS: Final = "/v1/sandbox/"
# The clock answers only when all that fell due is done.
_SANDBOX_TIMEOUT_SECONDS: Final = 3600.0
# Twenty for each item of a full batch. Listing more would cost more than the largest good request.
_FAULTS_MAX: Final = 20_000


class Route:
    """Translates, and forwards the caller's own key: the service decides what that may do."""

    media_type = "application/json"
    # Then its fields come in the query.
    takes_file = False

    def __init__(self, service: Service, rpc: Rpc, method: str, path: str) -> None:
        self.rpc = rpc
        self.method = method
        self.path = path
        self.path_fields = tuple(re.findall(r"{(\w+)}", path))
        self._service = service
        # The gateway's own calls come by it again, and must count against the key's rate once.
        keys = service.authenticator
        self._admit = keys.check if rpc.owner == service.name else keys.admit
        self._items = batch_field(rpc.request)
        self._write = shapes.writer(rpc.response.DESCRIPTOR)
        self._timeout = (
            _SANDBOX_TIMEOUT_SECONDS if path.startswith(SANDBOX_PATHS) else TIMEOUT_SECONDS
        )

    @cached_property
    def input(self) -> TypeAdapter[Any]:
        """Made at its first use: all of them together were a fifth of the gateway's start."""
        return TypeAdapter(shapes.request_shape(self.rpc.request.DESCRIPTOR, self.path_fields))

    async def serve(self, request: Request) -> Response:
        key = bearer_key(request.headers.get("authorization", ""))
        try:
            await self._admit(key, self.rpc.roles, self.rpc.scope)
        except Refusal as refusal:
            if refusal.status == "RESOURCE_EXHAUSTED":
                await discard_body(request)
            raise
        return await self.respond(request, key)

    async def _call(self, request: Message, key: str) -> Message:
        to = cast(Any, request).service if self.rpc.owner == EVERYONE else self.rpc.owner
        if to not in self._service.client.targets:
            raise not_found("service", to[:200])
        return await self._service.client.call(
            request,
            self.rpc.response,
            to=to,
            key=key,
            timeout_seconds=self._timeout,
            wait_for_ready=True,
        )

    async def respond(self, request: Request, key: str) -> Response:
        fields, bad_rows = await self._read(request)
        answer = await self._call(self.rpc.request(**fields, **request.path_params), key)
        content = self._write(answer)
        for index, refusal in bad_rows.items():
            content["results"][index]["error"] = problem_of(refusal) | {"row": index + 1}
        return Response(msgspec.json.encode(content), media_type=self.media_type)

    async def _read(self, request: Request) -> tuple[dict[str, Any], dict[int, Refusal]]:
        bad_rows: dict[int, Refusal] = {}
        if self.method == "GET" or self.takes_file:
            try:
                return self.input.validate_python(dict(request.query_params)), bad_rows
            except ValidationError as error:
                raise invalid(
                    [_cause(each["loc"], each["msg"]) for each in error.errors()]
                ) from None
        body = await read_body(request) or b"{}"
        try:
            fields = self.input.validate_json(body, strict=True)
        except ValidationError as error:
            fields, bad_rows = self._without_bad_rows(body, error)
        # The draft standard quotes the key. Most clients do not.
        fields_key = request.headers.get("idempotency-key", "").strip('"')
        if fields_key and "idempotency_key" in self.rpc.request.DESCRIPTOR.fields_by_name:
            fields["idempotency_key"] = fields_key
        return fields, bad_rows

    def _without_bad_rows(
        self, body: bytes, error: ValidationError
    ) -> tuple[dict[str, Any], dict[int, Refusal]]:
        """Puts an empty item, which the service refuses, in the place of each unreadable one."""
        if error.error_count() > _FAULTS_MAX:
            raise invalid([f"body: {error.error_count()} of its fields are wrong or unknown"])
        causes: dict[int, list[str]] = {}
        for each in error.errors():
            place = each["loc"]
            if each["type"] == "json_invalid":
                if "recursion limit" in each["msg"]:
                    raise HttpRefusal(422, "BODY_TOO_DEEP", "JSON may nest 200 deep at most.")
                raise HttpRefusal(400, "INVALID_JSON", each["msg"])
            if len(place) < 2 or place[0] != self._items:
                raise invalid([_cause(e["loc"], e["msg"]) for e in error.errors()])
            causes.setdefault(int(place[1]), []).append(_cause(place[2:], each["msg"]))
        content, name = from_json(body), str(self._items)
        rows = content[name]
        content[name] = [row for index, row in enumerate(rows) if index not in causes]
        fields = self.input.validate_json(to_json(content), strict=True)
        readable = iter(fields[name])
        fields[name] = [{} if index in causes else next(readable) for index in range(len(rows))]
        return fields, {index: invalid(why) for index, why in causes.items()}


def _cause(place: tuple[int | str, ...], message: str) -> str:
    return f"{'.'.join(map(str, place))[:200] or 'body'}: {message}"


def routes(service: Service) -> Iterator[Route]:
    for rpc in RPCS:
        options: Any = rpc.descriptor.GetOptions()
        rule = options.Extensions[annotations_pb2.http]
        for binding in rule, *rule.additional_bindings:
            if verb := binding.WhichOneof("pattern"):
                path = getattr(binding, verb)
                if service.settings.sandbox or not path.startswith(SANDBOX_PATHS):
                    yield Route(service, rpc, verb.upper(), path)
