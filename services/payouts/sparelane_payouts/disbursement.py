"""A payout or one part of a refund: how each status is shown, and what follows from it.

Which status follows which is the evidence table, in `sparelane.provider.rules`.
"""

from collections.abc import Mapping
from datetime import date, datetime
from typing import Final, Literal, NamedTuple

from sparelane.provider.payment import Payment, Status


class Disbursement(Payment):
    """A payout is its own subject. A refund's is its bill."""

    # Whether the ledger has reserved its money, and the timer that asks for that.
    funded: bool = False
    reserve_at: datetime | None
    waits_for: Literal["", "NO_FUNDS", "FROZEN", "NEEDS_APPROVAL"] = ""
    # Counts news of the merchant's balance, so that an answer from before it is not trusted.
    wakes: int = 0

    # A refund's.
    refund_id: str = ""
    attempt_id: str = ""

    # A payout's. It has no amount until it is funded.
    account_id: str = ""
    banking_date: date | None = None
    scheduled: bool = False
    minimum_cents: int = 0
    requested_by: str = ""
    hands: tuple[str, ...] = ()
    approved_by: str = ""
    bank_reference: str = ""

    @property
    def observed(self) -> bool:
        """A payout that the provider made by itself."""
        return (self.kind, self.settles_to) == ("payout", "merchant")

    @property
    def is_unfunded(self) -> bool:
        return self.status == "CREATED" and not self.funded

    @property
    def state(self) -> str:
        arrival = ARRIVALS[self.status]
        if self.kind == "refund":
            return arrival.refund_state
        return "DRAFT" if self.is_unfunded else arrival.payout_state

    @property
    def reason(self) -> str:
        return self.waits_for if self.status == "CREATED" else self.code.upper()

    @property
    def reconciled_at(self) -> datetime | None:
        return self.settled_at


class Arrival(NamedTuple):
    refund_state: str
    payout_state: str
    payout_event: str
    # By which the ledger books the reservation or frees it.
    ending: str = ""


# fmt: off
ARRIVALS: Final[Mapping[Status, Arrival]] = {
    #                     refund       payout
    "CREATED":   Arrival("REQUESTED", "RESERVED",   "payout.queued"),
    "SUBMITTED": Arrival("SUBMITTED", "SUBMITTED",  "payout.submitted"),
    # It keeps its reservation.
    "UNKNOWN":   Arrival("UNKNOWN",   "SUBMITTED",  "payout.unknown"),
    "PENDING":   Arrival("PENDING",   "PROCESSING", "payout.processing"),
    "SUCCEEDED": Arrival("SUCCEEDED", "COMPLETED",  "payout.completed", "payment.arrived"),
    "DECLINED":  Arrival("FAILED",    "FAILED",     "payout.failed",    "payment.failed"),
    "FAILED":    Arrival("FAILED",    "FAILED",     "payout.failed",    "payment.failed"),
    "RETURNED":  Arrival("RETURNED",  "RETURNED",   "payout.returned",  "payment.returned"),
}
# fmt: on
