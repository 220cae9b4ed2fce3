"""The gRPC server: authentication, errors, health and reflection around each call."""

from collections import defaultdict
from collections.abc import AsyncIterator, Awaitable, Callable, Collection, Mapping
from contextlib import asynccontextmanager
from types import SimpleNamespace
from typing import Any

import grpc
from google.protobuf.any_pb2 import Any as AnyMessage
from google.protobuf.message import Message
from google.rpc import code_pb2, error_details_pb2, status_pb2
from grpc_health.v1 import health, health_pb2, health_pb2_grpc
from grpc_reflection.v1alpha import reflection, reflection_pb2_grpc
from grpc_status import rpc_status

from sparelane.core.v1.core_pb2 import READ, Role
from sparelane.refusal import Refusal
from sparelane.runtime import telemetry
from sparelane.runtime.auth import Authenticator, Caller, bearer_key
from sparelane.runtime.client import MESSAGE_BYTES_MAX
from sparelane.runtime.contracts import Rpc
from sparelane.runtime.faults import is_transient, log

Unary = Callable[[Caller, Any], Awaitable[Message]]
Streaming = Callable[[Caller, Any], AsyncIterator[Message]]
Context = grpc.aio.ServicerContext[Any, Any]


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
        self.health = health.aio.HealthServicer()
        self.grpc = grpc.aio.server(
            options=[
                ("grpc.max_receive_message_length", MESSAGE_BYTES_MAX),
                ("grpc.so_reuseport", 0),
            ]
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

    @asynccontextmanager
    async def _admitted(
        self, name: str, roles: Collection[int], scope: int, context: Context
    ) -> AsyncIterator[Caller]:
        headers: dict[str, Any] = dict(context.invocation_metadata() or ())
        try:
            with telemetry.serving(name, headers):
                yield await self._authenticator.admit(_key_in(headers), roles, scope)
        except Exception as error:
            await _abort(context, refusal_for(error))

    def _unary(self, rpc: Rpc, handler: Unary) -> Any:
        async def serve(request: Message, context: Context) -> bytes:
            async with self._admitted(rpc.path[1:], rpc.roles, rpc.scope, context) as caller:
                answer = await handler(caller, request)
                caller.redact(answer)
                return answer.SerializeToString()

        return grpc.unary_unary_rpc_method_handler(serve, rpc.request.FromString)

    def _streaming(self, rpc: Rpc, handler: Streaming) -> Any:
        async def serve(request: Message, context: Context) -> None:
            async with self._admitted(rpc.path[1:], rpc.roles, rpc.scope, context) as caller:
                key = _key_in(dict(context.invocation_metadata() or ()))
                async for answer in handler(caller, request):
                    # A stream can outlast its key.
                    await self._authenticator.admit(key, rpc.roles, rpc.scope)
                    caller.redact(answer)
                    await context.write(answer.SerializeToString())

        return grpc.unary_stream_rpc_method_handler(serve, rpc.request.FromString)

    def _add_reflection(self) -> None:
        describe: Any = reflection.aio.ReflectionServicer(self._names).ServerReflectionInfo

        async def serve(requests: AsyncIterator[Message], context: Context) -> None:
            async with self._admitted(reflection.SERVICE_NAME, Role.values(), READ, context):
                async for answer in describe(requests, context):
                    await context.write(answer)

        servicer: Any = SimpleNamespace(ServerReflectionInfo=serve)
        reflection_pb2_grpc.add_ServerReflectionServicer_to_server(servicer, self.grpc)  # type: ignore[no-untyped-call]


def _key_in(headers: Mapping[str, Any]) -> str:
    return bearer_key(headers.get("authorization", ""))


async def _abort(context: Context, refusal: Refusal) -> None:
    info = AnyMessage()
    info.Pack(error_details_pb2.ErrorInfo(reason=refusal.code, domain="sparelane"))
    code = code_pb2.Code.Value(refusal.status)
    status = status_pb2.Status(code=code, message=refusal.detail, details=[info])
    await context.abort_with_status(rpc_status.to_status(status))
