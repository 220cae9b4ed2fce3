"""When to ask the provider again, and who owns each kind of case."""

from collections.abc import Mapping
from datetime import datetime, timedelta
from typing import Final

from sparelane.calendar import DAY, SYDNEY, add_banking_days, at_hour

FIRST_LOOK_UP: Final = timedelta(minutes=2)
# Sydney time. The provider settles overnight, and payouts go at 10.
REPORT_HOUR: Final = 6
# A bank debit takes up to three banking days. Its webhook normally comes before then.
PENDING_BANKING_DAYS: Final = 4
# After this many look-ups, a payment that is still pending needs a person.
PENDING_CHECKS_MAX: Final = 3

# The case that a payment is under while it is unresolved for that reason.
WATCH_CASES: Final[Mapping[str, tuple[str, str]]] = {
    "UNKNOWN": ("UNKNOWN_OUTCOME", "The provider may have moved the money. Nothing else is tried."),
    "DOUBTED": ("DOUBTED_OUTCOME", "A webhook contradicts the outcome, which is being checked."),
    "PENDING": ("PENDING_TOO_LONG", "The provider has accepted the payment and gives no result."),
}

# Any other kind is the operator's.
_OWNERS: Final[Mapping[str, str]] = {
    "UNKNOWN_OUTCOME": "reconciler",
    "DOUBTED_OUTCOME": "reconciler",
    "CANCEL_IN_FLIGHT": "reconciler",
    "REUSED_REFERENCE": "security",
    "WRONG_TENANT": "security",
    "EXCESS_HELD": "merchant",
    "PAYMENT_RETURNED": "merchant",
    "DISPUTE": "merchant",
}


def owner_of(kind: str) -> str:
    return _OWNERS.get(kind, "operator")


def next_look_up(reason: str, checks: int, *, now: datetime) -> datetime:
    """Backs off to once a day and never stops: time alone decides nothing."""
    if reason != "PENDING":
        return now + min(FIRST_LOOK_UP * 4 ** min(checks, 8), DAY)
    days = 1 if checks else PENDING_BANKING_DAYS
    return at_hour(add_banking_days(now.astimezone(SYDNEY).date(), days), REPORT_HOUR, SYDNEY)
