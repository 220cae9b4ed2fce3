"""The gRPC server: authentication, errors, health and reflection around each call."""

from collections import defaultdict
from collections.abc import AsyncIterator, Awaitable, Callable, Collection, Mapping
from contextlib import AbstractContextManager, asynccontextmanager, nullcontext
from types import SimpleNamespace
from typing import Any, Final

import grpc
from google.protobuf.message import DecodeError, Message
from google.rpc import code_pb2, error_details_pb2, status_pb2
from grpc_health.v1 import health, health_pb2, health_pb2_grpc
from grpc_reflection.v1alpha import reflection, reflection_pb2_grpc
from grpc_status import rpc_status

from sparelane.core.v1.core_pb2 import READ, Role
from sparelane.refusal import Refusal
from sparelane.runtime import incoming, limits
from sparelane.runtime.auth import Authenticator, Caller, bearer_key
from sparelane.runtime.client import MESSAGE_BYTES_MAX
from sparelane.runtime.contracts import Rpc
from sparelane.runtime.faults import is_transient, log

Unary = Callable[[Caller, Any], Awaitable[Message]]
Streaming = Callable[[Caller, Any], AsyncIterator[Message]]
Context = grpc.aio.ServicerContext[Any, Any]

# gRPC's own bound, for calls whose message has yet to arrive. The rooms fill long before.
_CALLS_MAX: Final = 8192
# A refusal travels in trailers, which a client drops above 8 kB.
_DETAIL_BYTES_MAX: Final = 1500


def refusal_for(error: Exception) -> Refusal:
    """What a caller is told of a fault."""
    if isinstance(error, Refusal):
        return error
    if is_transient(error):
        log.warning("a call failed: %r", error)
        detail = "The request may or may not have been done. Send it again."
        return Refusal("UNAVAILABLE", "SERVICE_UNAVAILABLE", detail)
    log.exception("a call failed")
    return Refusal("INTERNAL", "INTERNAL", "The request failed. The service's log says why.")


