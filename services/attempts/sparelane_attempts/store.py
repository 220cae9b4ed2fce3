"""The tables, and the statements that are more than a look-up by id."""

from collections import Counter
from collections.abc import Collection, Iterable
from datetime import datetime
from typing import Final

import sqlalchemy as sa

from sparelane.provider.payment import REFUSED
from sparelane.rows import Row
from sparelane.runtime.database import Tx
from sparelane.runtime.tables import Table, any_of, any_pair
from sparelane_attempts.attempt import Attempt
from sparelane_attempts.mandate import Mandate, Method
from sparelane_attempts.policy import POLICY


class BlockedMethod(Row):
    token: str
    merchant_id: str
    rail: str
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
ATTEMPTS: Final = Table("attempts", Attempt)
DECISIONS: Final = Table("decisions", DecisionRecord, serial=True)
BLOCKED: Final = Table("blocked_methods", BlockedMethod, key=["token", "merchant_id", "rail"])

_CARD_TRIES: Final = """
SELECT token, array(
    SELECT created_at FROM attempts
    WHERE counts_against_card AND destination = token AND created_at > $2
    ORDER BY created_at DESC LIMIT $3
) AS times FROM unnest($1::text[]) token
"""


async def share_mandates(tx: Tx, ids: Iterable[str]) -> dict[str, Mandate]:
    """A revocation waits for this transaction, or this transaction sees it."""
    query = MANDATES.query(any_of(MANDATES.c.id, set(ids))).with_for_update(read=True)
    return {mandate.id: mandate for mandate in await MANDATES.fetch(tx, query)}


async def blocked_methods(tx: Tx, mandates: Iterable[Mandate]) -> set[tuple[str, Method]]:
    wanted = {(method.token, each.merchant_id) for each in mandates for method in each.methods}
    rows = await BLOCKED.select(tx, any_pair(BLOCKED.c.token, BLOCKED.c.merchant_id, wanted))
    return {(row.merchant_id, Method(rail=row.rail, token=row.token)) for row in rows}


async def card_tries(tx: Tx, mandates: Iterable[Mandate]) -> dict[str, list[datetime]]:
    """As many of each card's latest tries as the policy can ask about, oldest first."""
    cards = {m.token for mandate in mandates for m in mandate.methods if m.rail == "card"}
    limits = POLICY.card_declines_max
    values = (list(cards), tx.now - max(limits), max(limits.values()))
    rows = await tx.db.exec_driver_sql(_CARD_TRIES, values)
    return {row.token: row.times[::-1] for row in rows}


async def spent_by_month(tx: Tx, mandate_ids: Collection[str]) -> Counter[tuple[str, datetime]]:
    """By mandate and the month's end: what has been taken, or still may be."""
    if not mandate_ids:
        return Counter()
    c = ATTEMPTS.c
    query = (
        sa.select(c.mandate_id, c.period_ends_at, sa.func.sum(c.amount_cents))
        .where(any_of(c.mandate_id, mandate_ids), c.period_ends_at > tx.now)
        .where(~any_of(c.status, REFUSED))
        .group_by(c.mandate_id, c.period_ends_at)
    )
    return Counter({(each, end): int(cents) for each, end, cents in await tx.db.execute(query)})
