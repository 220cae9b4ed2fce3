"""Tells what the whole stack has left to do, and when that is nothing."""

import asyncio
import time
from collections.abc import Collection, Sequence
from typing import Final

from sparelane.core.v1.runtime_pb2 import StatusRequest, StatusResponse
from sparelane.gateway.v1.gateway_pb2 import DeploymentStatus
from sparelane.messages import instant
from sparelane.refusal import Refusal
from sparelane.runtime.client import Client

Sweep = Sequence[StatusResponse]

_PAUSE_SECONDS_MAX: Final = 0.1
_WHOLE_SECONDS: Final = 2
# A service that hangs is as good as down, and the others' figures should not wait for it.
ANSWER_SECONDS: Final = 5


async def sweep(client: Client, names: Collection[str] = ()) -> Sweep:
    """Asks the named services, or all of them."""
    asked = names or client.targets
    return await asyncio.gather(
        *(client.call(StatusRequest(), StatusResponse, to=n) for n in asked)
    )


async def survey(client: Client) -> DeploymentStatus:
    """Like a sweep, but a service that is down is part of the answer."""

    async def ask(name: str) -> StatusResponse | None:
        try:
            return await client.call(
                StatusRequest(), StatusResponse, to=name, timeout_seconds=ANSWER_SECONDS
            )
        except Refusal as refusal:
            if refusal.status in ("UNAUTHENTICATED", "PERMISSION_DENIED"):
                raise
            return None

    answers = await asyncio.gather(*map(ask, client.targets))
    up = [answer for answer in answers if answer]
    return DeploymentStatus(
        services=[
            DeploymentStatus.Service(
                service=name,
                up=bool(answer),
                lag=lag(answer, up) if answer else None,
                figures=answer,
            )
            for name, answer in zip(client.targets, answers, strict=True)
        ]
    )


def stopped(service: str) -> str:
    return (
        f"The database of {service} has been restored, and the service does nothing until an"
        f" operator runs: sparelane restores accept {service}"
    )


def lag(status: StatusResponse, statuses: Sweep) -> int:
    """How many events the service has yet to apply."""
    heads = {other.service: other.head for other in statuses}
    return sum(max(heads.get(c.producer, 0) - c.sequence, 0) for c in status.cursors)


def is_busy(status: StatusResponse, statuses: Sweep) -> bool:
    due = status.HasField("next_timer_at") and instant(status.next_timer_at) <= instant(
        status.now_at
    )
    return due or status.calls_in_flight > 0 or lag(status, statuses) > 0


def progress(statuses: Sweep) -> list[object]:
    """Differs between two sweeps if any work was done between them."""
    return [(status.head, list(status.cursors), status.next_timer_at) for status in statuses]


async def until_at_rest(client: Client, known: Sweep = ()) -> Sweep:
    """Returns once every service is drained, and a further sweep finds all of them the same.

    One sweep is not enough: work may move to a service that was read from one that was not.
    `known` is an earlier sweep to start from.
    """
    started = whole_at = time.monotonic()
    asked = _busy(known)
    while True:
        if (now := time.monotonic()) > whole_at + _WHOLE_SECONDS:
            asked, whole_at = [], now
        try:
            answers = await sweep(client, asked)
        except Refusal as refusal:
            if refusal.status != "UNAVAILABLE":
                raise
            known = ()
        else:
            for restored in (each for each in answers if each.HasField("restore_found_at")):
                raise Refusal("FAILED_PRECONDITION", "DATABASE_RESTORED", stopped(restored.service))
            is_still = not (asked or _busy(known) or _busy(answers))
            if is_still and progress(answers) == progress(known):
                return answers
            known = list({status.service: status for status in (*known, *answers)}.values())
        busy = _busy(known)
        # Asking takes time from the work, and there is no rest until any one of these is done.
        asked = [name for name in busy if name in asked][:1] or busy
        if len(asked) == 1 or not known:
            await asyncio.sleep(min(0.005 + (now - started) / 8, _PAUSE_SECONDS_MAX))


def _busy(statuses: Sweep) -> list[str]:
    return [status.service for status in statuses if is_busy(status, statuses)]
