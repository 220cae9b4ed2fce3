"""`sparelane status`: what each service has yet to do, and what is holding it up."""

from collections.abc import Sequence
from datetime import datetime
from pathlib import Path
from typing import NamedTuple

import msgspec
from msgspec.structs import asdict

from sparelane.client.models import DeploymentStatus
from sparelane.json_shapes import writer
from sparelane.refusal import Refusal
from sparelane.runtime.client import Client
from sparelane.runtime.sweeps import survey
from sparelane_cli.errors import Failure
from sparelane_cli.operating import run_as_operator
from sparelane_cli.rest import PROMPT, Api
from sparelane_cli.stack.ready import Ready, read_ready
from sparelane_cli.stack.signals import run_interruptibly
from sparelane_cli.text import print_columns, print_json, sydney_time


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


def find_status(data: Path, url: str | None, key: str | None) -> list[ServiceStatus]:
    if url:
        return _flatten(run_as_operator(data, url, key, Api.get_status, PROMPT))
    return run_interruptibly(read_status(read_ready(data)))


async def read_status(ready: Ready) -> list[ServiceStatus]:
    """Asks a local stack's services themselves, so that it can tell of a gateway that is down."""
    client = Client(ready.grpc, ready.operator_key)
    try:
        found = await survey(client)
    except Refusal as refusal:
        raise Failure(f"A service refused: {refusal.detail}") from None
    finally:
        await client.close()
    return _flatten(msgspec.convert(writer(found.DESCRIPTOR)(found), DeploymentStatus))


def _flatten(deployment: DeploymentStatus) -> list[ServiceStatus]:
    services = []
    for each in deployment.services:
        known = (asdict(each.figures) if each.figures else {}) | asdict(each)
        services.append(ServiceStatus._make(map(known.get, ServiceStatus._fields)))
    return services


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
