"""The values that the rules work on."""

from datetime import date, datetime
from typing import Literal, NamedTuple

from sparelane.rows import Row, replace
from sparelane_bills.states import Effect, NoticeKind, State

Stop = Literal["", "give_up", "ask_payer", "reverse"]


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


class Instalment(Row):
    amount_cents: int
    due_date: date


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
    # The part of that which a backup method took.
    backup_cents: int = 0
    refunded_cents: int = 0
    paid_elsewhere_cents: int = 0
    # What had been collected when the bill was cancelled. None if it has not been.
    cancelled_at_cents: int | None = None
    cancel_note: str = ""
    held: bool = False
    # Why nothing more is charged without an explicit decision, and what that does to the bill.
    stop: Stop = ""
    stop_reason: str = ""
    # Money has gone back since the last such decision, so no payment by another road ends the stop.
    was_reversed: bool = False
    pay_now_failure: str = ""

    plan: Literal["", "INSTALMENTS", "HARDSHIP"] = ""
    # As they were agreed.
    instalments: tuple[Instalment, ...] = ()
    # What had been paid when the plan was made, less what has been undone of it.
    collected_before_plan_cents: int = 0
    elsewhere_before_plan_cents: int = 0

    # The next charge.
    round: int = 1
    collect_at: datetime | None = None
    window_ends_at: datetime | None = None
    retry_at: datetime | None = None
    may_be_overdue: bool = False
    # The profile of its first method, and by when that must have it to take it that day.
    provider: str = ""
    cut_off_at: datetime | None = None
    # What the payer has been told to expect of it.
    noticed_at: datetime | None = None
    noticed_cents: int = 0
    noticed_date: date | None = None
    noticed_method: str = ""
    noticed_method_digest: str = ""

    # Who the lease that is out was issued for. Empty while none is.
    lease: Literal["", "schedule", "pay_now", "payer"] = ""
    lease_number: int = 0
    # The agent's proposal that the last lease answered, if any.
    proposal_id: str = ""
    lease_cents: int = 0
    lease_expires_at: datetime | None = None
    # The bill, or one of its customer's mandates, has changed since.
    lease_outdated: bool = False

    # Counts requests to check the bill again, so that a check begun before one is thrown away.
    rechecks: int = 0
    # Timers.
    lease_at: datetime | None = None
    check_at: datetime | None = None

    @property
    def subject_id(self) -> str:
        return self.id

    @property
    def cancelled(self) -> bool:
        return self.cancelled_at_cents is not None

    @property
    def owed_cents(self) -> int:
        owed = max(self.amount_cents - self.paid_elsewhere_cents, 0)
        return owed if self.cancelled_at_cents is None else min(owed, self.cancelled_at_cents)

    @property
    def outstanding_cents(self) -> int:
        return 0 if self.cancelled else max(self.owed_cents - self.collected_cents, 0)

    @property
    def _before_plan_cents(self) -> int:
        return self.collected_before_plan_cents + self.elsewhere_before_plan_cents

    @property
    def current_instalments(self) -> list[Instalment]:
        """What is shown and charged. The end of the plan takes up any change to what it covers."""
        current, left = [], self.amount_cents - self._before_plan_cents
        for number, agreed in enumerate(self.instalments, 1):
            cents = left if number == len(self.instalments) else min(agreed.amount_cents, left)
            if cents > 0:
                current.append(Instalment(amount_cents=cents, due_date=agreed.due_date))
            left -= cents
        return current

    @property
    def next_charge(self) -> Instalment:
        """Whatever has been paid, by any means, goes to the earliest instalments."""
        outstanding = self.outstanding_cents
        behind = self._before_plan_cents - self.collected_cents - self.paid_elsewhere_cents
        for instalment in self.current_instalments:
            if (behind := behind + instalment.amount_cents) > 0:
                return replace(instalment, amount_cents=min(behind, outstanding))
        due_date = self.instalments[-1].due_date if self.instalments else self.due_date
        return Instalment(amount_cents=outstanding, due_date=due_date)

    @property
    def next_charge_cents(self) -> int:
        return self.next_charge.amount_cents if self.plan else self.outstanding_cents

    def cover_cents(self, charge_cents: int) -> int:
        """What a mandate's ceiling must allow. Only a plan may take a bill in smaller parts."""
        return charge_cents if self.plan else self.collected_cents + charge_cents


class Change(NamedTuple):
    """One move, and the bill as it left it."""

    bill: Bill
    event: str
    effects: tuple[Effect, ...] = ()
    notice: NoticeKind | None = None