class Server:
    def __init__(self, authenticator: Authenticator, handlers: Mapping[Rpc, Any]) -> None:
        self._authenticator = authenticator
        self._room = limits.Room()
        # Calls that have been let in depend on these, so no caller may crowd them out.
        self._services_room = limits.Room(4 * limits.ROOM_BYTES)
        self.health = health.aio.HealthServicer()
        self.grpc = grpc.aio.server(
            options=[
                ("grpc.max_receive_message_length", MESSAGE_BYTES_MAX),
                ("grpc.so_reuseport", 0),
            ],
            maximum_concurrent_rpcs=_CALLS_MAX,
        )
        services: defaultdict[str, dict[str, Any]] = defaultdict(dict)
        for rpc, handler in handlers.items():
            method = rpc.descriptor
            wrap = self._streaming if method.server_streaming else self._unary
            services[method.containing_service.full_name][method.name] = wrap(rpc, handler)
        self.grpc.add_generic_rpc_handlers(
            [grpc.method_handlers_generic_handler(*service) for service in services.items()]
        )
        health_pb2_grpc.add_HealthServicer_to_server(self.health, self.grpc)
        self._names = [*services, health.SERVICE_NAME, reflection.SERVICE_NAME]
        self._add_reflection()

    async def set_serving(self, serving: bool) -> None:
        answers = health_pb2.HealthCheckResponse
        for name in ("", *self._names):
            await self.health.set(name, answers.SERVING if serving else answers.NOT_SERVING)

    def _room_for(self, key: str) -> limits.Room:
        return self._services_room if self._authenticator.is_a_service(key) else self._room

    def _hold_rows(self, rows: int, context: Context) -> AbstractContextManager[None]:
        """Room for an answer that is far larger than its request."""
        key = _key_in(dict(context.invocation_metadata() or ()))
        return self._room_for(key).hold(key, rows * limits.ITEM_BYTES)

    @asynccontextmanager
    async def _admitted(
        self, name: str, roles: Collection[int], scope: int, context: Context, size_bytes: int = 0
    ) -> AsyncIterator[Caller]:
        headers: dict[str, Any] = dict(context.invocation_metadata() or ())
        key = _key_in(headers)
        room = self._room_for(key)
        with incoming.answering(name, headers) as outcome:
            try:
                if size_bytes > limits.BODY_BYTES_MAX and room is self._room:
                    detail = f"A message may be {limits.BODY_BYTES_MAX} bytes at most."
                    raise Refusal("INVALID_ARGUMENT", "BODY_TOO_LARGE", detail)
                with room.hold(key, limits.weigh(size_bytes)):
                    yield await self._authenticator.admit(key, roles, scope)
            except Exception as error:
                outcome.status = (refusal := refusal_for(error)).status
                await _abort(context, refusal)

    def _unary(self, rpc: Rpc, handler: Unary) -> Any:
        async def serve(content: bytes, context: Context) -> bytes:
            name = rpc.path[1:]
            async with self._admitted(name, rpc.roles, rpc.scope, context, len(content)) as caller:
                request = _parse(rpc, content)
                rows = _rows_asked(request)
                with self._hold_rows(rows, context) if rows else nullcontext():
                    answer = await handler(caller, request)
                caller.redact(answer)
                return answer.SerializeToString()

        return grpc.unary_unary_rpc_method_handler(serve)

    def _streaming(self, rpc: Rpc, handler: Streaming) -> Any:
        async def serve(content: bytes, context: Context) -> None:
            name = rpc.path[1:]
            async with self._admitted(name, rpc.roles, rpc.scope, context, len(content)) as caller:
                key = _key_in(dict(context.invocation_metadata() or ()))
                with self._hold_rows(limits.ITEMS_MAX, context):
                    async for answer in handler(caller, _parse(rpc, content)):
                        # A stream can outlast its key.
                        await self._authenticator.check(key, rpc.roles, rpc.scope)
                        caller.redact(answer)
                        await context.write(answer.SerializeToString())

        return grpc.unary_stream_rpc_method_handler(serve)

    def _add_reflection(self) -> None:
        describe: Any = reflection.aio.ReflectionServicer(self._names).ServerReflectionInfo

        async def serve(requests: AsyncIterator[Message], context: Context) -> None:
            async with self._admitted(reflection.SERVICE_NAME, Role.values(), READ, context):
                async for answer in describe(requests, context):
                    await context.write(answer)

        servicer: Any = SimpleNamespace(ServerReflectionInfo=serve)
        reflection_pb2_grpc.add_ServerReflectionServicer_to_server(servicer, self.grpc)  # type: ignore[no-untyped-call]


def _parse(rpc: Rpc, content: bytes) -> Message:
    """Only once the call is let in: a message can take up far more when read than on the wire."""
    try:
        return rpc.request.FromString(content)
    except DecodeError:
        detail = f"The message is not a {rpc.request.DESCRIPTOR.name}, or nests over 100 deep."
        raise Refusal("INVALID_ARGUMENT", "INVALID_MESSAGE", detail) from None


def _rows_asked(request: Any) -> int:
    if "cursor" not in request.DESCRIPTOR.fields_by_name:
        return 0
    # A cursor remembers its limit.
    asked: int = request.limit or (limits.ITEMS_MAX if request.cursor else 0)
    return max(min(asked, limits.ITEMS_MAX), 0)


def _key_in(headers: Mapping[str, Any]) -> str:
    return bearer_key(headers.get("authorization", ""))


async def _abort(context: Context, refusal: Refusal) -> None:
    detail = refusal.detail.encode()[:_DETAIL_BYTES_MAX].decode(errors="ignore")
    status = status_pb2.Status(code=code_pb2.Code.Value(refusal.status), message=detail)
    status.details.add().Pack(error_details_pb2.ErrorInfo(reason=refusal.code, domain="sparelane"))
    if refusal.status == "RESOURCE_EXHAUSTED":
        delay = {"seconds": limits.RETRY_AFTER_SECONDS}
        status.details.add().Pack(error_details_pb2.RetryInfo(retry_delay=delay))
    await context.abort_with_status(rpc_status.to_status(status))
