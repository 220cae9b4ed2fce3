"""Tells when the whole stack has nothing left to do."""

import asyncio
import time
from collections.abc import Sequence
from typing import Final

from sparelane.core.v1.runtime_pb2 import StatusRequest, StatusResponse
from sparelane.messages import instant
from sparelane.refusal import Refusal
from sparelane.runtime.client import Client

Sweep = Sequence[StatusResponse]

_PAUSE_SECONDS_MAX: Final = 0.6


async def sweep(client: Client) -> Sweep:
    calls = (client.call(StatusRequest(), StatusResponse, to=name) for name in client.targets)
    return await asyncio.gather(*calls)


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


async def until_at_rest(client: Client) -> Sweep:
    """Returns once every service is up and two sweeps in a row are drained and the same.

    One is not enough: work may move to a service that was read from one that was not.
    """
    before: Sweep = []
    started = time.monotonic()
    while True:
        try:
            statuses = await sweep(client)
        except Refusal as refusal:
            if refusal.status != "UNAVAILABLE":
                raise
            statuses = []
        if not statuses or any(is_busy(status, statuses) for status in statuses):
            before = []
            # Sweeps take time from the work that they wait for, so a long wait makes fewer.
            await asyncio.sleep(min(0.01 + (time.monotonic() - started) / 8, _PAUSE_SECONDS_MAX))
        elif progress(before) == progress(statuses):
            return statuses
        else:
            before = statuses
