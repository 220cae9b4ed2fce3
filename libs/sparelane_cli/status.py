"""`sparelane status`: what each service has yet to do, and what is holding it up."""

from collections.abc import Iterator, Sequence
from datetime import datetime
from pathlib import Path
from typing import NamedTuple

import msgspec
from msgspec.structs import asdict

from sparelane.client.models import DeploymentStatus
from sparelane.json_shapes import writer
from sparelane.refusal import Refusal
from sparelane.runtime.client import Client
from sparelane.runtime.sweeps import stopped, survey
from sparelane_cli.errors import Failure
from sparelane_cli.operating import run_as_operator
from sparelane_cli.progress import count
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
    paused_at: datetime | None = None
    paused_all: bool | None = None
    paused_merchants: int | None = None
    restore_found_at: datetime | None = None

    @property
    def unrest(self) -> str:
        """Why the service is not at rest. Empty if it is."""
        if not self.now_at:
            return "is down"
        if self.restore_found_at:
            return "waits for its restore to be accepted"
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
    if notes := [note for each in services for note in _notes(each)]:
        print("", *notes, sep="\n")


def _notes(status: ServiceStatus) -> Iterator[str]:
    """What waits for an operator."""
    name = status.service
    if status.restore_found_at:
        yield stopped(name)
    if status.paused_at:
        whom = (
            "all merchants"
            if status.paused_all
            else count(status.paused_merchants or 0, "merchant")
        )
        what = "charging" if name == "attempts" else "payouts"
        yield f"Paused: {what}, for {whom}, since {sydney_time(status.paused_at)}."
    if status.parked_events:
        yield f"{name} has {count(status.parked_events, 'parked event')}: sparelane parked list"


def _row(status: ServiceStatus) -> list[str]:
    counts = (status.lag, status.parked_events, status.calls_in_flight)
    retry_at = status.breaker_retry_at
    return [
        status.service,
        "down" if not status.up else "busy" if status.unrest else "at rest",
        *("-" if each is None else str(each) for each in counts),
        f"open until {sydney_time(retry_at)}" if retry_at else "-",
        sydney_time(status.next_timer_at),
        sydney_time(status.oldest_uncertain_at),
    ]
