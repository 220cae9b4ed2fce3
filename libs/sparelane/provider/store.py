"""The tables that every owner of payments has."""

from collections.abc import Iterable
from datetime import datetime
from typing import Final, Literal

from sparelane.core.v1.core_pb2 import Event
from sparelane.provider.breaker import Breaker
from sparelane.provider.chain import Evidence
from sparelane.provider.payment import Action, P, SettlesTo
from sparelane.rows import Row
from sparelane.runtime.database import Tx
from sparelane.runtime.tables import Condition, Table, any_of, constant


class Call(Row):
    """A call to the provider. It is kept until its answer is stored."""

    id: int = 0
    payment_id: str
    subject_id: str
    merchant_id: str
    action: Action
    lane: str
    # None while it is being made, or a pause holds it.
    due_at: datetime | None
    # The replica that is making it.
    claimed_by: int | None = None


def lane_of(provider: str, action: Action) -> str:
    """So that no look-up waits for a bill run, and no provider for another."""
    return f"calls/{provider}/{action if action in ('prepare', 'send') else 'ask'}"


CorrectionState = Literal["WAITING", "APPLIED", "CANCELLED", "VOID", "CONTRADICTED"]


class Correction(Row):
    id: str
    payment_id: str
    kind: str
    merchant_id: str
    subject_id: str
    traceparent: str
    provider: str
    amount_cents: int
    previous_state: str
    new_state: str
    reason: str
    evidence: str
    proposal_id: str
    operator: str
    hands: tuple[str, ...]
    approval_above_cents: int
    created_at: datetime
    changed_at: datetime
    state: CorrectionState = "WAITING"
    decided_by: str = ""

    @property
    def needs_approval(self) -> bool:
        return self.amount_cents > self.approval_above_cents


class Stray(Row):
    """A webhook that matches no payment yet."""

    id: str
    reference: str
    observation: bytes


class KnownProfile(Row):
    name: str
    provider: str
    is_live: bool
    settles_to: SettlesTo
    is_missing: bool = False

    @property
    def kind(self) -> str:
        return f"a {'live' if self.is_live else 'test'} account at {self.provider}"


PROFILES: Final = Table("profiles", KnownProfile, key=["name"])
CALLS: Final = Table("calls", Call, serial=True)
EVIDENCE: Final = Table("evidence", Evidence, key=["payment_id", "id"])
CORRECTIONS: Final = Table("corrections", Correction)
STRAYS: Final = Table("strays", Stray)
BREAKERS: Final = Table("breakers", Breaker, key=["provider"])


def tell_missing(tx: Tx, service: str, profile: str, needs: str) -> None:
    """Opens the case about a profile that has been removed or, with no `needs`, resolves it."""
    about_id = f"{profile}/{service}"
    about = Event(subject_id=about_id)
    if needs:
        detail = f"Put {profile} back in SPARELANE_PROVIDERS: its calls wait until then. {needs}"
        tx.raise_case("PROVIDER_MISSING", about_id, about, detail, 0)
    else:
        tx.clear_case("PROVIDER_MISSING", about_id, about)


def has_reference(payments: Table[P], references: Iterable[str]) -> Condition:
    """Repeats the condition of the partial index, so that PostgreSQL can use it."""
    reference = payments.c.provider_reference
    return any_of(reference, references) & (reference != constant(""))
