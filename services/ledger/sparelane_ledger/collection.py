"""A collection's life, and where its money is at each point."""

from collections.abc import Mapping
from datetime import datetime
from typing import Final, Literal, NamedTuple

from sparelane.rows import Row, replace
from sparelane_ledger.accounts import Account, Position

State = Literal["PENDING", "CONFIRMED", "SETTLED", "ELIGIBLE", "REVERSED", "DISPUTED", "FAILED"]
Trigger = Literal["accept", "fail", "confirm", "settle", "release", "return", "dispute", "hold"]


class Collection(Row):
    id: str
    merchant_id: str
    bill_id: str
    external_id: str
    attempt_id: str
    amount_cents: int
    currency: str
    traceparent: str
    state: State = "PENDING"
    revision: int = 0
    excess_cents: int = 0
    fee_cents: int = 0
    # A reversed collection still settles, and its fee is still the merchant's to bear.
    settled: bool = False
    released: bool = False
    eligible_at: datetime | None = None
    # The timer for `eligible_at`.
    release_at: datetime | None = None

    @property
    def subject_id(self) -> str:
        return self.bill_id


class Move(NamedTuple):
    target: State
    event: str
    # The kind of allocation that it makes, if it changes what is available.
    allocation: str = ""


_KEPT: Final[tuple[State, ...]] = ("CONFIRMED", "SETTLED", "ELIGIBLE")
_TAKEN_BACK: Final[tuple[State, ...]] = ("REVERSED", "DISPUTED")

# An absent pair is a bug: `attempts` has already put the evidence in order.
MOVES: Final[Mapping[tuple[State, Trigger], Move]] = {
    ("PENDING", "accept"): Move("PENDING", "collection.pending"),
    ("PENDING", "fail"): Move("FAILED", "collection.failed"),
    ("PENDING", "confirm"): Move("CONFIRMED", "collection.confirmed"),
    ("FAILED", "confirm"): Move("CONFIRMED", "collection.confirmed"),
    ("CONFIRMED", "settle"): Move("SETTLED", "collection.settled"),
    ("SETTLED", "release"): Move("ELIGIBLE", "collection.eligible", "collection"),
    **{(s, "return"): Move("REVERSED", "collection.reversed", "reversal") for s in _KEPT},
    **{(s, "dispute"): Move("DISPUTED", "collection.disputed", "reversal") for s in _KEPT},
    **{(s, "hold"): Move(s, "collection.excess_changed", "excess") for s in _KEPT},
    **{(s, "settle"): Move(s, "collection.settled") for s in _TAKEN_BACK},
    **{(s, "release"): Move(s, "collection.fee_charged", "fee") for s in _TAKEN_BACK},
}


class Report(NamedTuple):
    """What `attempts` says of the money, with each of its events."""

    excess_cents: int
    fee_cents: int
    eligible_at: datetime | None


def advance(
    collection: Collection, trigger: Trigger, report: Report | None
) -> tuple[Collection, Move]:
    move = MOVES[collection.state, trigger]
    after = replace(collection, state=move.target, revision=collection.revision + 1)
    if trigger == "release":
        after = replace(after, released=True, release_at=None)
    elif report and trigger == "settle":
        at = report.eligible_at
        after = replace(
            after, settled=True, fee_cents=report.fee_cents, eligible_at=at, release_at=at
        )
    elif report:
        after = replace(after, excess_cents=report.excess_cents if after.state in _KEPT else 0)
    return after, move


def is_news(collection: Collection, trigger: Trigger, report: Report) -> bool:
    """An excess is told twice: with the move that caused it, and by itself."""
    if trigger == "hold":
        return collection.state in _KEPT and report.excess_cents != collection.excess_cents
    return trigger != "fail" or (collection.state == "PENDING" and collection.revision > 0)


def merchant_gross_cents(collection: Collection) -> int:
    return collection.amount_cents - collection.excess_cents if collection.state in _KEPT else 0


def position(collection: Collection) -> Position:
    where = Position()
    if collection.state in ("PENDING", "FAILED"):
        return where
    if collection.settled:
        where["provider_balance"] = collection.amount_cents - collection.fee_cents
    else:
        where["provider_receivable"] = collection.amount_cents
    if collection.state in _TAKEN_BACK:
        where["provider_balance"] -= collection.amount_cents
    where["owed_to_payer"] = -collection.excess_cents
    merchants: Account = "merchant_available" if collection.released else "merchant_pending"
    where[merchants] = collection.fee_cents - merchant_gross_cents(collection)
    return where


def payable_cents(collection: Collection) -> tuple[int, int]:
    """The gross and the fee that payouts carry for it."""
    return (
        (merchant_gross_cents(collection), collection.fee_cents) if collection.released else (0, 0)
    )
