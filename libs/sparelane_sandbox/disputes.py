"""How a dispute opens, is answered and is decided."""

from datetime import datetime
from typing import Literal

from sparelane.rows import replace
from sparelane_sandbox import terms
from sparelane_sandbox.records import Announcement, Change, Controls, Dispute, Payment, line_of

Reply = Literal["look_up", "accept", "submit"]


def begin(charge: Payment, reason: str, *, percent: int, at: datetime) -> Change:
    contestable = charge.rail != "becs"
    dispute = Dispute(
        id=charge.dispute_id,
        charge_id=charge.id,
        merchant_id=charge.merchant_id,
        bill_id=charge.bill_id,
        amount_cents=max(charge.amount_cents * percent // 100, 1),
        fee_cents=terms.DISPUTE_FEE_CENTS,
        reason=reason,
        created_at=at,
        updated_at=at,
        evidence_due_at=at + terms.EVIDENCE_WAIT if contestable else None,
    )
    opened = _tell(charge, replace(dispute, due_at=dispute.evidence_due_at))
    if contestable:
        return opened
    lost = decide(charge, dispute, at=at)
    return lost._replace(
        announcements=opened.announcements + lost.announcements, lines=opened.lines
    )


def answer(
    charge: Payment,
    dispute: Dispute,
    reply: Reply,
    evidence: str,
    controls: Controls,
    *,
    now: datetime,
) -> Change:
    """Only the first answer counts, and only before the deadline."""
    in_time = dispute.state == "opened" and dispute.due_at and now < dispute.due_at
    if reply == "look_up" or not in_time:
        return Change(charge, dispute=dispute)
    if reply == "accept":
        return decide(charge, dispute, at=now)
    submitted = replace(
        dispute,
        state="under_review",
        evidence=evidence,
        verdict=controls.disputes,
        updated_at=now,
        due_at=now + terms.REVIEW_WAIT,
    )
    return _tell(charge, submitted)


def decide(charge: Payment, dispute: Dispute, *, at: datetime) -> Change:
    won = dispute.verdict == "win"
    return _tell(
        charge, replace(dispute, state="won" if won else "lost", updated_at=at, due_at=None)
    )


def _tell(charge: Payment, dispute: Dispute) -> Change:
    at = dispute.updated_at
    change = Change(charge, (Announcement(charge, at, dispute=dispute),), dispute=dispute)
    match dispute.state:
        case "opened":
            cents, fee_cents = -dispute.amount_cents, dispute.fee_cents
        case "won":
            cents, fee_cents = dispute.amount_cents, 0
        case _:
            return change
    line = replace(
        line_of(charge, "disputed", moved_cents=cents, fee_cents=fee_cents, at=at),
        dispute_id=dispute.id,
        dispute_state=dispute.state,
        dispute_cents=dispute.amount_cents,
    )
    return change._replace(lines=(line,))
