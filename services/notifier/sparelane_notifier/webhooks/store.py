"""The tables, and the statements that they do not write themselves."""

from collections.abc import Collection, Mapping
from datetime import datetime
from typing import Final, Literal

import msgspec
import sqlalchemy as sa

from sparelane.ids import rising_micros
from sparelane.rows import Row
from sparelane.runtime.database import Tx
from sparelane.runtime.session import is_abandoned
from sparelane.runtime.sql import raw
from sparelane.runtime.tables import Table, any_pair
from sparelane.runtime.timers import Due
from sparelane_notifier.webhooks.policy import Outcome


class FeedEvent(Row):
    id: str
    merchant_id: str
    subject_id: str
    type: str
    occurred_at: datetime
    # The producer's own bytes. They become JSON only when read or sent.
    data: bytes


class Endpoint(Row):
    id: str
    merchant_id: str
    url: str
    description: str
    event_types: tuple[str, ...]
    state: Literal["ENABLED", "DISABLED", "DELETED"] = "ENABLED"
    reason: str = ""
    sealed_secret: bytes
    sealed_old_secret: bytes = b""
    old_secret_expires_at: datetime | None = None
    created_at: datetime


# An event and an endpoint.
Key = tuple[str, str]


class Queued(Row):
    """Either waits for `send_at`, or is being sent by the replica that has claimed it."""

    event_id: str
    endpoint_id: str
    merchant_id: str
    tries: int = 0
    send_at: datetime | None
    claimed_by: int | None = None

    @property
    def key(self) -> Key:
        return self.event_id, self.endpoint_id


class Delivery(Row):
    id: int = 0
    merchant_id: str
    endpoint_id: str
    event_id: str
    number: int
    outcome: Outcome
    http_status: int | None
    duration_ms: int
    tried_at: datetime
    next_try_at: datetime | None


FEED: Final = Table("feed", FeedEvent)
ENDPOINTS: Final = Table("webhook_endpoints", Endpoint)
QUEUE: Final = Table("webhook_queue", Queued, key=["event_id", "endpoint_id"])
DELIVERIES: Final = Table("webhook_deliveries", Delivery, serial=True)

SENDS: Final = Due(QUEUE, "send_at")
_CLAIMED: Final = QUEUE.c.claimed_by.is_not(None)
IN_FLIGHT: Final = sa.select(sa.func.count()).where(_CLAIMED).scalar_subquery()

_NUMBER: Final = """
UPDATE feed_head SET last_number = greatest(last_number, $1) + $2 RETURNING last_number
"""
# Hops along the index from endpoint to endpoint, so that a backlog costs no more than one row.
_FIRST_OF_EACH: Final = """
WITH RECURSIVE firsts AS (
    (SELECT endpoint_id, send_at FROM webhook_queue WHERE send_at IS NOT NULL
     ORDER BY endpoint_id, send_at LIMIT 1)
    UNION ALL
    SELECT next.* FROM firsts, LATERAL (
        SELECT endpoint_id, send_at FROM webhook_queue
        WHERE send_at IS NOT NULL AND endpoint_id > firsts.endpoint_id
        ORDER BY endpoint_id, send_at LIMIT 1
    ) next
)
SELECT endpoint_id, send_at FROM firsts ORDER BY send_at
"""
# By name, since a later release may add a column.
_QUEUED: Final = ", ".join(QUEUE.c.keys())
_CLAIM: Final = f"""
UPDATE webhook_queue SET send_at = NULL, claimed_by = $4
WHERE ctid = ANY(ARRAY(
    SELECT due.ctid FROM unnest($1::text[], $2::int[]) AS shares(endpoint_id, share), LATERAL (
        SELECT ctid FROM webhook_queue WHERE endpoint_id = shares.endpoint_id AND send_at <= $3
        ORDER BY send_at, event_id LIMIT shares.share FOR UPDATE SKIP LOCKED
    ) due
))
RETURNING {_QUEUED}
"""
# Unlike `=`, IS NOT DISTINCT FROM uses no index, so each row is found by its key.
_RELEASE: Final = f"""
DELETE FROM webhook_queue
WHERE (event_id, endpoint_id) IN (SELECT * FROM unnest($1::text[], $2::text[]))
    AND claimed_by IS NOT DISTINCT FROM $3
RETURNING {_QUEUED}
"""


async def next_event_ids(tx: Tx, count: int) -> list[str]:
    """The head stays locked until the commit, so no event can appear before one that was read.

    Numbers keep pace with the wall clock, so a restored database gives none out again.
    """
    last = await raw(tx.db).fetchval(_NUMBER, rising_micros(), count)
    return [f"evt_{number:013x}" for number in range(last - count + 1, last + 1)]


async def queue_afresh(tx: Tx, rows: Collection[Queued]) -> None:
    """One that is being sent keeps its claim."""
    await QUEUE.insert(
        tx,
        rows,
        on_conflict="(event_id, endpoint_id) DO UPDATE SET tries = 0,"
        " send_at = CASE WHEN webhook_queue.claimed_by IS NULL THEN excluded.send_at END",
    )


async def first_sends(tx: Tx) -> list[tuple[str, datetime]]:
    """Each endpoint that has anything waiting, and its earliest time. Earliest first."""
    return [(endpoint_id, at) for endpoint_id, at in await raw(tx.db).fetch(_FIRST_OF_EACH)]


async def is_any_claimed(tx: Tx) -> bool:
    return bool(await tx.db.scalar(sa.select(IN_FLIGHT)))


async def claim(tx: Tx, shares: Mapping[str, int], replica: int) -> list[Queued]:
    """Up to its share of each endpoint's due rows. Passes over those that a rival holds."""
    return await _changed(tx, _CLAIM, list(shares), list(shares.values()), tx.now, replica)


async def release(tx: Tx, keys: Collection[Key], replica: int) -> list[Queued]:
    """Removes and gives those that are still the replica's."""
    return await _changed(tx, _RELEASE, [key[0] for key in keys], [key[1] for key in keys], replica)


async def release_abandoned(tx: Tx, replica: int, in_hand: Collection[Key]) -> list[Queued]:
    """Removes and gives the claimed rows that nobody is sending."""
    c = QUEUE.c
    held = any_pair(c.event_id, c.endpoint_id, in_hand)
    abandoned = is_abandoned(c.claimed_by, replica, in_hand=held)
    return await QUEUE.fetch(tx, sa.delete(QUEUE.sql).where(_CLAIMED, abandoned).returning(*c))


async def _changed(tx: Tx, statement: str, *values: object) -> list[Queued]:
    rows = await raw(tx.db).fetch(statement, *values)
    return msgspec.convert(list(map(tuple, rows)), list[Queued])
