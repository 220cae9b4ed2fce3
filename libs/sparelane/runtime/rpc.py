"""The gRPC server: authentication, errors, health and reflection around each call."""

import asyncio
from collections import defaultdict
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from contextlib import AbstractContextManager, asynccontextmanager, nullcontext
from types import SimpleNamespace
from typing import Any, Final

import grpc
from google.protobuf.message import DecodeError, Message
from google.rpc import code_pb2, error_details_pb2, status_pb2
from grpc_health.v1.health import SERVICE_NAME as HEALTH
from grpc_reflection.v1alpha import reflection, reflection_pb2_grpc
from grpc_status import rpc_status

from sparelane.core.v1.core_pb2 import READ, Role
from sparelane.refusal import Refusal
from sparelane.runtime import incoming, limits, permissions
from sparelane.runtime.auth import SPARELANE, Caller, bearer_key
from sparelane.runtime.client import KEEPALIVE_MS, MESSAGE_BYTES_MAX, SERVICE_NOT_ALLOWED
from sparelane.runtime.contracts import Rpc
from sparelane.runtime.faults import is_transient, log, together
from sparelane.runtime.health import Health
from sparelane.runtime.service import Service
from sparelane.runtime.settings import Misconfigured
from sparelane.runtime.tls import Certificates

Unary = Callable[[Caller, Any], Awaitable[Message]]
Streaming = Callable[[Caller, Any], AsyncIterator[Message]]
Context = grpc.aio.ServicerContext[Any, Any]

