"""A span and a duration for each call that a service answers."""

import time
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass
from http import HTTPMethod
from typing import TYPE_CHECKING, Final

from opentelemetry.trace import INVALID_SPAN, Span, StatusCode

from sparelane.runtime import metrics, telemetry

if TYPE_CHECKING:
    from starlette.types import ASGIApp, Message, Receive, Scope, Send

_FAULTS: Final = ("INTERNAL", "UNAVAILABLE")
# A provider's webhook joins its payment's trace once the owner has found the payment.
_WEBHOOKS: Final = "/v1/webhooks/"


@dataclass
class Outcome:
    status: str = ""


@contextmanager
def answering(method: str, headers: Mapping[str, str]) -> Iterator[Outcome]:
    """For a gRPC call. The block names the status if it refuses."""
    started, outcome = time.perf_counter(), Outcome()
    with telemetry.serving(method, headers, is_batch="/Batch" in method) as span:
        try:
            yield outcome
            outcome.status = outcome.status or "OK"
        finally:
            labels = {
                "rpc.method": method,
                "rpc.response.status_code": outcome.status or "CANCELLED",
            }
            metrics.RPC_DURATION.record(time.perf_counter() - started, labels)
            span.set_attributes(labels)
            if outcome.status in _FAULTS:
                span.set_status(StatusCode.ERROR)


def observed(app: "ASGIApp") -> "ASGIApp":
    """For a Starlette application. It records routes and never paths, which can hold a secret."""

    async def serve(scope: "Scope", receive: "Receive", send: "Send") -> None:
        # Proxies log this for a caller that left before its answer.
        started, status = time.perf_counter(), 499
        method = scope["method"] if scope["method"] in HTTPMethod.__members__ else "_OTHER"

        async def note_status(message: "Message") -> None:
            nonlocal status
            status = message.get("status", status)
            await send(message)

        spanned: AbstractContextManager[Span] = nullcontext(INVALID_SPAN)
        if not scope["path"].startswith(_WEBHOOKS):
            headers = {name.decode(): value.decode("latin-1") for name, value in scope["headers"]}
            is_batch = scope["path"].endswith("/batch")
            spanned = telemetry.serving(method, headers, is_batch=is_batch)
        with spanned as span:
            try:
                await app(scope, receive, note_status)
            finally:
                route = getattr(scope.get("route"), "path", "")
                labels: dict[str, str | int] = {
                    "http.request.method": method,
                    "http.route": route,
                    "http.response.status_code": status,
                }
                metrics.HTTP_DURATION.record(time.perf_counter() - started, labels)
                span.update_name(f"{method} {route}".rstrip())
                span.set_attributes(labels)
                if status >= 500:
                    span.set_status(StatusCode.ERROR)

    return serve
