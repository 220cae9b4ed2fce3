"""A dispute's life, and when the merchant is reminded of its deadline."""

from collections.abc import Mapping
from datetime import datetime
from typing import Final, Literal, NamedTuple

from sparelane.calendar import DAY
from sparelane.messages import optional_instant
from sparelane.payments.v1.payments_pb2 import Observation
from sparelane.refusal import Refusal
from sparelane.rows import Row, replace

State = Literal["OPENED", "EVIDENCE_SUBMITTED", "WON", "LOST", "ACCEPTED"]
Answer = Literal["submit", "accept"]

UNDECIDED: Final[tuple[State, ...]] = ("OPENED", "EVIDENCE_SUBMITTED")
REMINDER_DAYS: Final = (7, 3, 1)
# In case the webhook with the decision is lost. Banks take up to three months.
LOOK_UP_WAIT: Final = 7 * DAY


class Dispute(Row):
    id: str
    merchant_id: str
    bill_id: str
    external_id: str
    attempt_id: str
    provider: str
    provider_reference: str
    amount_cents: int
    currency: str
    traceparent: str
    opened_at: datetime
    state: State = "OPENED"
    reason: str = ""
    fee_cents: int = 0
    # What the provider's report shows it to have taken, and given back.
    withdrawn_cents: int = 0
    reinstated_cents: int = 0
    evidence_due_at: datetime | None = None
    closed_at: datetime | None = None
    reinstated_at: datetime | None = None
    # The merchant's answer, until the provider has taken it.
    sending: Literal["", "submit", "accept"] = ""
    evidence: str = ""
    answered_by: str = ""
    # Timers.
    remind_at: datetime | None = None
    ask_at: datetime | None = None

    @property
    def subject_id(self) -> str:
        return self.bill_id

    @property
    def taken_cents(self) -> int:
        """Winning frees nothing. Only the report shows that the money is back."""
        return max((self.withdrawn_cents or self.amount_cents) - self.reinstated_cents, 0)

    @property
    def is_over(self) -> bool:
        return self.state not in UNDECIDED and not (self.state == "WON" and self.taken_cents)


class Move(NamedTuple):
    target: State
    event: str


# By what the provider says. An absent pair is stale.
MOVES: Final[Mapping[tuple[State, str], Move]] = {
    ("OPENED", "under_review"): Move("EVIDENCE_SUBMITTED", "dispute.evidence_submitted"),
    # It says lost, of a dispute that the merchant is giving up.
    ("OPENED", "conceded"): Move("ACCEPTED", "dispute.accepted"),
    **{(state, "lost"): Move("LOST", "dispute.lost") for state in UNDECIDED},
    # A bank can change its mind.
    ("WON", "taken_again"): Move("OPENED", "dispute.opened"),
    **{(s, "won"): Move("WON", "dispute.won") for s in (*UNDECIDED, "LOST", "ACCEPTED")},
}


def hear(dispute: Dispute, seen: Observation, *, now: datetime) -> tuple[Dispute, list[str]]:
    """The dispute as that news leaves it, and the events that tell of it."""
    news, in_report = seen.dispute, seen.source == "statement"
    dispute = replace(dispute, reason=dispute.reason or news.reason)
    if dispute.state == "OPENED" and (due_at := optional_instant(news, "evidence_due_at")):
        dispute = replace(dispute, evidence_due_at=due_at)
    if in_report:
        dispute = replace(dispute, fee_cents=dispute.fee_cents + seen.fee_cents)
    said = news.state
    if in_report and said == "opened" and news.amount_cents:
        said = "taken_again" if dispute.withdrawn_cents and dispute.reinstated_at else said
        withdrawn = dispute.withdrawn_cents + news.amount_cents
        amount = dispute.amount_cents if dispute.withdrawn_cents else withdrawn
        dispute = replace(dispute, amount_cents=amount, withdrawn_cents=withdrawn)

    events = []
    conceded = (dispute.state, dispute.sending, news.state) == ("OPENED", "accept", "lost")
    if move := MOVES.get((dispute.state, "conceded" if conceded else said)):
        closed_at = None if move.target in UNDECIDED else now
        dispute = replace(dispute, state=move.target, closed_at=closed_at, sending="")
        events.append(move.event)
    if in_report and said == "won" and news.amount_cents:
        back = dispute.reinstated_cents + news.amount_cents
        dispute = replace(dispute, reinstated_at=now, reinstated_cents=back)
        events.append("dispute.reinstated")
    ask_at = (dispute.ask_at or now + LOOK_UP_WAIT) if dispute.state in UNDECIDED else None
    return replace(dispute, ask_at=ask_at, remind_at=next_reminder(dispute, now=now)), events


def next_reminder(dispute: Dispute, *, now: datetime) -> datetime | None:
    if dispute.state != "OPENED" or not dispute.evidence_due_at:
        return None
    times = (dispute.evidence_due_at - days * DAY for days in REMINDER_DAYS)
    return next((at for at in times if at > now), None)


def object_to_answer(dispute: Dispute, answer: Answer, *, now: datetime) -> Refusal | None:
    if dispute.state != "OPENED" or dispute.sending:
        detail = "The dispute has been answered or decided."
        return Refusal("FAILED_PRECONDITION", "DISPUTE_NOT_OPEN", detail)
    if dispute.evidence_due_at is None:
        detail = "The provider takes no answer to this dispute."
        return Refusal("FAILED_PRECONDITION", "DISPUTE_NOT_CONTESTABLE", detail)
    if answer == "submit" and now >= dispute.evidence_due_at:
        detail = f"Evidence was due at {dispute.evidence_due_at.isoformat()}."
        return Refusal("FAILED_PRECONDITION", "EVIDENCE_TOO_LATE", detail)
    return None
