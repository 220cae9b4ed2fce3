"""The values that the rules work on."""

from datetime import date, datetime
from typing import NamedTuple

from sparelane.rows import Row
from sparelane_bills.states import Effect, NoticeKind, State


class Terms(Row):
    """What the merchant submits."""

    merchant_id: str
    external_id: str
    version: int
    customer_id: str
    customer_reference: str
    amount_cents: int
    currency: str
    due_date: date
    description: str
    wanted_mandate_id: str


class Bill(Terms):
    id: str
    time_zone: str
    traceparent: str
    created_at: datetime
    updated_at: datetime
    state: State = "RECEIVED"
    reason: str = ""
    revision: int = 1
    mandate_id: str = ""
    collected_cents: int = 0
    cancelled: bool = False
    cancel_note: str = ""

    collect_at: datetime | None = None
    window_ends_at: datetime | None = None
    # What the payer was last told to expect.
    noticed_at: datetime | None = None
    # The whole bill, so that a rise after collection is news however small the rest.
    noticed_cents: int = 0
    noticed_date: date | None = None
    noticed_method: str = ""

    lease_number: int = 0
    # The version that the lease was issued for. 0 while no lease is out.
    lease_version: int = 0
    # Counts changes to the customer's mandates, so that a check made before one is thrown away.
    mandate_changes: int = 0
    # Timers.
    lease_at: datetime | None = None
    check_at: datetime | None = None

    @property
    def subject_id(self) -> str:
        return self.id

    @property
    def owed_cents(self) -> int:
        return 0 if self.cancelled else self.amount_cents

    @property
    def outstanding_cents(self) -> int:
        return max(self.owed_cents - self.collected_cents, 0)


class Change(NamedTuple):
    """One move, and the bill as it left it."""

    bill: Bill
    event: str
    effects: tuple[Effect, ...] = ()
    notice: NoticeKind | None = None
