"""Australian banking days."""

from datetime import UTC, date, datetime, time, timedelta
from functools import cache
from typing import Final, NamedTuple
from zoneinfo import ZoneInfo

import holidays

SYDNEY: Final = ZoneInfo("Australia/Sydney")
DAY: Final = timedelta(days=1)

# The exchange follows the Reserve Bank's settlement days. The states' calendars do not.
_is_trading_day: Final = cache(holidays.financial_holidays("XASX").is_working_day)


def at_hour(day: date, hour: int, zone: ZoneInfo) -> datetime:
    """In UTC, so that adding 24 hours adds 24 hours across a clock change too."""
    return datetime.combine(day, time(hour), zone).astimezone(UTC)


def next_hour(hour: int, *, after: datetime) -> datetime:
    """The next time that Sydney's clocks show `hour`."""
    today = after.astimezone(SYDNEY).date()
    return next(at for day in (today, today + DAY) if (at := at_hour(day, hour, SYDNEY)) > after)


class Calendar(NamedTuple):
    """The standard calendar, with an operator's corrections."""

    opened: frozenset[date] = frozenset()
    closed: frozenset[date] = frozenset()

    def is_banking_day(self, day: date) -> bool:
        return day in self.opened or (day not in self.closed and _is_trading_day(day))

    def add_banking_days(self, day: date, count: int) -> date:
        step = DAY if count > 0 else -DAY
        for _ in range(abs(count)):
            day += step
            while not self.is_banking_day(day):
                day += step
        return day

    def next_banking_hour(self, hour: int, *, after: datetime) -> datetime:
        """The next time that Sydney's clocks show `hour` on a banking day."""
        day = after.astimezone(SYDNEY).date()
        if not self.is_banking_day(day) or at_hour(day, hour, SYDNEY) <= after:
            day = self.add_banking_days(day, 1)
        return at_hour(day, hour, SYDNEY)
