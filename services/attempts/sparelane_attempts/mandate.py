"""A mandate, its states, and what it authorises."""

from collections.abc import Container, Iterable, Mapping
from datetime import date, datetime
from typing import Final, Literal, NamedTuple
from zoneinfo import ZoneInfo

from sparelane.calendar import DAY, at_hour
from sparelane.rows import Row

State = Literal["PENDING", "ACTIVE", "SUSPENDED", "REVOKED", "EXPIRED"]
Trigger = Literal[
    "approve", "start", "suspend", "resume", "update", "plan_revocation", "revoke", "expire"
]


class Move(NamedTuple):
    target: State
    event: str


OPEN: Final[tuple[State, ...]] = ("PENDING", "ACTIVE", "SUSPENDED")

# An absent pair is refused.
MOVES: Final[Mapping[tuple[State, Trigger], Move]] = {
    # Approved ahead of its `starts_at`.
    ("PENDING", "approve"): Move("PENDING", "mandate.approved"),
    ("PENDING", "start"): Move("ACTIVE", "mandate.activated"),
    ("ACTIVE", "suspend"): Move("SUSPENDED", "mandate.suspended"),
    ("SUSPENDED", "resume"): Move("ACTIVE", "mandate.resumed"),
    **{(state, "update"): Move(state, "mandate.updated") for state in OPEN},
    **{(state, "plan_revocation"): Move(state, "mandate.revocation_planned") for state in OPEN},
    **{(state, "revoke"): Move("REVOKED", "mandate.revoked") for state in OPEN},
    **{(state, "expire"): Move("EXPIRED", "mandate.expired") for state in OPEN},
}


class Method(Row):
    rail: str
    token: str

    @property
    def masked(self) -> str:
        return f"{self.rail} ****{self.token[-4:]}"


# A merchant's id and a method that it may never charge again.
Blocked = Container[tuple[str, Method]]


class Terms(Row):
    """What the payer has agreed to. An absent limit is no limit."""

    version: int = 1
    max_amount_cents: int
    max_monthly_cents: int | None = None
    methods: tuple[Method, ...]
    expires_at: datetime | None = None
    days_before_due: int | None = None
    days_after_due: int | None = None
    consent_accepted_at: datetime
    consent_evidence: str

    def window(self, due: date, zone: ZoneInfo) -> tuple[datetime | None, datetime | None]:
        """When it opens and when it ends. It is made of whole local days."""
        before, after = self.days_before_due, self.days_after_due
        return (
            None if before is None else at_hour(due - before * DAY, 0, zone),
            None if after is None else at_hour(due + (after + 1) * DAY, 0, zone),
        )


class Mandate(Terms):
    id: str
    merchant_id: str
    customer_id: str
    customer_reference: str
    external_id: str | None = None
    # Of the request that created it, if that had an `external_id`. Updates leave it alone.
    request_digest: bytes = b""
    provider_reference: str = ""
    provider_customer_reference: str = ""
    currency: str
    traceparent: str
    created_at: datetime
    state: State = "ACTIVE"
    awaits_approval: bool = False
    starts_at: datetime | None = None
    revoked_at: datetime | None = None
    # The timer that brings `state` up to date.
    turn_at: datetime | None = None

    @property
    def subject_id(self) -> str:
        return self.id

    def usable_methods(self, blocked: Blocked, *, backups: bool) -> list[Method]:
        methods = self.methods if backups else self.methods[:1]
        return [method for method in methods if (self.merchant_id, method) not in blocked]

    def next_turn(self, state: State) -> tuple[datetime, Trigger] | None:
        """The first move out of `state` that time alone makes."""
        starts_at = None if self.awaits_approval else self.starts_at or self.created_at
        turns: tuple[tuple[datetime | None, Trigger], ...] = (
            (self.revoked_at, "revoke"),
            (self.expires_at, "expire"),
            (starts_at, "start"),
        )
        return min(((at, why) for at, why in turns if at and (state, why) in MOVES), default=None)

    def state_at(self, now: datetime) -> State:
        """Rules go by this, so that a timer that runs late lets no charge through.

        It never goes back from the stored state: `now` may have been read before the row's lock.
        """
        state = self.state
        while (turn := self.next_turn(state)) and turn[0] <= now:
            state = MOVES[state, turn[1]].target
        return state


def why_not_covered(
    mandate: Mandate, cents: int, blocked: Blocked, *, backups: bool, now: datetime
) -> str:
    """Empty if the mandate covers that amount."""
    if (state := mandate.state_at(now)) != "ACTIVE":
        return f"MANDATE_{state}"
    if cents > mandate.max_amount_cents:
        return "ABOVE_MANDATE_LIMIT"
    return "" if mandate.usable_methods(blocked, backups=backups) else "NO_USABLE_METHOD"


def find_cover(
    mandates: Iterable[Mandate], cents: int, blocked: Blocked, *, backups: bool, now: datetime
) -> Mandate | str:
    """The newest mandate that covers the bill, or else why the newest does not."""
    reason = ""
    for mandate in sorted(mandates, key=lambda each: each.id, reverse=True):
        if not (objection := why_not_covered(mandate, cents, blocked, backups=backups, now=now)):
            return mandate
        reason = reason or objection
    return reason or "NO_MANDATE"
