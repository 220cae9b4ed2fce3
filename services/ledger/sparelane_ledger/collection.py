"""A collection's life, and where its money is at each point."""

from collections.abc import Mapping
from datetime import datetime
from typing import Final, Literal, NamedTuple

from sparelane.rows import Row
from sparelane_ledger.accounts import CASH, Position

State = Literal["PENDING", "CONFIRMED", "SETTLED", "ELIGIBLE", "REVERSED", "DISPUTED", "FAILED"]


class Collection(Row):
    id: str
    merchant_id: str
    bill_id: str
    external_id: str
    attempt_id: str
    rail: str
    settles_to: str
    amount_cents: int
    currency: str
    traceparent: str
    state: State = "PENDING"
    revision: int = 0
    confirmed_at: datetime | None = None

    # What the bill did not owe. Of that: what was taken twice, and what the merchant may keep.
    excess_cents: int = 0
    duplicate_cents: int = 0
    kept_cents: int = 0
    # The part that has been held all along, and so was never paid out.
    withheld_cents: int = 0
    # By a return or by disputes.
    taken_back_cents: int = 0
    refunding_cents: int = 0
    refunded_cents: int = 0

    # A reversed collection still settles, and its fees are still to be paid.
    settled: bool = False
    # These are fixed when it settles. `fee_cents` is the provider's.
    fee_cents: int = 0
    fee_absorbed: bool = False
    platform_fee_cents: int = 0
    gst_cents: int = 0
    eligible_at: datetime | None = None
    # The rolling reserve holds the net above `free_cents`, up to `reserve_max_cents`.
    free_cents: int = 0
    reserve_max_cents: int = 0
    reserve_ends_at: datetime | None = None

    released: bool = False
    # The timer for whichever comes next: overdue settlement, release, or the reserve's end.
    due_at: datetime | None = None

    @property
    def subject_id(self) -> str:
        return self.bill_id

    @property
    def is_direct(self) -> bool:
        return self.settles_to == "merchant"

    @property
    def refunds_cents(self) -> int:
        return self.refunding_cents + self.refunded_cents

    @property
    def refundable_cents(self) -> int:
        """Negative where the payer has been repaid more than was taken."""
        taken = self.amount_cents if self.confirmed_at else 0
        return taken - self.taken_back_cents - self.refunds_cents

    @property
    def held_cents(self) -> int:
        """A refund draws on the excess first, whether it was made before or after that arose."""
        unanswered = self.excess_cents - self.kept_cents - self.refunds_cents
        return max(min(unanswered, self.refundable_cents), 0)

    @property
    def keepable_cents(self) -> int:
        return self.held_cents - max(self.duplicate_cents - self.refunds_cents, 0)

    @property
    def set_aside_cents(self) -> int:
        return min(self.excess_cents, self.refunded_cents + self.kept_cents)

    @property
    def gross_cents(self) -> int:
        """The merchant's share, before fees."""
        return self.refundable_cents - self.held_cents

    @property
    def passed_on_cents(self) -> int:
        return 0 if self.fee_absorbed else self.fee_cents

    @property
    def net_cents(self) -> int:
        return self.gross_cents - self.passed_on_cents - self.platform_fee_cents - self.gst_cents

    @property
    def reserve_cents(self) -> int:
        """So a refund or a reversal takes from the collection's own reserve first."""
        above_free = self.net_cents - self.free_cents if self.released else 0
        return max(min(above_free, self.reserve_max_cents), 0)


class Move(NamedTuple):
    target: State
    event: str


KEPT: Final[tuple[State, ...]] = ("CONFIRMED", "SETTLED", "ELIGIBLE")
_TAKEN_BACK: Final[tuple[State, ...]] = ("REVERSED", "DISPUTED")
# These change amounts and leave the state alone.
_NEWS: Final = {
    "hold": "collection.excess_changed",
    "keep": "collection.excess_kept",
    "fall_overdue": "collection.settlement_overdue",
    "end_reserve": "collection.reserve_released",
    "refund_held": "collection.refund_reserved",
    "refund_paid": "collection.refunded",
    "refund_released": "collection.refund_released",
}

