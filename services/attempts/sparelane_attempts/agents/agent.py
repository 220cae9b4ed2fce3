"""A delegation: what a payer lets an agent do, and how much of its budget is in use."""

from datetime import date, datetime
from typing import Final, Literal
from zoneinfo import ZoneInfo

from sparelane.calendar import DAY
from sparelane.rows import Row, replace

Period = Literal["TOTAL", "DAY", "WEEK", "MONTH", "QUARTER", "YEAR"]

_MONTHS: Final = {"MONTH": 1, "QUARTER": 3, "YEAR": 12}
_ALWAYS: Final = date(1970, 1, 1)


class TrustedKey(Row):
    """A point on P-256."""

    x: str
    y: str
    # If it is an issuer's: the type of what it signs, and the claim there that names this payer.
    vct: str = ""
    claim: str = ""
    value: str = ""


class Agent(Row):
    id: str
    merchant_id: str
    customer_id: str
    customer_reference: str
    name: str
    key_digest: bytes
    budget_cents: int
    currency: str
    period: Period
    time_zone: str
    max_amount_cents: int | None
    approval_above_cents: int | None
    allowed_methods: tuple[str, ...]
    trusted_keys: tuple[TrustedKey, ...]
    consent_accepted_at: datetime
    consent_evidence: str
    traceparent: str
    created_at: datetime
    expires_at: datetime
    revoked_at: datetime | None = None
    # A hold lasts into later periods, in which its charge may be sent, until the provider has that.
    held_cents: int = 0
    # Of the period that began on `spent_since`: the holds that end with it, and what has settled.
    accepted_cents: int = 0
    spent_cents: int = 0
    spent_since: date = _ALWAYS

    @property
    def subject_id(self) -> str:
        return self.id

    @property
    def available_cents(self) -> int:
        return max(self.budget_cents - self.held_cents - self.spent_cents, 0)

    def state_at(self, now: datetime) -> Literal["ACTIVE", "EXPIRED", "REVOKED"]:
        return "REVOKED" if self.revoked_at else "ACTIVE" if now < self.expires_at else "EXPIRED"

    def period_of(self, at: datetime) -> date:
        """Its first day."""
        day = at.astimezone(ZoneInfo(self.time_zone)).date()
        if months := _MONTHS.get(self.period):
            return day.replace(month=day.month - (day.month - 1) % months, day=1)
        return {"DAY": day, "WEEK": day - day.weekday() * DAY, "TOTAL": _ALWAYS}[self.period]

    def as_of(self, at: datetime) -> "Agent":
        """Periods never go back: `at` may have been read before the row's lock."""
        if (since := self.period_of(at)) > self.spent_since:
            held = self.held_cents - self.accepted_cents
            return replace(
                self, held_cents=held, accepted_cents=0, spent_cents=0, spent_since=since
            )
        return self
