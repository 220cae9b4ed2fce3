"""When to ask the provider again."""

from collections.abc import Mapping
from datetime import datetime, timedelta
from typing import Final, NamedTuple

from sparelane.calendar import DAY, SYDNEY, Calendar, at_hour

FIRST_LOOK_UP: Final = timedelta(minutes=2)
# Sydney time. The provider settles overnight, and payouts go at 10.
REPORT_HOUR: Final = 6
# A bank debit takes up to three banking days. Its webhook normally comes before then.
PENDING_BANKING_DAYS: Final = 4
# A payer who is authenticating holds the bill's lease, and the first look-up after it has expired
# cancels the charge. Together these outlast a pay-now's lease.
PAYER_LOOK_UP: Final = timedelta(minutes=10)
PAYER_LOOK_UPS: Final = 12


class WatchCase(NamedTuple):
    kind: str
    # It opens once this many look-ups have settled nothing.
    checks: int
    detail: str


_NO_RESULT: Final = "The provider has accepted the payment and gives no result."
# By the reason that a payment is unresolved.
WATCH_CASES: Final[Mapping[str, WatchCase]] = {
    "UNKNOWN": WatchCase("UNKNOWN_OUTCOME", 0, "The provider may have moved the money."),
    "DOUBTED": WatchCase("DOUBTED_OUTCOME", 0, "The outcome is contradicted, and being checked."),
    "PENDING": WatchCase("PENDING_TOO_LONG", 3, _NO_RESULT),
    "AWAITS_PAYER": WatchCase("PENDING_TOO_LONG", PAYER_LOOK_UPS, _NO_RESULT),
    "RECALLED": WatchCase("PENDING_TOO_LONG", 12, _NO_RESULT),
}


def next_morning(now: datetime) -> datetime:
    today = now.astimezone(SYDNEY).date()
    times = (at_hour(day, REPORT_HOUR, SYDNEY) for day in (today, today + DAY))
    return next(at for at in times if at > now)


def next_look_up(reason: str, checks: int, *, now: datetime) -> datetime:
    """Backs off to once a day and never stops: time alone decides nothing."""
    if reason == "AWAITS_PAYER" and checks < PAYER_LOOK_UPS:
        return now + PAYER_LOOK_UP
    if reason != "PENDING":
        wait = FIRST_LOOK_UP * 4 ** min(checks, 8)
        # Daily work is done together, with the report.
        return now + wait if wait < DAY else next_morning(now)
    days = 1 if checks else PENDING_BANKING_DAYS
    # A look-up on an uncorrected calendar is a day early or late at worst.
    day = Calendar().add_banking_days(now.astimezone(SYDNEY).date(), days)
    return at_hour(day, REPORT_HOUR, SYDNEY)
