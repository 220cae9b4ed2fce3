"""Stores what the provider says of disputes, and what they have taken from each charge."""

from sparelane.attempts.v1 import disputes_pb2 as pb
from sparelane.ids import new_id
from sparelane.messages import to_message
from sparelane.money import dollars
from sparelane.payments.v1.payments_pb2 import DisputeNews
from sparelane.provider.desk import Desk
from sparelane.rows import replace
from sparelane.runtime.database import Tx
from sparelane_attempts import dispute as rules
from sparelane_attempts.attempt import Attempt
from sparelane_attempts.dispute import Dispute
from sparelane_attempts.store import DISPUTES


async def hear(desk: Desk[Attempt]) -> dict[str, int]:
    """Gives the attempts whose `disputed_cents` it changed, each with what that was before."""
    if not desk.disputes:
        return {}
    tx, attempt_ids = desk.tx, {attempt_id for attempt_id, _ in desk.disputes}
    loaded = {d.id: d for d in await DISPUTES.having(tx, "attempt_id", attempt_ids, lock=True)}
    theirs: dict[str, dict[str, Dispute]] = {attempt_id: {} for attempt_id in sorted(attempt_ids)}
    for dispute in loaded.values():
        theirs[dispute.attempt_id][dispute.provider_reference] = dispute

    for attempt_id, seen in desk.disputes:
        known = theirs[attempt_id].get(seen.dispute.reference)
        before = known or _open(tx, desk.payments[attempt_id], seen.dispute)
        after, events = rules.hear(before, seen, now=tx.now)
        theirs[attempt_id][after.provider_reference] = after
        for event in events if known else ["dispute.opened", *events]:
            tell(tx, event, after)
        if (before.state, seen.dispute.state) == ("WON", "lost"):
            detail = f"The {seen.source} says lost, of a dispute that was won."
            tx.raise_case("CONFLICTING_EVIDENCE", attempt_id, after, detail, after.amount_cents)
    await DISPUTES.save(
        tx, {d.id: d for own in theirs.values() for d in own.values()}, loaded=loaded
    )

    changed = {}
    for attempt_id, own in theirs.items():
        attempt, cents = desk.payments[attempt_id], sum(each.taken_cents for each in own.values())
        if cents != attempt.disputed_cents:
            changed[attempt_id] = attempt.disputed_cents
            desk.put(replace(attempt, disputed_cents=cents))
    return changed


def _open(tx: Tx, attempt: Attempt, news: DisputeNews) -> Dispute:
    return Dispute(
        id=new_id("dsp"),
        merchant_id=attempt.merchant_id,
        bill_id=attempt.bill_id,
        external_id=attempt.external_id,
        attempt_id=attempt.id,
        provider=attempt.provider,
        provider_reference=news.reference,
        amount_cents=news.amount_cents or attempt.amount_cents,
        currency=attempt.currency,
        traceparent=attempt.traceparent,
        opened_at=tx.now,
    )


def tell(tx: Tx, event: str, dispute: Dispute, warning: str = "") -> None:
    """The merchant has a case until the dispute is decided, and any money won is back."""
    tx.emit(event, to_message(pb.Dispute, dispute), dispute)
    if dispute.is_over:
        tx.clear_case("DISPUTE", dispute.id, dispute)
        return
    step = "The bank has yet to decide."
    if dispute.state == "WON":
        step = f"It is won, and the provider has yet to give back {dollars(dispute.taken_cents)}."
    if dispute.state == "OPENED" and dispute.evidence_due_at:
        step = f"Submit evidence or accept it by {dispute.evidence_due_at:%Y-%m-%d %H:%M} UTC."
    detail = f"The payer disputes {dollars(dispute.amount_cents)}. {warning}{step}"
    tx.raise_case("DISPUTE", dispute.id, dispute, detail, dispute.amount_cents)
