"""When a bill's next charge is made, and for how long it may be tried."""

from datetime import date, datetime, timedelta
from functools import lru_cache
from typing import Final, NamedTuple
from zoneinfo import ZoneInfo

from sparelane.attempts.v1.mandates_pb2 import Cover
from sparelane.calendar import DAY, SYDNEY, Calendar, at_hour
from sparelane.messages import optional_instant
from sparelane_bills.bill import Bill

# For a profile that declares none: noon in Sydney, the earliest of the providers'.
_USUAL_CUT_OFF_MINUTES: Final = 12 * 60
# A debit is planned at least this far ahead of its cut-off.
_SENDING_TIME: Final = timedelta(hours=1)
SHORT_NOTICE_WINDOW: Final = timedelta(days=3)


class Timing(NamedTuple):
    """A merchant's settings, and the calendar."""

    calendar: Calendar
    lead_days: int
    becs_lead_days: int
    collect_hour: int
    notice_hours: int
    grace_days: int


class Plan(NamedTuple):
    collect_at: datetime
    window_ends_at: datetime
    needs_notice: bool


def plan(bill: Bill, cover: Cover, timing: Timing, *, now: datetime) -> Plan | str:
    """Or else why not: the cover's `ends_reason`, or a reason to wait for the merchant."""
    charge, zone = bill.next_charge, ZoneInfo(bill.time_zone)
    cut_off = _cut_off(cover)
    usual_at, usual_end = _usual_times(charge.due_date, cut_off, zone, timing)
    if now >= max(usual_end, bill.window_ends_at or usual_end) and not bill.may_be_overdue:
        return "OVERDUE"
    if cover.HasField("days_before_due"):
        opens = charge.due_date - cover.days_before_due * DAY
        usual_at = max(usual_at, _at_collect_hour(opens, cut_off, zone, timing))

    def after_notice(noticed_at: datetime, *, is_new: bool) -> Plan:
        allowed_at = noticed_at + timedelta(hours=timing.notice_hours)
        first_at, ends_at = max(usual_at, allowed_at), usual_end
        if cut_off is not None:
            first_at = _before_a_cut_off(first_at, cut_off, zone, timing)
        if allowed_at > usual_at or first_at >= ends_at:
            ends_at = max(ends_at, first_at + SHORT_NOTICE_WINDOW)
        return Plan(max(first_at, bill.retry_at or now, now), ends_at, is_new)

    made = after_notice(now, is_new=True)
    if bill.noticed_at and bill.noticed_date:
        as_told = after_notice(bill.noticed_at, is_new=False)
        if (
            charge.amount_cents <= bill.noticed_cents
            and local_date(bill, as_told.collect_at) >= bill.noticed_date
            and cover.method_digest == bill.noticed_method_digest
        ):
            made = as_told
    if cover.HasField("days_after_due"):
        closes_at = at_hour(charge.due_date + (cover.days_after_due + 1) * DAY, 0, zone)
        if made.collect_at >= closes_at:
            return "OUTSIDE_MANDATE_WINDOW"
        made = made._replace(window_ends_at=min(made.window_ends_at, closes_at))
    if cover_ends_at := optional_instant(cover, "ends_at"):
        if made.collect_at >= cover_ends_at:
            return cover.ends_reason
        made = made._replace(window_ends_at=min(made.window_ends_at, cover_ends_at))
    return made


def local_date(bill: Bill, instant: datetime) -> date:
    return instant.astimezone(ZoneInfo(bill.time_zone)).date()


def _cut_off(cover: Cover) -> int | None:
    """In minutes after midnight in Sydney. Only a BECS debit has one, and keeps to banking days."""
    if cover.rail != "becs":
        return None
    return cover.cut_off_minutes if cover.HasField("cut_off_minutes") else _USUAL_CUT_OFF_MINUTES


def cut_off_on(at: datetime, cover: Cover) -> datetime | None:
    cut_off = _cut_off(cover)
    return None if cut_off is None else _in_sydney(at.astimezone(SYDNEY).date(), cut_off)


@lru_cache(4096)
def _in_sydney(day: date, minutes: int) -> datetime:
    return at_hour(day, minutes // 60, SYDNEY) + timedelta(minutes=minutes % 60)


@lru_cache(4096)
def _usual_times(
    due: date, cut_off: int | None, zone: ZoneInfo, timing: Timing
) -> tuple[datetime, datetime]:
    """The charge, and the end of its window, for a bill that comes in good time."""
    day = due - timing.lead_days * DAY
    if cut_off is not None:
        # With no lead, the last banking day that is not after the due date.
        lead = timing.becs_lead_days
        day = timing.calendar.add_banking_days(due if lead else due + DAY, -(lead or 1))
    ends_at = at_hour(due + (timing.grace_days + 1) * DAY, 0, zone)
    return _at_collect_hour(day, cut_off, zone, timing), ends_at


def _at_collect_hour(day: date, cut_off: int | None, zone: ZoneInfo, timing: Timing) -> datetime:
    local = at_hour(day, timing.collect_hour, zone)
    if cut_off is None:
        return local
    # Banking days are Sydney's, wherever the merchant is.
    return max(min(local, _in_sydney(day, cut_off) - _SENDING_TIME), _in_sydney(day, 0))


def _before_a_cut_off(at: datetime, cut_off: int, zone: ZoneInfo, timing: Timing) -> datetime:
    """A debit that misses its day's cut-off goes on the next banking day, as the payer is told."""
    day = at.astimezone(SYDNEY).date()
    if timing.calendar.is_banking_day(day) and at <= _in_sydney(day, cut_off) - _SENDING_TIME:
        return at
    return _at_collect_hour(timing.calendar.add_banking_days(day, 1), cut_off, zone, timing)
