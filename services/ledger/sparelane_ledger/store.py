"""The tables, and the statements that are more than a look-up by id."""

from collections import defaultdict
from collections.abc import Collection as Many
from collections.abc import Iterable
from typing import Final, NamedTuple

import sqlalchemy as sa

from sparelane.rows import Row
from sparelane.runtime.database import Tx
from sparelane.runtime.tables import Table, any_of, constant
from sparelane_ledger.accounts import Position
from sparelane_ledger.collection import Collection
from sparelane_ledger.entries import BALANCES
from sparelane_ledger.reservation import Reservation


class Allocation(Row):
    """A change to what is available. Those with no payout sum to the merchant's balance."""

    id: int = 0
    payout_id: str = ""
    kind: str
    merchant_id: str
    collection_id: str = ""
    bill_id: str = ""
    external_id: str = ""
    gross_cents: int
    fee_cents: int = 0
    # Part of the fee.
    gst_cents: int = 0
    currency: str
    # The bill's `traceparent` if that is sampled, so that its payout can be linked to it.
    sampled_trace: str = ""

    @property
    def net_cents(self) -> int:
        return self.gross_cents - self.fee_cents


# For one payout. More would only overflow the queue of spans.
_LINKED_BILLS_MAX: Final = 10_000

COLLECTIONS: Final = Table("collections", Collection)
RESERVATIONS: Final = Table("reservations", Reservation)
ALLOCATIONS: Final = Table("allocations", Allocation, serial=True)


async def read_balances(tx: Tx, merchant_ids: Iterable[str]) -> defaultdict[str, Position]:
    balances: defaultdict[str, Position] = defaultdict(Position)
    for row in await BALANCES.having(tx, "merchant_id", merchant_ids):
        balances[row.merchant_id][row.account] = row.balance_cents
    return balances


async def external_ids(tx: Tx, bill_ids: Iterable[str]) -> dict[str, str]:
    c = COLLECTIONS.c
    rows = await tx.db.execute(
        sa.select(c.bill_id, c.external_id).where(any_of(c.bill_id, bill_ids))
    )
    return {row.bill_id: row.external_id for row in rows}


async def unpaid_fees(tx: Tx, collections: Iterable[Collection]) -> dict[str, int]:
    """For each of these that no payout has carried yet: all its merchant's unpaid fees.

    A refund may overdraw by that much, or a bill could not be refunded whole from its own money.
    """
    rows = await tx.db.exec_driver_sql(
        """
        WITH unpaid AS (
            SELECT collection_id, merchant_id FROM allocations
            WHERE bill_id = ANY($1::text[]) AND payout_id = '' AND kind = 'collection'
        ), fees AS (
            SELECT merchant_id, sum(fee_cents)::bigint AS cents FROM allocations
            WHERE merchant_id IN (SELECT merchant_id FROM unpaid) AND payout_id = ''
            GROUP BY merchant_id
        )
        SELECT collection_id, cents FROM unpaid JOIN fees USING (merchant_id)
        """,
        ([each.bill_id for each in collections],),
    )
    return {row.collection_id: row.cents for row in rows}


class Carried(NamedTuple):
    net_cents: int = 0
    # How much of that people have posted.
    posted_cents: int = 0
    # The ids and trace contexts of its sampled bills.
    traced: Many[tuple[str, str]] = ()


async def allocate(tx: Tx, reservations: Many[Reservation]) -> dict[str, Carried]:
    """Gives each payout all its merchant's unpaid allocations."""
    # No join: PostgreSQL expects few to be unpaid, and would try each against every payout.
    rows = await tx.db.exec_driver_sql(
        """
        WITH taken AS (
            UPDATE allocations SET payout_id = (SELECT jsonb_object($2, $1)) ->> merchant_id
            WHERE merchant_id = ANY($2::text[]) AND payout_id = ''
            RETURNING payout_id, kind, gross_cents - fee_cents AS net_cents, bill_id, sampled_trace
        )
        SELECT payout_id, sum(net_cents)::bigint AS net_cents,
            sum(net_cents * (kind IN ('adjustment', 'top_up') AND net_cents > 0)::int)::bigint
                AS posted_cents,
            (array_agg(ARRAY[bill_id, sampled_trace]) FILTER (WHERE sampled_trace != ''))[:$3]
                AS traced
        FROM taken GROUP BY payout_id
        """,
        (
            [each.id for each in reservations],
            [each.merchant_id for each in reservations],
            _LINKED_BILLS_MAX,
        ),
    )
    return {r.payout_id: Carried(r.net_cents, r.posted_cents, r.traced or ()) for r in rows}


async def allocate_again(tx: Tx, payout_ids: Many[str]) -> None:
    """Copies released payouts' allocations for the next payout. Their own record stays."""
    if not payout_ids:
        return
    copied = [column for column in ALLOCATIONS.c if column.name not in ("id", "payout_id")]
    theirs = sa.select(constant(""), *copied).where(any_of(ALLOCATIONS.c.payout_id, payout_ids))
    names = ["payout_id", *(column.name for column in copied)]
    await tx.db.execute(sa.insert(ALLOCATIONS.sql).from_select(names, theirs.order_by("id")))
