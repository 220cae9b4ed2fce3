"""The tables, and the statements that are more than a look-up by id."""

from collections import Counter
from collections.abc import Iterable, Mapping
from datetime import datetime
from typing import Final

from sparelane.provider.payment import REFUSED
from sparelane.rows import Row
from sparelane.runtime.database import Tx
from sparelane.runtime.tables import Table, any_of, any_pair
from sparelane_attempts.attempt import Attempt
from sparelane_attempts.dispute import Dispute
from sparelane_attempts.mandate import Mandate, Method, Terms
from sparelane_attempts.networks import CARD_DECLINES_MAX
from sparelane_attempts.policy import Cards, Policy


class Version(Terms):
    """A mandate's terms, from `created_at` until its next version."""

    mandate_id: str
    merchant_id: str
    created_at: datetime


class BlockedMethod(Row):
    token: str
    merchant_id: str
    rail: str
    provider: str
    attempt_id: str


class DecisionRecord(Row):
    id: int = 0
    bill_id: str
    merchant_id: str
    lease_number: int
    step: str
    action: str
    reason: str
    policy_version: str
    inputs: str
    retry_at: datetime | None
    decided_at: datetime


MANDATES: Final = Table("mandates", Mandate)
VERSIONS: Final = Table("mandate_versions", Version, key=["mandate_id", "version"])
POLICIES: Final = Table("policies", Policy, key=["merchant_id", "version"])
ATTEMPTS: Final = Table("attempts", Attempt)
DISPUTES: Final = Table("disputes", Dispute)
DECISIONS: Final = Table("decisions", DecisionRecord, serial=True)
BLOCKED: Final = Table(
    "blocked_methods", BlockedMethod, key=["token", "merchant_id", "rail", "provider"]
)

_CARDS: Final = """
SELECT token, times, advised_until FROM unnest($1::text[]) token, LATERAL (
    SELECT array_agg(created_at ORDER BY created_at) AS times, max(advised_until) AS advised_until
    FROM attempts WHERE counts_against_card AND destination = token AND created_at > $2
) counted WHERE times IS NOT NULL
"""
# Nothing is sent after its lease has expired, which lets the index pass over earlier months.
_SPENT: Final = """
SELECT id, (
    SELECT coalesce(sum(amount_cents), 0) FROM attempts
    WHERE mandate_id = given.id AND expires_at > since
        AND coalesce(submitted_at, created_at) >= since AND status != ALL($3::text[])
) AS cents FROM unnest($1::text[], $2::timestamptz[]) given(id, since)
"""


async def share_mandates(tx: Tx, ids: Iterable[str]) -> dict[str, Mandate]:
    """A revocation waits for this transaction, or this transaction sees it."""
    query = MANDATES.query(any_of(MANDATES.c.id, set(ids))).with_for_update(read=True)
    return {mandate.id: mandate for mandate in await MANDATES.fetch(tx, query)}


async def blocked_methods(tx: Tx, mandates: Iterable[Mandate]) -> set[tuple[str, Method]]:
    wanted = {(method.token, each.merchant_id) for each in mandates for method in each.methods}
    rows = await BLOCKED.select(tx, any_pair(BLOCKED.c.token, BLOCKED.c.merchant_id, wanted))
    return {
        (row.merchant_id, Method(rail=row.rail, token=row.token, provider=row.provider))
        for row in rows
    }


async def read_cards(tx: Tx, mandates: Iterable[Mandate]) -> Cards:
    tokens = {m.token for mandate in mandates for m in mandate.methods if m.rail == "card"}
    since = tx.now - max(CARD_DECLINES_MAX)
    rows = (await tx.db.exec_driver_sql(_CARDS, (list(tokens), since))).all()
    return Cards(
        tries={row.token: row.times for row in rows},
        advised_until={row.token: row.advised_until for row in rows if row.advised_until},
    )


async def spent_cents(tx: Tx, since: Mapping[str, datetime]) -> Counter[str]:
    """By mandate: what has been taken from that time on, or still may be, under any ceiling."""
    if not since:
        return Counter()
    rows = await tx.db.exec_driver_sql(_SPENT, (list(since), list(since.values()), list(REFUSED)))
    return Counter({row.id: int(row.cents) for row in rows})
