"""Australian banking days."""

from datetime import UTC, date, datetime, time, timedelta
from functools import cache
from typing import Final
from zoneinfo import ZoneInfo

import holidays

SYDNEY: Final = ZoneInfo("Australia/Sydney")
DAY: Final = timedelta(days=1)

# The exchange follows the Reserve Bank's settlement days. The states' calendars do not.
_HOLIDAYS: Final = holidays.financial_holidays("XASX")


@cache
def is_banking_day(day: date) -> bool:
    return _HOLIDAYS.is_working_day(day)


def add_banking_days(day: date, count: int) -> date:
    step = DAY if count > 0 else -DAY
    for _ in range(abs(count)):
        day += step
        while not is_banking_day(day):
            day += step
    return day


def at_hour(day: date, hour: int, zone: ZoneInfo) -> datetime:
    """In UTC, so that adding 24 hours adds 24 hours across a clock change too."""
    return datetime.combine(day, time(hour), zone).astimezone(UTC)


def next_banking_hour(hour: int, *, after: datetime) -> datetime:
    """The next time that Sydney's clocks show `hour` on a banking day."""
    day = after.astimezone(SYDNEY).date()
    if not is_banking_day(day) or at_hour(day, hour, SYDNEY) <= after:
        day = add_banking_days(day, 1)
    return at_hour(day, hour, SYDNEY)