# An absent pair is a bug: `attempts` has already put the evidence in order.
MOVES: Final[Mapping[tuple[State, str], Move]] = {
    ("PENDING", "accept"): Move("PENDING", "collection.pending"),
    ("PENDING", "fail"): Move("FAILED", "collection.failed"),
    ("PENDING", "confirm"): Move("CONFIRMED", "collection.confirmed"),
    ("FAILED", "confirm"): Move("CONFIRMED", "collection.confirmed"),
    ("CONFIRMED", "settle"): Move("SETTLED", "collection.settled"),
    ("SETTLED", "release"): Move("ELIGIBLE", "collection.eligible"),
    **{(s, "return"): Move("REVERSED", "collection.reversed") for s in (*KEPT, "DISPUTED")},
    **{(s, "dispute"): Move("DISPUTED", "collection.disputed") for s in (*KEPT, "DISPUTED")},
    ("REVERSED", "dispute"): Move("REVERSED", "collection.disputed"),
    **{("DISPUTED", f"win_{s.lower()}"): Move(s, "collection.reinstated") for s in KEPT},
    **{(s, "win_part"): Move(s, "collection.reinstated") for s in _TAKEN_BACK},
    **{(s, "settle"): Move(s, "collection.settled") for s in _TAKEN_BACK},
    **{(s, "release"): Move(s, "collection.fee_charged") for s in _TAKEN_BACK},
    **{(s, why): Move(s, event) for s in (*KEPT, *_TAKEN_BACK) for why, event in _NEWS.items()},
}


def withheld_after(before: Collection, after: Collection) -> int:
    unowed = max(after.excess_cents - after.kept_cents, 0)
    return min(unowed, before.withheld_cents) if before.released else unowed


def needs_funds(before: Collection, after: Collection) -> int | None:
    """What a refund takes from the available balance. None if its own money covers it.

    An excess that arose after release was taken from that balance, and may have overdrawn it.
    """
    drawn = -sum(share.gross_cents for share in shares_between(before, after))
    backed = max(before.withheld_cents, before.duplicate_cents)
    unbacked = after.held_cents < before.held_cents and after.refunds_cents > backed
    return drawn if drawn or (unbacked and not before.is_direct) else None


def win_trigger(after: Collection) -> str:
    """Once nothing is taken back, it is where it would have been without the dispute."""
    if after.taken_back_cents:
        return "win_part"
    return "win_eligible" if after.released else "win_settled" if after.settled else "win_confirmed"


def position(c: Collection) -> Position:
    where = Position()
    if not c.confirmed_at:
        return where
    cash = CASH[c.settles_to]
    where[cash if c.settled else "provider_receivable"] += c.amount_cents - c.fee_cents
    where[cash] -= c.taken_back_cents + c.refunded_cents
    where["provider_fees"] = c.fee_cents - c.passed_on_cents
    where["merchant_in_transit"] = -c.refunding_cents
    where["owed_to_payer"] = -c.held_cents
    if not c.released:
        where["merchant_pending"] = c.passed_on_cents - c.gross_cents
        return where
    where["merchant_direct" if c.is_direct else "merchant_available"] += (
        c.passed_on_cents - c.gross_cents
    )
    where["merchant_available"] += c.platform_fee_cents + c.gst_cents + c.reserve_cents
    where["merchant_reserve"] = -c.reserve_cents
    where["fee_revenue"] = -c.platform_fee_cents
    where["gst_payable"] = -c.gst_cents
    return where


class Share(NamedTuple):
    """A change to what is available."""

    kind: str
    gross_cents: int
    fee_cents: int = 0
    gst_cents: int = 0


def shares_between(before: Collection, after: Collection) -> list[Share]:
    """Their nets sum to the change in what is available."""
    if not after.released:
        return []
    was, now = _payable(before), _payable(after)
    moved = {kind: cents - was.get(kind, 0) for kind, cents in now.items()}
    own = Share("excess", moved.pop("collection", 0))
    if not before.released:
        fee = after.platform_fee_cents + after.gst_cents
        fee += 0 if after.is_direct else after.passed_on_cents
        own = Share(
            "collection" if own.gross_cents else "fee", own.gross_cents, fee, after.gst_cents
        )
    others = (Share(_UNDONE[kind] if cents > 0 else kind, cents) for kind, cents in moved.items())
    return [share for share in (own, *others) if share.gross_cents or share.fee_cents]


_UNDONE: Final = {
    "refund": "refund_release",
    "reversal": "reinstatement",
    "reserve": "reserve_release",
}


def _payable(c: Collection) -> dict[str, int]:
    if not c.released or c.is_direct:
        return {}
    # Refunds of the excess were never the merchant's money, and are no part of a remittance.
    own_refunds = max(c.refunds_cents - max(c.excess_cents - c.kept_cents, 0), 0)
    return {
        "collection": c.gross_cents + own_refunds + c.taken_back_cents,
        "refund": -own_refunds,
        "reversal": -c.taken_back_cents,
        "reserve": -c.reserve_cents,
    }
