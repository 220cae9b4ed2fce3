"""An attempt: one try at collecting a bill, under one lease."""

from collections.abc import Iterable, Sequence
from datetime import datetime
from typing import NamedTuple

from sparelane.ids import related_id
from sparelane.provider.payment import Payment
from sparelane_attempts.mandate import Method


class Grant(NamedTuple):
    """What a lease allows."""

    round: int
    pay_now: bool
    # What the mandate's ceiling for one payment must cover.
    cover_cents: int
    collected_before_cents: int
    expires_at: datetime
    # Of the mandate's window around the due date, if one applies.
    window_ends_at: datetime | None


class Attempt(Payment):
    """Its subject is its bill."""

    lease_number: int
    mandate_id: str
    mandate_version: int
    # Masked, as the payer knows it.
    method: str
    # Why this method was charged, and under which policy.
    purpose: str
    policy_version: str
    # Its grant.
    round: int
    pay_now: bool
    cover_cents: int
    collected_before_cents: int
    expires_at: datetime
    window_ends_at: datetime | None
    # All that the bill owes, as `bills` last told.
    owed_cents: int
    # The end of the month whose ceiling it counts against, if the mandate has one.
    period_ends_at: datetime | None
    # Declined, or live on a card that has been declined lately.
    counts_against_card: bool
    fingerprint: str = ""
    # If an agent asked for it.
    proposal_id: str = ""
    # The issuer wants no charge on the card until then.
    advised_until: datetime | None = None
    accepted: bool = False
    ended_at: datetime | None = None
    # Its place among the bill's attempts that took money, from 1.
    taken_rank: int = 0
    # What the bill did not owe. Of that: what was taken twice, and what has since been refunded or
    # kept by the merchant, and so is no longer the bill's.
    excess_cents: int = 0
    duplicate_cents: int = 0
    set_aside_cents: int = 0
    disputed_cents: int = 0

    @property
    def bill_id(self) -> str:
        return self.subject_id

    @property
    def grant(self) -> Grant:
        return Grant._make(getattr(self, name) for name in Grant._fields)

    @property
    def saved_method(self) -> Method:
        return Method(rail=self.rail, token=self.destination, provider=self.provider)

    @property
    def card(self) -> str:
        return self.fingerprint or self.destination

    @property
    def kept_cents(self) -> int:
        return max(self.refundable_cents - self.set_aside_cents, 0)

    @property
    def refundable_cents(self) -> int:
        """Before any refunds, which `payouts` counts."""
        return max(self.amount_cents - self.disputed_cents, 0) if self.status == "SUCCEEDED" else 0

    @property
    def public_reason(self) -> str:
        """For the payer and their agent, who must not be told that a card is marked stolen."""
        general = {"hard": "HARD_DECLINE", "authentication": "AUTHENTICATION_REQUIRED"}
        return general.get(self.decline if self.status == "DECLINED" else "", self.code.upper())

    @property
    def was_taken_back(self) -> bool:
        return self.status == "RETURNED" or self.disputed_cents > 0

    @property
    def is_counted(self) -> bool:
        return super().is_counted and self.excess_cents <= self.set_aside_cents

    @property
    def can_wait(self) -> bool:
        return not self.pay_now

    def has_lapsed(self, now: datetime) -> bool:
        return now >= self.expires_at


def attempt_id(bill_id: str, lease_number: int) -> str:
    """Derived, so that one lease can never make two keys."""
    return f"{related_id('att', bill_id)}_{lease_number:04}"


def collected_cents(attempts: Iterable[Attempt]) -> int:
    return sum(attempt.kept_cents for attempt in attempts)


def backup_cents(attempts: Iterable[Attempt]) -> int:
    return collected_cents(each for each in attempts if each.purpose == "BACKUP_METHOD")


class Excess(NamedTuple):
    cents: int
    duplicate_cents: int


def find_excess(attempts: Sequence[Attempt]) -> dict[str, Excess]:
    """For each of one bill's attempts, oldest first."""
    owed = attempts[-1].owed_cents
    # Beyond the most that any lease asked for in total, the same money has been taken twice.
    leased = max(each.collected_before_cents + each.amount_cents for each in attempts)
    unowed, twice = _beyond(owed, attempts), _beyond(max(owed, leased), attempts)
    return {a.id: Excess(a.set_aside_cents + unowed[a.id], twice[a.id]) for a in attempts}


def _beyond(cents: int, attempts: Sequence[Attempt]) -> dict[str, int]:
    """Money taken last is the first to be excess."""
    beyond = {}
    for attempt in sorted(attempts, key=lambda each: each.taken_rank):
        beyond[attempt.id] = max(attempt.kept_cents - cents, 0)
        cents = max(cents - attempt.kept_cents, 0)
    return beyond
