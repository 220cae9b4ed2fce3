"""`sparelane status`: what each service has yet to do, and what is holding it up."""

import asyncio
from collections.abc import Sequence
from datetime import datetime
from typing import Final, NamedTuple

from sparelane.core.v1.runtime_pb2 import StatusRequest, StatusResponse
from sparelane.messages import optional_instant
from sparelane.refusal import Refusal
from sparelane.runtime.client import Client
from sparelane.runtime.sweeps import Sweep, lag
from sparelane_cli.errors import Failure
from sparelane_cli.stack.ready import Ready
from sparelane_cli.text import print_columns, print_json, sydney_time

# A service that hangs is as good as down, and the others' figures should not wait for it.
_ANSWER_SECONDS: Final = 5


class ServiceStatus(NamedTuple):
    """A service that is down has no figures."""

    service: str
    up: bool
    now_at: datetime | None = None
    lag: int | None = None
    parked_events: int | None = None
    calls_in_flight: int | None = None
    breaker_retry_at: datetime | None = None
    next_timer_at: datetime | None = None
    oldest_uncertain_at: datetime | None = None

    @property
    def unrest(self) -> str:
        """Why the service is not at rest. Empty if it is."""
        if not self.now_at:
            return "is down"
        if self.lag:
            return f"has {self.lag} events to apply"
        if self.calls_in_flight:
            return f"has {self.calls_in_flight} provider calls in flight"
        if self.next_timer_at and self.next_timer_at <= self.now_at:
            return f"has work that fell due at {sydney_time(self.next_timer_at)}"
        return ""


async def read_status(ready: Ready) -> list[ServiceStatus]:
    client = Client(ready.grpc, ready.operator_key)
    try:
        answers = await asyncio.gather(*(_ask(client, name) for name in ready.grpc))
    finally:
        await client.close()
    sweep = [answer for answer in answers if answer]
    return [
        _figures(answer, sweep) if answer else ServiceStatus(name, up=False)
        for name, answer in zip(ready.grpc, answers, strict=True)
    ]


async def _ask(client: Client, name: str) -> StatusResponse | None:
    try:
        return await client.call(
            StatusRequest(), StatusResponse, to=name, timeout_seconds=_ANSWER_SECONDS
        )
    except Refusal as refusal:
        if refusal.status in ("UNAVAILABLE", "INTERNAL"):
            return None
        raise Failure(f"The {name} service refused: {refusal.detail}") from None


def _figures(status: StatusResponse, sweep: Sweep) -> ServiceStatus:
    return ServiceStatus(
        service=status.service,
        up=True,
        now_at=optional_instant(status, "now_at"),
        lag=lag(status, sweep),
        parked_events=status.parked_events,
        calls_in_flight=status.calls_in_flight,
        breaker_retry_at=optional_instant(status, "breaker_retry_at"),
        next_timer_at=optional_instant(status, "next_timer_at"),
        oldest_uncertain_at=optional_instant(status, "oldest_uncertain_at"),
    )


def print_status(services: Sequence[ServiceStatus], *, as_json: bool) -> None:
    if as_json:
        print_json({"services": [each._asdict() for each in services]})
        return
    if now := max((each.now_at for each in services if each.now_at), default=None):
        print(f"The stack's time is {sydney_time(now)}.\n")
    titles = "SERVICE,STATE,LAG,PARKED,IN FLIGHT,BREAKER,NEXT TIMER,OLDEST UNCERTAIN"
    print_columns([titles.split(","), *map(_row, services)])


def _row(status: ServiceStatus) -> list[str]:
    counts = (status.lag, status.parked_events, status.calls_in_flight)
    retry_at = status.breaker_retry_at
    return [
        status.service,
        "down" if not status.up else "busy" if status.unrest else "at rest",
        *("-" if count is None else str(count) for count in counts),
        f"open until {sydney_time(retry_at)}" if retry_at else "-",
        sydney_time(status.next_timer_at),
        sydney_time(status.oldest_uncertain_at),
    ]
