"""The tables that every owner of payments has."""

from collections.abc import Iterable
from datetime import datetime
from typing import Final

from sparelane.provider.breaker import Breaker
from sparelane.provider.payment import Action, P
from sparelane.rows import Row
from sparelane.runtime.tables import Condition, Table, any_of, constant


class Call(Row):
    """A call to the provider. It is kept until its answer is stored."""

    id: int = 0
    payment_id: str
    subject_id: str
    merchant_id: str
    action: Action
    lane: str
    due_at: datetime | None
    # The replica that is making it.
    claimed_by: int | None = None


def lane_of(provider: str, action: Action) -> str:
    """So that no look-up waits for a bill run, and no provider for another."""
    return f"calls/{provider}/{action if action in ('prepare', 'send') else 'ask'}"


class Evidence(Row):
    id: int = 0
    payment_id: str
    state: str
    source: str
    event_id: str
    digest: str
    reference: str
    code: str
    amount_cents: int | None
    effective_at: datetime | None
    observed_at: datetime
    verdict: str
    status_before: str
    status_after: str
    note: str


class Stray(Row):
    """A webhook that matches no payment yet."""

    id: str
    reference: str
    observation: bytes


CALLS: Final = Table("calls", Call, serial=True)
EVIDENCE: Final = Table("evidence", Evidence, serial=True)
STRAYS: Final = Table("strays", Stray)
BREAKERS: Final = Table("breakers", Breaker, key=["provider"])


def has_reference(payments: Table[P], references: Iterable[str]) -> Condition:
    """Repeats the condition of the partial index, so that PostgreSQL can use it."""
    reference = payments.c.provider_reference
    return any_of(reference, references) & (reference != constant(""))
