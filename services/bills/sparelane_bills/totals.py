"""Each merchant's sums by due date. They change with the bills, so reading them reads no bill."""

from collections import defaultdict
from collections.abc import Mapping
from datetime import date
from operator import attrgetter
from typing import Final

from sparelane.bills.v1 import bills_pb2 as pb
from sparelane.messages import to_message
from sparelane.rows import Row
from sparelane.runtime.database import Tx
from sparelane.runtime.reads import page
from sparelane.runtime.tables import Table
from sparelane_bills.bill import Bill


class DailyTotal(Row):
    merchant_id: str
    due_date: date
    due_cents: int
    collected_cents: int
    backup_cents: int


TOTALS: Final = Table("daily_totals", DailyTotal, key=["merchant_id", "due_date"])
_ADDING: Final = "(merchant_id, due_date) DO UPDATE SET " + ", ".join(
    f"{name} = daily_totals.{name} + excluded.{name}"
    for name in ("due_cents", "collected_cents", "backup_cents")
)
# Most moves change none of these.
_counted: Final = attrgetter("due_date", "owed_cents", "collected_cents", "backup_cents")


async def follow(tx: Tx, bills: Mapping[str, Bill], *, loaded: Mapping[str, Bill]) -> None:
    """One statement for a batch, and none if no sum changes."""
    changes: defaultdict[tuple[str, date], list[int]] = defaultdict(lambda: [0, 0, 0])

    def count(bill: Bill, sign: int) -> None:
        # Money beyond what the bill owes is the payer's.
        collected = min(bill.collected_cents, owed := bill.owed_cents)
        sums = changes[bill.merchant_id, bill.due_date]
        sums[0] += sign * owed
        sums[1] += sign * collected
        sums[2] += sign * min(bill.backup_cents, collected)

    for key, bill in bills.items():
        if not (before := loaded.get(key)):
            count(bill, 1)
        elif _counted(before) != _counted(bill):
            count(before, -1)
            count(bill, 1)
    # In key order, so that rivals queue instead of deadlocking.
    rows = [
        DailyTotal(
            merchant_id=merchant_id,
            due_date=due_date,
            due_cents=due,
            collected_cents=collected,
            backup_cents=backup,
        )
        for (merchant_id, due_date), (due, collected, backup) in sorted(changes.items())
    ]
    await TOTALS.insert(tx, rows, on_conflict=_ADDING)


async def list_totals(tx: Tx, request: pb.ListDailyTotalsRequest) -> pb.ListDailyTotalsResponse:
    totals, cursor = await page(
        tx,
        TOTALS,
        request,
        TOTALS.c.due_cents != 0,
        due_from=lambda day: TOTALS.c.due_date >= date.fromisoformat(day),
        due_to=lambda day: TOTALS.c.due_date <= date.fromisoformat(day),
    )
    data = [to_message(pb.DailyTotal, each) for each in totals]
    return pb.ListDailyTotalsResponse(data=data, next_cursor=cursor)
