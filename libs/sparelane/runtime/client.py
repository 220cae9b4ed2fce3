"""Calls to the services."""

import asyncio
import logging
from collections.abc import AsyncIterator, Callable, Mapping
from functools import cache
from typing import TYPE_CHECKING, Any, Final, cast, get_args

import grpc
from google.protobuf.message import Message
from google.rpc import error_details_pb2, status_pb2

from sparelane.messages import M
from sparelane.refusal import Refusal, Status
from sparelane.runtime import contracts, permissions, telemetry

# Commands call services too, and should not wait for a service's libraries to load.
if TYPE_CHECKING:
    from sparelane.runtime.tls import Certificates

log = logging.getLogger("sparelane")

MESSAGE_BYTES_MAX: Final = 32 * 2**20
TIMEOUT_SECONDS: Final = 20.0
KEEPALIVE_MS: Final = 10_000
# The code of a refusal to let a service make a call.
SERVICE_NOT_ALLOWED: Final = "SERVICE_NOT_ALLOWED"
# For the calls in flight on a channel whose certificate has been replaced.
_RETIRE_SECONDS: Final = 3600

_OPTIONS: Final = (
    ("grpc.max_receive_message_length", MESSAGE_BYTES_MAX),
    ("grpc.lb_policy_name", "round_robin"),
    # Only replicas that say they are serving get calls.
    ("grpc.service_config", '{"healthCheckConfig": {"serviceName": ""}}'),
    # A name is looked up again when a connection ends. By default, at most twice a minute.
    ("grpc.dns_min_time_between_resolutions_ms", 1000),
    # A replica whose machine has gone closes no connection.
    ("grpc.keepalive_time_ms", KEEPALIVE_MS),
    ("grpc.keepalive_timeout_ms", KEEPALIVE_MS),
    ("grpc.http2.max_pings_without_data", 0),
    # A restarted service is found again in moments. gRPC's default grows to two minutes.
    ("grpc.initial_reconnect_backoff_ms", 100),
    ("grpc.max_reconnect_backoff_ms", 250),
    ("grpc.enable_http_proxy", 0),
)
_find: Callable[..., contracts.Rpc] = cache(contracts.find)


class Client:
    """Raises Refusal. Where no answer came, its status is UNAVAILABLE."""

    def __init__(
        self,
        targets: Mapping[str, str],
        key: str,
        *,
        service: str = "",
        certificates: "Certificates | None" = None,
    ) -> None:
        """`service` is the one whose key this is, if it is no person's."""
        self.targets = targets
        self._key = key
        self._service = service
        self._certificates = certificates
        self._channels: dict[str, grpc.aio.Channel] = {}
        self._retiring: set[asyncio.Task[None]] = set()
        if certificates:
            certificates.on_change.append(self._renew_channels)

    async def call(
        self,
        request: Message,
        response: type[M],
        *,
        to: str | None = None,
        key: str | None = None,
        timeout_seconds: float = TIMEOUT_SECONDS,
        wait_for_ready: bool = False,
    ) -> M:
        rpc = _find(type(request), to)
        as_service = self._check(rpc, to or rpc.owner, key)
        send: Any = self._channel(to or rpc.owner).unary_unary(rpc.path)
        try:
            answer = await send(
                request.SerializeToString(),
                metadata=self._metadata(key),
                timeout=timeout_seconds,
                wait_for_ready=wait_for_ready,
            )
        except grpc.aio.AioRpcError as error:
            raise _refusal(error, to or rpc.owner, as_service) from None
        return response.FromString(answer)

    async def stream(
        self,
        request: Message,
        response: type[M],
        *,
        to: str,
        timeout_seconds: float = TIMEOUT_SECONDS,
    ) -> AsyncIterator[M]:
        rpc = _find(type(request), to)
        as_service = self._check(rpc, to, None)
        send: Any = self._channel(to).unary_stream(rpc.path)
        metadata = self._metadata(None)
        call = send(request.SerializeToString(), metadata=metadata, timeout=timeout_seconds)
        try:
            async for answer in call:
                yield response.FromString(answer)
        except grpc.aio.AioRpcError as error:
            raise _refusal(error, to, as_service) from None
        finally:
            call.cancel()

    async def pages(
        self, request: Any, response: type[M], *, to: str | None = None
    ) -> AsyncIterator[M]:
        """Every page of a list. Moves the request's cursor."""
        while True:
            page: Any = await self.call(request, response, to=to)
            yield page
            if not page.next_cursor:
                return
            request.cursor = page.next_cursor

    async def close(self) -> None:
        for channel in self._channels.values():
            await channel.close()

    def _check(self, rpc: contracts.Rpc, to: str, key: str | None) -> bool:
        """Whether the call is a service's own. If undeclared, it fails where the bug is."""
        if as_service := bool(self._service) and key is None:
            permissions.check_call(self._service, rpc, to=to)
        return as_service

    def _channel(self, name: str) -> grpc.aio.Channel:
        if name not in self._channels:
            self._channels[name] = self._connect(name)
        return self._channels[name]

    def _connect(self, name: str) -> grpc.aio.Channel:
        if not self._certificates:
            return grpc.aio.insecure_channel(self.targets[name], _OPTIONS)
        chain, key, authorities = self._certificates.identity
        credentials = grpc.ssl_channel_credentials(authorities, key, chain)
        # Whatever its address, the server must prove that it is that service.
        options = (*_OPTIONS, ("grpc.default_authority", name))
        return grpc.aio.secure_channel(self.targets[name], credentials, options)

    def _renew_channels(self) -> None:
        """A channel's certificate is fixed when it is made."""
        for channel in self._channels.values():
            self._retiring.add(task := asyncio.create_task(channel.close(_RETIRE_SECONDS)))
            task.add_done_callback(self._retiring.discard)
        self._channels = {}

    def _metadata(self, key: str | None) -> tuple[tuple[str, str], ...]:
        authorization = ("authorization", f"Bearer {self._key if key is None else key}")
        traceparent = telemetry.current_traceparent()
        return (authorization, ("traceparent", traceparent)) if traceparent else (authorization,)


def _refusal(error: grpc.aio.AioRpcError, service: str, as_service: bool) -> Refusal:
    trailers: Any = error.trailing_metadata()
    details = trailers and trailers.get("grpc-status-details-bin")
    if not details or error.code().name not in get_args(Status):
        detail = f"The {service} service did not answer. The request may or may not have been done."
        return Refusal("UNAVAILABLE", "SERVICE_UNAVAILABLE", detail)
    status = status_pb2.Status.FromString(details)
    info = error_details_pb2.ErrorInfo.FromString(status.details[0].value)
    if as_service and info.reason in ("UNAUTHENTICATED", SERVICE_NOT_ALLOWED):
        # As when a key or a release reaches the caller first. It is no fault of the user or the
        # event behind the call, and passes once the other service has caught up.
        log.error("%s refuses this service: %s", service, status.message)
        return Refusal("UNAVAILABLE", "SERVICE_UNAVAILABLE", f"The {service} service is not ready.")
    return Refusal(cast(Status, error.code().name), info.reason, status.message)
