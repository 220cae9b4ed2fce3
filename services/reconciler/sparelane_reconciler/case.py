"""A case's life, and the incident that it is part of."""

from datetime import datetime
from typing import Final, Literal

from sparelane.calendar import DAY
from sparelane.core.v1.core_pb2 import Concern, Event
from sparelane.rows import Row, replace
from sparelane_reconciler.kinds import HOUR, kind_of

# From this amount on, a case has a quarter of its kind's maximum age.
HIGH_VALUE_CENTS: Final = 500_000
HIGH_VALUE_SOONER: Final = 4
# After this long without a new case, the same cause is another incident. It outlasts the two days
# that an unread report can take to open its case.
GATHERING: Final = 50 * HOUR
# Of one incident's cases, a merchant is sent this many a day.
ANNOUNCED_PER_DAY_MAX: Final = 10

_PAYMENTS: Final = ("att_", "po_", "ref_")


class Case(Row):
    id: str
    kind: str
    about_id: str
    # Empty for a security case, so that no merchant's read can find one.
    merchant_id: str
    subject_id: str
    traceparent: str
    provider: str
    cause: str
    owner: str
    detail: str
    amount_cents: int
    opened_at: datetime
    state: Literal["OPEN", "RESOLVED"] = "OPEN"
    assignee: str = ""
    incident_id: str = ""
    # Whether its events go to its merchant's feed.
    announced: bool = True
    escalated_at: datetime | None = None
    resolved_at: datetime | None = None
    # Of its own next look-up, or of its lapse.
    check_at: datetime | None = None
    # The timer: that, or its escalation.
    due_at: datetime | None = None

    @property
    def bill_id(self) -> str:
        return self.subject_id if self.subject_id.startswith("bill_") else ""

    @property
    def is_about_payment(self) -> bool:
        return self.about_id.startswith(_PAYMENTS)

    @property
    def escalate_at(self) -> datetime:
        sooner = HIGH_VALUE_SOONER if abs(self.amount_cents) >= HIGH_VALUE_CENTS else 1
        return self.opened_at + kind_of(self.kind).max_age / sooner

    @property
    def open_cents(self) -> int:
        return abs(self.amount_cents) if self.state == "OPEN" else 0


class Incident(Row):
    id: str
    provider: str
    cause: str
    opened_at: datetime
    last_case_at: datetime
    state: Literal["OPEN", "CLEARED"] = "OPEN"
    # Whether new cases of its provider and cause join it.
    gathering: bool = True
    cases: int = 0
    open_cases: int = 0
    open_cents: int = 0
    escalated_at: datetime | None = None
    cleared_at: datetime | None = None


def open_case(case_id: str, concern: Concern, about: Event, *, now: datetime) -> Case:
    kind = kind_of(concern.kind)
    cause = kind.cause or concern.kind.lower()
    return Case(
        id=case_id,
        kind=concern.kind,
        about_id=concern.about_id,
        merchant_id="" if kind.owner == "security" else about.merchant_id,
        subject_id=about.subject_id,
        traceparent=about.traceparent,
        provider=concern.provider,
        cause=f"{cause}:{concern.cause}" if concern.cause else cause,
        owner=kind.owner,
        detail=concern.detail,
        amount_cents=concern.amount_cents,
        opened_at=now,
        check_at=now + (kind.lapses_after or DAY) if kind.lapses_after or kind.looks_up else None,
    )


def raise_again(case: Case, concern: Concern, *, now: datetime) -> Case:
    if quiet := kind_of(case.kind).lapses_after:
        case = replace(case, check_at=now + quiet)
    return replace(case, detail=concern.detail, amount_cents=concern.amount_cents)


def escalate(case: Case, *, now: datetime) -> Case:
    """What the reconciler has not settled in time becomes a person's."""
    owner = "operator" if case.owner == "reconciler" else case.owner
    return replace(case, owner=owner, escalated_at=now)


def timed(case: Case) -> Case:
    times = (case.check_at, None if case.escalated_at else case.escalate_at)
    due_at = min(filter(None, times), default=None) if case.state == "OPEN" else None
    return replace(case, due_at=due_at)


def next_check_at(case: Case, look_up_at: datetime | None, *, now: datetime) -> datetime | None:
    if case.state == "RESOLVED":
        return None
    # Otherwise a person reviews it daily.
    review_at = case.opened_at + DAY * ((now - case.opened_at) // DAY + 1)
    return look_up_at or min(review_at, case.due_at or review_at)


def tally(incident: Incident, case: Case, sign: int) -> Incident:
    """Adds a case to its incident's totals or, with -1, takes it away."""
    return replace(
        incident,
        open_cases=incident.open_cases + sign * (case.state == "OPEN"),
        open_cents=incident.open_cents + sign * case.open_cents,
        escalated_at=incident.escalated_at or case.escalated_at,
    )
