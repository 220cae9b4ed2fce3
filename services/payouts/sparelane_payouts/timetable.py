"""When a merchant's next scheduled payout is."""

from calendar import monthrange
from datetime import date, datetime
from typing import Final

from sparelane.calendar import DAY, SYDNEY, Calendar, at_hour
from sparelane.gateway.v1.gateway_pb2 import MerchantSettings, PayoutSchedule

# Sydney time: after the morning's settlement report, and ahead of the providers' cut-offs.
PAYOUT_HOUR: Final = 10


def is_paused(settings: MerchantSettings) -> bool:
    return settings.payouts.paused or settings.terms.payouts_held


def next_payout_at(
    settings: MerchantSettings, calendar: Calendar, *, after: datetime
) -> datetime | None:
    if is_paused(settings) or settings.payouts.interval == "manual":
        return None
    day = calendar.next_banking_hour(PAYOUT_HOUR, after=after).astimezone(SYDNEY).date()
    # A banking day also serves for the closed days before it.
    chosen = calendar.add_banking_days(day, -1) + DAY
    while not _is_chosen(settings.payouts, chosen):
        chosen += DAY
    return at_hour(calendar.add_banking_days(chosen - DAY, 1), PAYOUT_HOUR, SYDNEY)


def _is_chosen(schedule: PayoutSchedule, day: date) -> bool:
    if schedule.interval == "weekly":
        return day.isoweekday() == schedule.weekday
    if schedule.interval == "monthly":
        return day.day == min(schedule.day_of_month, monthrange(day.year, day.month)[1])
    return True
