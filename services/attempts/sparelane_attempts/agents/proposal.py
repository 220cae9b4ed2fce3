"""A proposal's life, with what each move does to the agent's budget."""

from collections.abc import Mapping
from datetime import date, datetime, timedelta
from typing import Final, Literal, NamedTuple

from sparelane.provider.payment import LIVE, REFUSED
from sparelane.rows import Row, replace
from sparelane_attempts.agents.agent import Agent
from sparelane_attempts.attempt import Attempt

Stage = Literal[
    "PROPOSED",
    "APPROVAL_REQUIRED",
    "AUTHORIZED",
    "DENIED",
    "CHARGING",
    "FAILED",
    "PAID",
    "REVERSED",
]
Hold = Literal["NONE", "HELD", "SPENT", "RELEASED", "RESTORED"]
Trigger = Literal["deny", "ask_payer", "authorize", "void", "charge", "fail", "settle", "reverse"]


class Move(NamedTuple):
    target: Stage
    hold: Hold
    event: str


# No charge has been made for these, so time, the payer or a change to the bill can end them.
UNCHARGED: Final[tuple[Stage, ...]] = ("APPROVAL_REQUIRED", "AUTHORIZED")
# Only their attempt moves these. CHARGING lasts while it is queued, sent, uncertain or unsettled.
CHARGED: Final[tuple[Stage, ...]] = ("CHARGING", "FAILED", "PAID", "REVERSED")

# fmt: off
_OUTCOMES: Final[Mapping[Trigger, Move]] = {
    # From a later stage, this is a success after a decline, or a dispute that was won.
    "charge":  Move("CHARGING", "HELD",     "proposal.charging"),
    "fail":    Move("FAILED",   "RELEASED", "proposal.failed"),
    "settle":  Move("PAID",     "SPENT",    "proposal.settled"),
    "reverse": Move("REVERSED", "RESTORED", "proposal.reversed"),
}
# An absent pair is a bug.
MOVES: Final[Mapping[tuple[Stage, Trigger], Move]] = {
    ("PROPOSED", "deny"):               Move("DENIED",            "NONE", "proposal.denied"),
    ("PROPOSED", "ask_payer"):          Move("APPROVAL_REQUIRED", "HELD", "proposal.waiting"),
    # `bills` answers this event with a lease, or with its reason for giving none.
    ("PROPOSED", "authorize"):          Move("AUTHORIZED",        "HELD", "proposal.authorized"),
    ("APPROVAL_REQUIRED", "authorize"): Move("AUTHORIZED",        "HELD", "proposal.authorized"),
    **{(stage, "void"): Move("DENIED", "RELEASED", "proposal.voided") for stage in UNCHARGED},
    ("AUTHORIZED", "charge"): _OUTCOMES["charge"],
    # It was recalled in the batch that brought its lease.
    ("AUTHORIZED", "fail"): _OUTCOMES["fail"],
    **{(stage, trigger): move for stage in CHARGED for trigger, move in _OUTCOMES.items()},
}
# fmt: on

WAITS: Final[Mapping[Stage, timedelta]] = {
    # Long enough to span a weekend.
    "APPROVAL_REQUIRED": timedelta(hours=72),
    # For its lease, which comes in moments unless `bills` is down.
    "AUTHORIZED": timedelta(hours=1),
}


class Proposal(Row):
    id: str
    merchant_id: str
    agent_id: str
    bill_id: str
    external_id: str
    version: int
    outstanding_cents: int
    bill_revision: int
    amount_cents: int
    currency: str
    policy_version: str
    traceparent: str
    created_at: datetime
    updated_at: datetime
    # The agent's expiry, or an AP2 mandate's.
    authority_ends_at: datetime
    revision: int = 1
    stage: Stage = "PROPOSED"
    hold: Hold = "NONE"
    reason: str = ""
    # Which part of an AP2 mandate was at fault.
    detail: str = ""
    mandate_id: str = ""
    # Rails or methods' digests. Empty for any.
    methods: tuple[str, ...] = ()
    attempt_id: str = ""
    # What it holds or has spent, and the period in which that was sent.
    counted_cents: int = 0
    spent_since: date | None = None
    # The provider has its charge, so that period is final.
    accepted: bool = False
    # Hashes of its closed AP2 mandate, of the checkout, and of the open mandate that it rests on.
    ap2_reference: str = ""
    ap2_checkout: str = ""
    ap2_open: str = ""
    # The timer.
    expires_at: datetime | None = None

    @property
    def subject_id(self) -> str:
        return self.bill_id

    @property
    def authorization(self) -> str:
        return "AUTHORIZED" if self.stage in CHARGED else self.stage

    @property
    def debt(self) -> tuple[int, int]:
        """Equal instalments differ only in what the bill still owes."""
        return self.version, self.outstanding_cents


def move(proposal: Proposal, trigger: Trigger, reason: str, *, now: datetime) -> Proposal:
    target, hold, _ = MOVES[proposal.stage, trigger]
    wait = WAITS.get(target)
    return replace(
        proposal,
        revision=proposal.revision + 1,
        stage=target,
        hold=hold,
        reason=reason,
        counted_cents=proposal.amount_cents if hold in ("HELD", "SPENT") else 0,
        expires_at=min(now + wait, proposal.authority_ends_at) if wait else None,
        updated_at=now,
    )


def outcome_of(attempt: Attempt) -> tuple[Trigger, str, int]:
    """What an attempt means for its proposal, why, and how much of the budget it counts for."""
    if attempt.status in LIVE:
        return "charge", "CHARGING", attempt.amount_cents
    if attempt.status in REFUSED:
        return "fail", attempt.public_reason, 0
    if not attempt.kept_cents:
        return "reverse", "TAKEN_BACK", 0
    if attempt.settled_at:
        return "settle", "SETTLED", attempt.kept_cents
    return "charge", "CHARGING", attempt.kept_cents


def count(agent: Agent, proposal: Proposal, sign: int) -> Agent:
    """Adds a proposal to its agent's totals or, with -1, takes it away."""
    cents = sign * proposal.counted_cents
    if proposal.hold == "HELD" and not proposal.accepted:
        return replace(agent, held_cents=agent.held_cents + cents)
    if proposal.spent_since != agent.spent_since:
        return agent
    if proposal.hold == "HELD":
        held, accepted = agent.held_cents + cents, agent.accepted_cents + cents
        return replace(agent, held_cents=held, accepted_cents=accepted)
    return replace(agent, spent_cents=agent.spent_cents + cents)


def object_to_charge(agent: Agent, proposal: Proposal, *, at: datetime) -> str:
    """Empty while the payer's authority stands. Asked of the lease, and again before each send."""
    if (state := agent.state_at(at)) != "ACTIVE":
        return f"AGENT_{state}"
    ended = proposal.stage not in ("AUTHORIZED", "CHARGING") or at >= proposal.authority_ends_at
    return "PROPOSAL_EXPIRED" if ended else ""
