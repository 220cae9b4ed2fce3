"""The overview's chart: its sums by day, and the scale that they are drawn to."""

from collections import Counter
from collections.abc import Iterable
from datetime import date, timedelta
from typing import Final, NamedTuple

from sparelane.bills.v1.bills_pb2 import DailyTotal
from sparelane.payouts.v1.payouts_pb2 import Payout

SPAN: Final = timedelta(weeks=6)
_STEPS: Final = 4


class Sums(NamedTuple):
    due_cents: int
    collected_cents: int
    backup_cents: int
    paid_out_cents: int


class Chart(NamedTuple):
    days: dict[date, Sums]
    total: Sums
    # The label of each line across, by its cents. The last is the top.
    lines: dict[int, str]


def chart_of(first: date, totals: Iterable[DailyTotal], payouts: Iterable[Payout]) -> Chart:
    billed = {total.due_date: total for total in totals}
    paid_out: Counter[str] = Counter()
    for payout in payouts:
        paid_out[payout.banking_date] += payout.amount_cents
    days = {}
    for day in (first + timedelta(days=n) for n in range(SPAN.days)):
        own = billed.get(str(day), DailyTotal())
        days[day] = Sums(own.due_cents, own.collected_cents, own.backup_cents, paid_out[str(day)])
    total = Sums(*map(sum, zip(*days.values(), strict=True)))
    return Chart(days, total, scale(max(map(max, days.values()))))


def scale(highest_cents: int) -> dict[int, str]:
    """Round steps, of a dollar or more, that reach that high."""
    steps = (digit * 10**power for power in range(2, 20) for digit in (1, 2, 5))
    step = next(each for each in steps if each * _STEPS >= highest_cents)
    return {cents: _short(cents // 100) for cents in range(0, max(highest_cents, 1) + step, step)}


def _short(dollars: int) -> str:
    for unit, letter in (10**9, "b"), (10**6, "m"), (10**3, "k"):
        if dollars >= unit:
            return f"${dollars / unit:g}{letter}"
    return f"${dollars}"
