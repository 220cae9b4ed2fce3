"""The provider's fees and timetable. Few fixed hours keep the sandbox clock's steps few."""

from datetime import UTC, date, datetime, time, timedelta
from functools import cache
from typing import Final
from zoneinfo import ZoneInfo

import holidays

_SYDNEY: Final = ZoneInfo("Australia/Sydney")
_HOLIDAYS: Final = holidays.financial_holidays("XASX")

DISPUTE_FEE_CENTS: Final = 1500
LATE_FEE_CENTS: Final = 250
EVIDENCE_WAIT: Final = timedelta(days=21)
REVIEW_WAIT: Final = timedelta(days=7)


def fee_cents(rail: str, amount_cents: int) -> int:
    """Rounds down, in the platform's favour."""
    if rail == "card":
        return min(amount_cents * 15 // 1000 + 20, amount_cents)
    return min(amount_cents // 100, 350)


def sydney_date(at: datetime) -> date:
    return at.astimezone(_SYDNEY).date()


def is_banking_day(day: date) -> bool:
    return _HOLIDAYS.is_working_day(day)


def debit_result_at(made_at: datetime) -> datetime:
    return _later(sydney_date(made_at), banking_days=2, hour=8)


def settlement_at(succeeded_at: datetime, *, delay_days: int) -> datetime:
    return _later(sydney_date(succeeded_at), banking_days=2 + delay_days, hour=0)


def arrival_at(made_at: datetime) -> datetime:
    return _later(sydney_date(made_at), banking_days=1, hour=5)


def sweep_at(after: datetime) -> datetime:
    return _later(sydney_date(after), banking_days=1, hour=5)


@cache
def _later(day: date, *, banking_days: int, hour: int) -> datetime:
    while banking_days:
        day += timedelta(days=1)
        banking_days -= _HOLIDAYS.is_working_day(day)
    return datetime.combine(day, time(hour), _SYDNEY).astimezone(UTC)
