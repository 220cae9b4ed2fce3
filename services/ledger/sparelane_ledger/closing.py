"""The books at a period's end, and the bar on entries before it. The reconciler says when."""

from datetime import datetime
from typing import Final

import sqlalchemy as sa

from sparelane.ledger.v1 import period_books_pb2 as pb
from sparelane.periods import ends_at
from sparelane.refusal import Refusal
from sparelane.rows import Row
from sparelane.runtime.database import Tx
from sparelane.runtime.service import Service
from sparelane.runtime.tables import Table
from sparelane_ledger import entries, late
from sparelane_ledger.entries import Mark


class ClosedPeriod(Row):
    period: str
    ends_at: datetime


class ClosedBalance(Row):
    period: str
    account_id: int
    balance_cents: int


CLOSED: Final = Table("closed_periods", ClosedPeriod, key=["period"])
CLOSED_BALANCES: Final = Table("closed_balances", ClosedBalance, key=["period", "account_id"])

# Every insert of entries shares it, in the trigger in_open_period.
_HOLD_WRITERS: Final = "SELECT pg_advisory_xact_lock(3, 0)"
_FREEZE: Final = """
INSERT INTO closed_balances SELECT $1, id, last.balance_cents FROM balances, LATERAL (
    SELECT balance_cents FROM entries WHERE account_id = balances.id AND posted_at < $2
    ORDER BY posted_at DESC, number DESC LIMIT 1
) last
"""
_FIRST: Final = """
SELECT min((SELECT min(posted_at) FROM entries WHERE account_id = balances.id)) FROM balances
"""


def serve_closing(service: Service) -> None:
    service.history += [CLOSED, CLOSED_BALANCES, late.LATE]
    service.read(pb.GetPeriodBooksRequest, lambda tx, request: _read_books(tx, request.period))
    service.read(pb.ClosePeriodBooksRequest, close_books)
    service.read(pb.GetFirstEntryRequest, _get_first_entry)
    service.read(pb.ListLatePostingsRequest, late.list_late)


async def close_books(tx: Tx, request: pb.ClosePeriodBooksRequest) -> pb.PeriodBooks:
    period, end = request.period, ends_at(request.period)
    if end > tx.now:
        detail = f"By the ledger's clock, {period} has yet to end."
        raise Refusal("UNAVAILABLE", "PERIOD_NOT_OVER", detail)
    await tx.db.exec_driver_sql(_HOLD_WRITERS)
    if not await CLOSED.by_id(tx, [period]):
        await CLOSED.insert(tx, [ClosedPeriod(period=period, ends_at=end)])
        await tx.db.exec_driver_sql(_FREEZE, (period, end))
    return await _read_books(tx, period)


async def _read_books(tx: Tx, period: str) -> pb.PeriodBooks:
    count = sa.select(sa.func.count()).where(late.LATE.c.period == period)
    books = pb.PeriodBooks(late_postings=await tx.db.scalar(count))
    for name, cents in (await entries.sum_accounts(tx, "", Mark(ends_at(period), 0))).items():
        # An account that is opened later must not change the answer.
        if cents:
            books.trial_balance.add(name=name, balance_cents=entries.within_64_bits(name, cents))
    return books


async def _get_first_entry(tx: Tx, request: pb.GetFirstEntryRequest) -> pb.FirstEntry:
    return pb.FirstEntry(posted_at=(await tx.db.exec_driver_sql(_FIRST)).scalar())
