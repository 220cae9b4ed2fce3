"""The money set aside for one payout, and where it is at each point."""

from collections.abc import Mapping
from typing import Final, Literal

from sparelane.rows import Row
from sparelane_ledger.accounts import Account, Position

State = Literal["HELD", "PAID", "RELEASED", "PAID_LATE", "RELEASED_LATE"]


class Reservation(Row):
    # The payout's.
    id: str
    merchant_id: str
    # 0 if there was nothing to reserve.
    amount_cents: int
    currency: str
    state: State = "HELD"


# By the payout's event. A release is final: its allocations go to a later payout, so a payout
# that arrives after all is recovered from the merchant instead.
MOVES: Final[Mapping[tuple[State, str], State]] = {
    ("HELD", "payout.completed"): "PAID",
    ("HELD", "payout.failed"): "RELEASED",
    ("PAID", "payout.returned"): "RELEASED",
    ("RELEASED", "payout.completed"): "PAID_LATE",
    ("PAID_LATE", "payout.returned"): "RELEASED_LATE",
}

_MONEY_IS_IN: Final[Mapping[State, Account]] = {
    "HELD": "merchant_in_transit",
    "PAID": "provider_balance",
    "PAID_LATE": "provider_balance",
}


def position(reservation: Reservation) -> Position:
    if account := _MONEY_IS_IN.get(reservation.state):
        cents = reservation.amount_cents
        return Position({"merchant_available": cents, account: -cents})
    return Position()
