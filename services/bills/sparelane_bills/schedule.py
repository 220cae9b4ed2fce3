"""When a bill is charged, and for how long it may be tried."""

from datetime import date, datetime, timedelta
from functools import lru_cache
from typing import Final, NamedTuple
from zoneinfo import ZoneInfo

from sparelane.calendar import DAY, add_banking_days, at_hour
from sparelane_bills.bill import Bill

LEAD_DAYS: Final = 3
# Local time. Ahead of the providers' cut-offs, the earliest of which is noon.
COLLECT_HOUR: Final = 9
NOTICE: Final = timedelta(hours=24)
SHORT_NOTICE_WINDOW: Final = timedelta(days=3)


class Plan(NamedTuple):
    collect_at: datetime
    window_ends_at: datetime
    needs_notice: bool


def plan(bill: Bill, *, rail: str, method: str, now: datetime) -> Plan | None:
    """None if the bill is overdue, and so waits for the merchant."""
    planned_at, due_ends_at = _calendar(bill.due_date, rail, bill.time_zone)
    if now >= max(due_ends_at, bill.window_ends_at or due_ends_at):
        return None

    def after_notice(noticed_at: datetime, *, is_new: bool) -> Plan:
        allowed_at = noticed_at + NOTICE
        ends_at = due_ends_at
        if allowed_at > planned_at:
            ends_at = max(ends_at, allowed_at + SHORT_NOTICE_WINDOW)
        return Plan(max(planned_at, allowed_at, now), ends_at, is_new)

    if bill.noticed_at and bill.noticed_date:
        as_told = after_notice(bill.noticed_at, is_new=False)
        if (
            bill.amount_cents <= bill.noticed_cents
            and local_date(bill, as_told.collect_at) >= bill.noticed_date
            and method == bill.noticed_method
        ):
            return as_told
    return after_notice(now, is_new=True)


def local_date(bill: Bill, instant: datetime) -> date:
    return instant.astimezone(ZoneInfo(bill.time_zone)).date()


@lru_cache(4096)
def _calendar(due_date: date, rail: str, time_zone: str) -> tuple[datetime, datetime]:
    """The usual time of the charge, and the end of the due date."""
    zone = ZoneInfo(time_zone)
    day = add_banking_days(due_date, -LEAD_DAYS) if rail == "becs" else due_date - LEAD_DAYS * DAY
    return at_hour(day, COLLECT_HOUR, zone), at_hour(due_date + DAY, 0, zone)