# gRPC's own bound, for calls whose message has yet to arrive. The rooms fill long before.
_CALLS_MAX: Final = 8192
# A refusal travels in trailers, which a client drops above 8 kB.
_DETAIL_BYTES_MAX: Final = 1500
# A caller looks for new replicas, and shows its certificate again, when a connection ends.
CONNECTION_AGE_MS: Final = 30_000
# For balancers to hear that a replica is leaving. gRPC cancels a call that crosses its shutdown.
_NOTICE_SECONDS: Final = 0.25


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
    def __init__(self, service: Service) -> None:
        self._service = service
        self._authenticator = service.authenticator
        self._leaving = asyncio.Event()
        self._room = limits.Room()
        # Calls that have been let in depend on these, so no caller may crowd them out.
        self._services_room = limits.Room(4 * limits.ROOM_BYTES)
        self.grpc = grpc.aio.server(
            options=[
                ("grpc.max_receive_message_length", MESSAGE_BYTES_MAX),
                ("grpc.so_reuseport", 0),
                ("grpc.max_connection_age_ms", CONNECTION_AGE_MS),
                ("grpc.http2.min_ping_interval_without_data_ms", KEEPALIVE_MS // 2),
            ],
            maximum_concurrent_rpcs=_CALLS_MAX,
        )
        services: defaultdict[str, dict[str, Any]] = defaultdict(dict)
        for rpc, handler in service.handlers.items():
            method = rpc.descriptor
            wrap = self._streaming if method.server_streaming else self._unary
            services[method.containing_service.full_name][method.name] = wrap(rpc, handler)
        self.grpc.add_generic_rpc_handlers(
            [grpc.method_handlers_generic_handler(*each) for each in services.items()]
        )
        self._names = [*services, HEALTH, reflection.SERVICE_NAME]
        self.health = Health(self.grpc, self._names)
        self._add_reflection()

    async def start(self) -> None:
        address, certificates = self._service.settings.listen, self._service.certificates
        await listen(self.grpc, "SPARELANE_LISTEN", address, certificates)

    async def stop(self) -> None:
        """Returns once the calls in flight are answered."""
        self.health.set_serving(False)
        if self.health.watchers and not self._leaving.is_set():
            await asyncio.sleep(_NOTICE_SECONDS)
        self._leaving.set()
        await self.grpc.stop(self._service.settings.drain_seconds)

    def _room_for(self, key: str) -> limits.Room:
        return self._services_room if self._authenticator.service_with(key) else self._room

    def _hold_rows(self, rows: int, context: Context) -> AbstractContextManager[None]:
        """Room for an answer that is far larger than its request."""
        key = _key_in(dict(context.invocation_metadata() or ()))
        return self._room_for(key).hold(key, rows * limits.ITEM_BYTES)

    @asynccontextmanager
    async def _admitted(
        self, rpc: Rpc | None, context: Context, size_bytes: int = 0
    ) -> AsyncIterator[Caller]:
        """Reflection has no `rpc`."""
        headers: dict[str, Any] = dict(context.invocation_metadata() or ())
        key = _key_in(headers)
        room = self._room_for(key)
        name = rpc.path[1:] if rpc else reflection.SERVICE_NAME
        with incoming.answering(name, headers) as outcome:
            try:
                if size_bytes > limits.BODY_BYTES_MAX and room is self._room:
                    detail = f"A message may be {limits.BODY_BYTES_MAX} bytes at most."
                    raise Refusal("INVALID_ARGUMENT", "BODY_TOO_LARGE", detail)
                with room.hold(key, limits.weigh(size_bytes)):
                    yield await self._admit(key, rpc, context)
            except Exception as error:
                outcome.status = (refusal := refusal_for(error)).status
                await _abort(context, refusal)

    async def _admit(self, key: str, rpc: Rpc | None, context: Context) -> Caller:
        if rpc is None:
            return await self._authenticator.admit(key, Role.values(), READ)
        if (caller := self._authenticator.service_with(key)) is None:
            return await self._authenticator.admit(key, rpc.roles, rpc.scope)
        # Every service that is called sees the caller's key, and must not be able to use it.
        if self._service.certificates and caller.encode() not in (context.peer_identities() or ()):
            detail = f"The key of {caller} works only with a certificate for the name {caller}."
            raise Refusal("PERMISSION_DENIED", SERVICE_NOT_ALLOWED, detail)
        try:
            permissions.check_call(caller, rpc, to=self._service.name)
        except permissions.Undeclared as error:
            raise Refusal("PERMISSION_DENIED", SERVICE_NOT_ALLOWED, str(error)) from None
        return SPARELANE._replace(key_id=caller)

    def _unary(self, rpc: Rpc, handler: Unary) -> Any:
        async def serve(content: bytes, context: Context) -> bytes:
            async with self._admitted(rpc, context, len(content)) as caller:
                request = _parse(rpc, content)
                rows = _rows_asked(request)
                with self._hold_rows(rows, context) if rows else nullcontext():
                    answer = await handler(caller, request)
                caller.redact(answer)
                return answer.SerializeToString()

        return grpc.unary_unary_rpc_method_handler(serve)

    def _streaming(self, rpc: Rpc, handler: Streaming) -> Any:
        async def write(caller: Caller, request: Message, context: Context) -> None:
            key = _key_in(dict(context.invocation_metadata() or ()))
            with self._hold_rows(limits.ITEMS_MAX, context):
                async for answer in handler(caller, request):
                    # A stream can outlast a person's key.
                    if caller.role != SPARELANE.role:
                        await self._authenticator.check(key, rpc.roles, rpc.scope)
                    caller.redact(answer)
                    await context.write(answer.SerializeToString())

        async def serve(content: bytes, context: Context) -> None:
            async with self._admitted(rpc, context, len(content)) as caller:
                request = _parse(rpc, content)
                if not getattr(request, "follow", False):
                    return await write(caller, request, context)
                await together(write(caller, request, context), self._leaving.wait())
                detail = "This replica is stopping. Ask again, from the last entry that you got."
                raise Refusal("UNAVAILABLE", "SERVICE_UNAVAILABLE", detail)

        return grpc.unary_stream_rpc_method_handler(serve)

    def _add_reflection(self) -> None:
        describe: Any = reflection.aio.ReflectionServicer(self._names).ServerReflectionInfo

        async def serve(requests: AsyncIterator[Message], context: Context) -> None:
            async with self._admitted(None, context):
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


async def listen(
    server: grpc.aio.Server, setting: str, address: str, certificates: Certificates | None = None
) -> None:
    try:
        if certificates:
            server.add_secure_port(address, _credentials(certificates))
        else:
            server.add_insecure_port(address)
    except RuntimeError:
        raise Misconfigured(f"{setting}: cannot listen on {address}.") from None
    await server.start()


def _credentials(certificates: Certificates) -> grpc.ServerCredentials:
    def configuration() -> grpc.ServerCertificateConfiguration:
        chain, key, authorities = certificates.identity
        return grpc.ssl_server_certificate_configuration([(key, chain)], authorities)

    renewed: list[grpc.ServerCertificateConfiguration] = []
    certificates.on_change.append(lambda: renewed.append(configuration()))

    def fetch() -> Any:
        """gRPC asks from its own thread, before each handshake. None keeps what it has."""
        latest = None
        while renewed:
            latest = renewed.pop(0)
        return latest

    return grpc.dynamic_ssl_server_credentials(configuration(), fetch, True)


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
