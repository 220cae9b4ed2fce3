"""Calls to the services."""

from collections.abc import AsyncIterator, Callable, Mapping
from functools import cache
from typing import Any, Final, cast, get_args

import grpc
from google.protobuf.message import Message
from google.rpc import error_details_pb2, status_pb2

from sparelane.messages import M
from sparelane.refusal import Refusal, Status
from sparelane.runtime import contracts, telemetry

MESSAGE_BYTES_MAX: Final = 32 * 2**20
TIMEOUT_SECONDS: Final = 20.0

_OPTIONS: Final = (
    ("grpc.max_receive_message_length", MESSAGE_BYTES_MAX),
    ("grpc.lb_policy_name", "round_robin"),
    # A restarted service is found again in moments. gRPC's default grows to two minutes.
    ("grpc.initial_reconnect_backoff_ms", 100),
    ("grpc.max_reconnect_backoff_ms", 250),
    ("grpc.enable_http_proxy", 0),
)
_find: Callable[..., contracts.Rpc] = cache(contracts.find)


class Client:
    """Raises Refusal. Where no answer came, its status is UNAVAILABLE."""

    def __init__(self, targets: Mapping[str, str], key: str) -> None:
        self.targets = targets
        self._key = key
        self._channels: dict[str, grpc.aio.Channel] = {}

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
        send: Any = self._channel(to or rpc.owner).unary_unary(rpc.path)
        try:
            answer = await send(
                request.SerializeToString(),
                metadata=self._metadata(key),
                timeout=timeout_seconds,
                wait_for_ready=wait_for_ready,
            )
        except grpc.aio.AioRpcError as error:
            raise _refusal(error, to or rpc.owner) from None
        return response.FromString(answer)

    async def stream(self, request: Message, response: type[M], *, to: str) -> AsyncIterator[M]:
        send: Any = self._channel(to).unary_stream(_find(type(request), to).path)
        metadata = self._metadata(None)
        call = send(request.SerializeToString(), metadata=metadata, timeout=TIMEOUT_SECONDS)
        try:
            async for answer in call:
                yield response.FromString(answer)
        except grpc.aio.AioRpcError as error:
            raise _refusal(error, to) from None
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

    def _channel(self, name: str) -> grpc.aio.Channel:
        if name not in self._channels:
            self._channels[name] = grpc.aio.insecure_channel(self.targets[name], _OPTIONS)
        return self._channels[name]

    def _metadata(self, key: str | None) -> tuple[tuple[str, str], ...]:
        authorization = ("authorization", f"Bearer {key or self._key}")
        traceparent = telemetry.current_traceparent()
        return (authorization, ("traceparent", traceparent)) if traceparent else (authorization,)


def _refusal(error: grpc.aio.AioRpcError, service: str) -> Refusal:
    trailers: Any = error.trailing_metadata()
    details = trailers and trailers.get("grpc-status-details-bin")
    if not details or error.code().name not in get_args(Status):
        detail = f"The {service} service did not answer. The request may or may not have been done."
        return Refusal("UNAVAILABLE", "SERVICE_UNAVAILABLE", detail)
    status = status_pb2.Status.FromString(details)
    info = error_details_pb2.ErrorInfo.FromString(status.details[0].value)
    return Refusal(cast(Status, error.code().name), info.reason, status.message)
