"""A payout, how each status of its payment is shown, and the event that tells of it.

Which status follows which is the evidence table, in `sparelane.provider.evidence`.
"""

from collections.abc import Mapping
from datetime import date, datetime
from typing import Final, NamedTuple

from sparelane.provider.payment import Payment, Status


class Payout(Payment):
    """It is its own subject, and a draft until the ledger has given it an amount."""

    banking_date: date
    # The timer that asks the ledger for the money.
    reserve_at: datetime | None

    @property
    def state(self) -> str:
        return "DRAFT" if self.reserve_at else ARRIVALS[self.status].state

    @property
    def reason(self) -> str:
        return self.code.upper()

    @property
    def reconciled_at(self) -> datetime | None:
        return self.settled_at


class Arrival(NamedTuple):
    state: str
    event: str
    case: str | None = None


# The ledger books the reservation on payout.completed, and frees it on .failed and .returned.
ARRIVALS: Final[Mapping[Status, Arrival]] = {
    "CREATED": Arrival("RESERVED", "payout.queued"),
    "SUBMITTED": Arrival("SUBMITTED", "payout.submitted"),
    # It keeps its reservation.
    "UNKNOWN": Arrival("SUBMITTED", "payout.unknown"),
    "PENDING": Arrival("PROCESSING", "payout.processing"),
    "SUCCEEDED": Arrival("COMPLETED", "payout.completed"),
    "DECLINED": Arrival("FAILED", "payout.failed", case="PAYOUT_FAILED"),
    "FAILED": Arrival("FAILED", "payout.failed", case="PAYOUT_FAILED"),
    "RETURNED": Arrival("RETURNED", "payout.returned", case="PAYOUT_FAILED"),
    "CHARGED_BACK": Arrival("RETURNED", "payout.returned", case="PAYOUT_FAILED"),
}
