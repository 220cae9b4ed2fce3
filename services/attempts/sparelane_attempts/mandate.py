"""A mandate, its states, and what it authorises."""

from collections.abc import Collection, Container, Iterable, Mapping
from datetime import date, datetime
from typing import Final, Literal, NamedTuple
from zoneinfo import ZoneInfo

from sparelane.calendar import DAY, at_hour
from sparelane.provider.payment import LOST, method_digest, without_account
from sparelane.rows import Row, replace

State = Literal["PENDING", "ACTIVE", "SUSPENDED", "REVOKED", "EXPIRED"]
Trigger = Literal[
    "approve", "start", "suspend", "resume", "update", "plan_revocation", "revoke", "expire"
]
Standing = Literal["active", "suspended", "cancelled"]

METHODS_MAX: Final = 5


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
    # The profile that the token belongs to.
    provider: str

    @property
    def digest(self) -> str:
        if self.token.startswith(LOST):
            return self.token.removeprefix(LOST)
        return method_digest(rail=self.rail, token=self.token)

    def is_among(self, names: Collection[str]) -> bool:
        """Each is a rail or a digest. With none, any method is."""
        return not names or self.rail in names or self.digest in names

    @property
    def without_account(self) -> "Method":
        return replace(self, token=without_account(rail=self.rail, token=self.token))


class Saved(Row):
    """What a method's provider has said of it."""

    method: Method
    # The provider's id for its own mandate.
    reference: str = ""
    # The same for one card, under whichever token.
    fingerprint: str = ""
    standing: Standing = "active"

    @property
    def references(self) -> list[tuple[str, str]]:
        """The names that the provider's news may give it, each with that provider."""
        names = self.method.without_account.token, self.reference
        return [(self.method.provider, name) for name in names if name]


# A merchant's id and a method that it may never charge again.
Blocked = Container[tuple[str, Method]]


class Terms(Row):
    """What the payer has agreed to. An absent limit is no limit."""

    version: int = 1
    max_amount_cents: int
    max_monthly_cents: int | None = None
    methods: tuple[Method, ...]
    # One for each method, or empty. They are no part of a Method, so that a blocked one stays so.
    last4s: tuple[str, ...]
    expires_at: datetime | None = None
    days_before_due: int | None = None
    days_after_due: int | None = None
    consent_accepted_at: datetime
    consent_evidence: str

    def masked(self, method: Method) -> str:
        last4 = self.last4s[self.methods.index(method)]
        return f"{method.rail} ****{last4}" if last4 else method.rail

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
    # Only for the methods of which anything has been said.
    saved: tuple[Saved, ...] = ()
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

    @property
    def end(self) -> tuple[datetime, str] | None:
        """When it stops covering, if that is known, and the reason that it then gives."""
        turn = self.next_turn("ACTIVE")
        return turn and (turn[0], f"MANDATE_{MOVES['ACTIVE', turn[1]].target}")

    def usable_methods(self, blocked: Blocked, *, backups: bool) -> list[Method]:
        methods = self.methods if backups else self.methods[:1]
        return [m for m in methods if (self.merchant_id, m) not in blocked and self.allows(m)]

    def allows(self, method: Method) -> bool:
        return not self.saved or self.saved_as(method).standing == "active"

    def saved_as(self, method: Method) -> Saved:
        return next((each for each in self.saved if each.method == method), Saved(method=method))

    def knowing(self, saved: Saved) -> "Mandate":
        others = (each for each in self.saved if each.method != saved.method)
        return replace(self, saved=(*others, saved))

    def card(self, method: Method) -> str:
        """What the networks' counts, and blocks, know a card by."""
        return (self.saved and self.saved_as(method).fingerprint) or method.token

    @property
    def references(self) -> list[tuple[str, str]]:
        """Also of methods that have been dropped, as they may be added again."""
        tokens = [(method.provider, method.without_account.token) for method in self.methods]
        return tokens + [name for each in self.saved for name in each.references]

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


class Need(NamedTuple):
    """What a bill asks of a mandate."""

    # For the ceiling on one bill, and for that on a month.
    cover_cents: int
    charge_cents: int
    until: datetime


def find_cover(
    mandates: Iterable[Mandate], need: Need, blocked: Blocked, *, backups: bool, now: datetime
) -> Mandate | str:
    """The newest that covers the bill for as much of its time as any, or why the newest cannot."""

    def object_to(mandate: Mandate) -> str:
        objection = why_not_covered(mandate, need.cover_cents, blocked, backups=backups, now=now)
        ceiling = mandate.max_monthly_cents or need.charge_cents
        return objection or ("ABOVE_MONTHLY_LIMIT" if need.charge_cents > ceiling else "")

    def stands_until(mandate: Mandate) -> datetime:
        return min(end[0], need.until) if (end := mandate.end) else need.until

    newest_first = sorted(mandates, key=lambda each: each.id, reverse=True)
    if covering := [mandate for mandate in newest_first if not object_to(mandate)]:
        return max(covering, key=stands_until)
    return object_to(newest_first[0]) if newest_first else "NO_MANDATE"
