"""The money set aside for one payout or one part of a refund, and where it is at each point."""

from collections.abc import Mapping
from typing import Final, Literal

from sparelane.rows import Row, replace
from sparelane_ledger.accounts import CASH, Position
from sparelane_ledger.collection import Collection

State = Literal["NEW", "HELD", "PAID", "RELEASED", "PAID_LATE", "RELEASED_LATE"]


class Reservation(Row):
    # The payment's.
    id: str
    merchant_id: str
    # Empty for a payout.
    collection_id: str = ""
    settles_to: str = ""
    # 0 if it was refused, and then `reason` says why.
    amount_cents: int = 0
    reason: str = ""
    # Of a payout: the credits in it that rest on a person's word.
    posted_cents: int = 0
    currency: str
    state: State = "NEW"


# A release is final: its money goes to a later payout, so a payment that arrives after all is
# recovered from the merchant instead.
MOVES: Final[Mapping[tuple[State, str], State]] = {
    ("NEW", "payment.reserved"): "HELD",
    # It was withdrawn while it was being asked for, or had been refused.
    ("NEW", "payment.failed"): "RELEASED",
    ("HELD", "payment.arrived"): "PAID",
    ("HELD", "payment.failed"): "RELEASED",
    ("PAID", "payment.returned"): "RELEASED",
    ("RELEASED", "payment.arrived"): "PAID_LATE",
    ("PAID_LATE", "payment.returned"): "RELEASED_LATE",
}


def _split(reservation: Reservation) -> tuple[int, int]:
    """What is held, and what has been paid."""
    cents, state = reservation.amount_cents, reservation.state
    return cents if state == "HELD" else 0, cents if state in ("PAID", "PAID_LATE") else 0


def payout_position(reservation: Reservation) -> Position:
    held, paid = _split(reservation)
    cash = CASH[reservation.settles_to]
    return Position({"merchant_available": held + paid, "merchant_in_transit": -held, cash: -paid})


def with_refund(c: Collection, before: Reservation, after: Reservation) -> tuple[str, Collection]:
    """A refund's money is part of its collection's position. Gives the trigger for that too."""
    (was_held, was_paid), (held, paid) = _split(before), _split(after)
    return "refund_held" if held else "refund_paid" if paid else "refund_released", replace(
        c,
        refunding_cents=c.refunding_cents + held - was_held,
        refunded_cents=c.refunded_cents + paid - was_paid,
    )
