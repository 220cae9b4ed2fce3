"""A mandate, and what it authorises."""

from collections.abc import Container, Iterable
from datetime import datetime
from typing import Literal

from sparelane.rows import Row

MandateState = Literal["ACTIVE", "REVOKED"]


class Method(Row):
    rail: str
    token: str

    @property
    def masked(self) -> str:
        return f"{self.rail} ****{self.token[-4:]}"


# A merchant's id and a method that it may never charge again.
Blocked = Container[tuple[str, Method]]


class Mandate(Row):
    id: str
    merchant_id: str
    customer_id: str
    customer_reference: str
    max_amount_cents: int
    max_monthly_cents: int | None
    currency: str
    methods: tuple[Method, ...]
    consent_accepted_at: datetime
    consent_evidence: str
    traceparent: str
    created_at: datetime
    state: MandateState = "ACTIVE"
    # Rules go by this, so that a timer that runs late lets no charge through.
    revoked_at: datetime | None = None
    # The timer that moves `state` when a revocation takes effect.
    revoke_at: datetime | None = None

    @property
    def subject_id(self) -> str:
        return self.id

    def usable_methods(self, blocked: Blocked) -> list[Method]:
        return [method for method in self.methods if (self.merchant_id, method) not in blocked]


def why_not_covered(mandate: Mandate, bill_cents: int, blocked: Blocked, *, now: datetime) -> str:
    """Empty if the mandate covers a bill of that amount."""
    # `now` was read before the mandate's lock was taken, and may be older than the revocation.
    if mandate.state == "REVOKED" or (mandate.revoked_at and now >= mandate.revoked_at):
        return "MANDATE_REVOKED"
    if bill_cents > mandate.max_amount_cents:
        return "ABOVE_MANDATE_LIMIT"
    return "" if mandate.usable_methods(blocked) else "NO_USABLE_METHOD"


def find_cover(
    mandates: Iterable[Mandate], bill_cents: int, blocked: Blocked, *, now: datetime
) -> Mandate | str:
    """The newest mandate that covers the bill, or else why the newest does not."""
    reason = ""
    for mandate in sorted(mandates, key=lambda each: each.id, reverse=True):
        if not (objection := why_not_covered(mandate, bill_cents, blocked, now=now)):
            return mandate
        reason = reason or objection
    return reason or "NO_MANDATE"
