"""Promise 5, after collection: disputes agree with the provider, and nothing is repaid twice."""

from collections import Counter
from collections.abc import Iterator, Mapping
from datetime import datetime
from typing import Final

from sparelane.attempts.v1.attempts_pb2 import Attempt, Outcome
from sparelane.attempts.v1.disputes_pb2 import Dispute
from sparelane.core.v1.runtime_pb2 import Violation
from sparelane.messages import instant, optional_instant
from sparelane.money import dollars
from sparelane_cli.audit.authority import IN_TRANSIT
from sparelane_cli.audit.facts import Facts, violation

_AT_PROVIDER: Final[Mapping[int, str]] = {
    Dispute.OPENED: "opened",
    Dispute.EVIDENCE_SUBMITTED: "under_review",
    Dispute.WON: "won",
    Dispute.LOST: "lost",
    Dispute.ACCEPTED: "lost",
}


def check_collections(facts: Facts) -> Iterator[Violation]:
    """The ledger against the owners of charges, disputes and refunds."""
    refunded: Counter[str] = Counter()
    for each in facts.outgoing.values():
        refunded[each.attempt_id] += each.amount_cents if each.state == "SUCCEEDED" else 0
    has_case = facts.under("REPAID_TWICE")
    for key, attempt in facts.attempts.items():
        if attempt.state != Attempt.SUCCEEDED or attempt.bill_id in facts.parked_bills:
            continue
        cents, booked = attempt.amount_cents, facts.collections.get(key)
        back = _disputed_cents(facts, key) + (cents if attempt.outcome == Outcome.RETURNED else 0)
        if booked is None or booked.amount_cents != cents:
            detail = f"The ledger has no collection of {dollars(cents)} for it."
            yield violation(5, "COLLECTION_NOT_BOOKED", key, detail)
        elif (booked.refunded_cents, booked.taken_back_cents) != (refunded[key], back):
            detail = (
                f"{dollars(refunded[key])} was refunded and {dollars(back)} taken back. The ledger"
                f" has {dollars(booked.refunded_cents)} and {dollars(booked.taken_back_cents)}."
            )
            yield violation(5, "REPAYMENT_NOT_BOOKED", key, detail)
        if (twice := refunded[key] - max(cents - back, 0)) > 0 and key not in has_case:
            detail = f"{dollars(twice)} more was repaid than was taken, and no case is open."
            yield violation(5, "REPAID_WITHOUT_CASE", key, detail)


def check_refund_limits(facts: Facts) -> Iterator[Violation]:
    """Each refund, as things stood when it reached the provider. No case excuses this."""
    earlier: Counter[str] = Counter()
    for entry in facts.books.refunds:
        part = facts.outgoing.get(entry.payment_id)
        if part is None or (attempt := facts.attempts.get(part.attempt_id)) is None:
            continue
        known = _disputed_cents(facts, attempt.id, at=entry.created_at)
        if entry.amount_cents > (room := attempt.amount_cents - known - earlier[attempt.id]):
            detail = (
                f"{dollars(entry.amount_cents)} was sent when {dollars(max(room, 0))} was left"
                " after refunds and disputes."
            )
            yield violation(5, "REFUNDED_TOO_MUCH", part.id, detail)
        if entry.status in ("pending", "succeeded") and part.state != "FAILED":
            earlier[attempt.id] += entry.amount_cents


def _disputed_cents(facts: Facts, attempt_id: str, *, at: datetime | None = None) -> int:
    """What disputes have taken now or, with `at`, were certainly known to have taken then."""
    cents = 0
    for each in facts.disputes.get(attempt_id, ()):
        back_at = optional_instant(each, "reinstated_at")
        is_known = at is None or instant(each.opened_at) < at - IN_TRANSIT
        if is_known and (back_at is None or (at and back_at > at)):
            cents += each.amount_cents
    return cents


def check_disputes(facts: Facts) -> Iterator[Violation]:
    for key in {**facts.disputes, **facts.their_disputes}:
        attempt, theirs = facts.attempts.get(key), facts.their_disputes.get(key)
        ours = facts.disputes.get(key, ())
        if not attempt or not facts.is_in_books(attempt.provider) or key in facts.in_conflict:
            continue
        if theirs and len(ours) == 1:
            # The provider may have taken an answer that we are still sending.
            same_state = ours[0].sending or _AT_PROVIDER[ours[0].state] == theirs.state
            not_back = theirs.state == "won" or not ours[0].HasField("reinstated_at")
            if same_state and not_back and ours[0].amount_cents == theirs.amount_cents:
                continue
        said = [f"{Dispute.State.Name(each.state)}, {dollars(each.amount_cents)}" for each in ours]
        shown = f"{theirs.state}, {dollars(theirs.amount_cents)}" if theirs else "none"
        detail = f"Its dispute is {'; '.join(said) or 'missing'}. The provider shows {shown}."
        yield violation(5, "DISPUTE_DIFFERS", key, detail)
