"""The tables, and the statements that are more than a look-up by id."""

from collections import Counter
from collections.abc import Iterable, Mapping
from datetime import datetime
from typing import Final

import sqlalchemy as sa

from sparelane.provider.payment import REFUSED
from sparelane.rows import Row
from sparelane.runtime.database import Tx
from sparelane.runtime.sql import Statement, among, raw
from sparelane.runtime.tables import Table, any_of
from sparelane_attempts.attempt import Attempt
from sparelane_attempts.dispute import Dispute
from sparelane_attempts.mandate import OPEN, Mandate, Method, Terms
from sparelane_attempts.networks import CARD_DECLINES_MAX
from sparelane_attempts.policy import Cards, Policy
from sparelane_attempts.setup import Setup
from sparelane_attempts.standing import News


class Version(Terms):
    """A mandate's terms, from `created_at` until its next version."""

    mandate_id: str
    merchant_id: str
    created_at: datetime


class MethodName(Row):
    """Leads from a provider's news to the mandates that it may be about."""

    provider: str
    reference: str
    mandate_id: str


class Holder(Row):
    """The one merchant that may charge a saved method, for good."""

    # Such as `stripe`, and not a profile's name.
    provider: str
    name: str
    merchant_id: str


class BlockedMethod(Row):
    # Or a card's fingerprint.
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
NAMES: Final = Table("method_names", MethodName, key=["provider", "reference", "mandate_id"])
HOLDERS: Final = Table("method_holders", Holder, key=["provider", "name"])
NEWS: Final = Table("method_news", News, serial=True)
SETUPS: Final = Table("setups", Setup)
POLICIES: Final = Table("policies", Policy, key=["merchant_id", "version"])
ATTEMPTS: Final = Table("attempts", Attempt)
DISPUTES: Final = Table("disputes", Dispute)
DECISIONS: Final = Table("decisions", DecisionRecord, serial=True)
BLOCKED: Final = Table(
    "blocked_methods", BlockedMethod, key=["token", "merchant_id", "rail", "provider"]
)

_SHARE: Final = Statement(MANDATES.query(among(MANDATES.c.id)).with_for_update(read=True))
_CARDS: Final = """
SELECT token, times, advised_until FROM unnest($1::text[]) token, LATERAL (
    SELECT array_agg(created_at ORDER BY created_at) AS times, max(advised_until) AS advised_until
    FROM attempts WHERE counts_against_card AND created_at > $2
        AND coalesce(nullif(fingerprint, ''), destination) = token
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
    return {m.id: m for m in await MANDATES.fetch(tx, _SHARE, values=set(ids))}


async def count_mandates(tx: Tx, provider: str) -> int:
    """Those that may yet be charged through the profile."""
    named = sa.select(NAMES.c.mandate_id).where(NAMES.c.provider == provider)
    has_method = MANDATES.c.methods.contains([[provider]])
    where = (MANDATES.c.id.in_(named), any_of(MANDATES.c.state, OPEN), has_method)
    return await tx.db.scalar(sa.select(sa.func.count()).where(*where)) or 0


async def blocked_methods(tx: Tx, mandates: Iterable[Mandate]) -> set[tuple[str, Method]]:
    methods = [
        (m, method, {method.without_account.token, m.card(method)})
        for m in mandates
        for method in m.methods
    ]
    wanted = {(name, mandate.merchant_id) for mandate, _, names in methods for name in names}
    rows = await BLOCKED.having_pairs(tx, ("token", "merchant_id"), wanted)
    found = {(row.token, row.merchant_id, row.rail, row.provider) for row in rows}
    return {
        (mandate.merchant_id, method)
        for mandate, method, names in methods
        for name in names
        if (name, mandate.merchant_id, method.rail, method.provider) in found
    }


async def read_cards(tx: Tx, mandates: Iterable[Mandate]) -> Cards:
    tokens = {mandate.card(m) for mandate in mandates for m in mandate.methods if m.rail == "card"}
    since = tx.now - max(CARD_DECLINES_MAX)
    rows = await raw(tx.db).fetch(_CARDS, tokens, since)
    return Cards(
        tries={token: times for token, times, _ in rows},
        advised_until={token: until for token, _, until in rows if until},
    )


async def spent_cents(tx: Tx, since: Mapping[str, datetime]) -> Counter[str]:
    """By mandate: what has been taken from that time on, or still may be, under any ceiling."""
    if not since:
        return Counter()
    rows = await tx.db.exec_driver_sql(_SPENT, (list(since), list(since.values()), list(REFUSED)))
    return Counter({row.id: int(row.cents) for row in rows})
