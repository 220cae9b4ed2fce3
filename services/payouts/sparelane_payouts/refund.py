"""A refund: how it is split over a bill's charges, and the state that its parts give it."""

from collections import Counter
from collections.abc import Iterable, Sequence
from datetime import datetime
from typing import Final

from sparelane.attempts.v1.attempts_pb2 import Charge
from sparelane.money import dollars
from sparelane.provider.payment import LIVE
from sparelane.refusal import Refusal
from sparelane.rows import Row
from sparelane_payouts.disbursement import Disbursement

# A refund has the first of these that any of its parts has.
_BY_URGENCY: Final = (
    "UNKNOWN",
    "REQUESTED",
    "SUBMITTED",
    "PENDING",
    "RETURNED",
    "FAILED",
    "SUCCEEDED",
)


class Refund(Row):
    id: str
    merchant_id: str
    bill_id: str
    external_id: str
    amount_cents: int
    currency: str
    requested_by: str
    note: str
    traceparent: str
    created_at: datetime
    state: str = "REQUESTED"
    reason: str = ""

    @property
    def subject_id(self) -> str:
        return self.bill_id


def leading_part(parts: Iterable[Disbursement]) -> Disbursement:
    return min(parts, key=lambda part: (_BY_URGENCY.index(part.state), not part.reason))


def claimed_cents(parts: Iterable[Disbursement]) -> Counter[str]:
    """By attempt: what refunds have repaid, or still may."""
    claimed: Counter[str] = Counter()
    for part in parts:
        if part.status in (*LIVE, "SUCCEEDED") or part.doubt:
            claimed[part.attempt_id] += part.amount_cents
    return claimed


def split(
    cents: int, charges: Sequence[Charge], earlier: Iterable[Disbursement]
) -> list[tuple[Charge, int]] | Refusal:
    """In the order of `charges`, and what is held for the payer before any other money."""
    claimed = claimed_cents(earlier)
    room = {c.attempt_id: max(c.refundable_cents - claimed[c.attempt_id], 0) for c in charges}
    if cents > (most := sum(room.values())):
        detail = f"amount_cents: {dollars(most)} is left to refund, after any refunds and disputes."
        return Refusal("FAILED_PRECONDITION", "ABOVE_REFUNDABLE", detail)
    held = {c.attempt_id: max(c.excess_cents - claimed[c.attempt_id], 0) for c in charges}
    drawn: Counter[str] = Counter()
    for limits in held, room:
        for name, limit in limits.items():
            drawn[name] += min(min(limit, room[name]) - drawn[name], cents - drawn.total())
    return [(charge, drawn[charge.attempt_id]) for charge in charges if drawn[charge.attempt_id]]


def beyond(cents: int, parts: Sequence[Disbursement]) -> list[Disbursement]:
    """The newest of one charge's parts that must be stopped, if only `cents` may be repaid."""
    over, stopped = sum(claimed_cents(parts).values()) - cents, []
    for part in reversed(parts):
        if over > 0 and part.status in LIVE:
            over -= part.amount_cents
            stopped.append(part)
    return stopped
