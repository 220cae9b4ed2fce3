"""A bank-file profile. Its calls go to the queue in the service's own database."""

from collections.abc import Sequence
from datetime import date, datetime, time, timedelta
from functools import partial
from typing import Annotated, Any, Final

from pydantic import AfterValidator, Field, StringConstraints

from sparelane.calendar import SYDNEY
from sparelane.money import CURRENCY
from sparelane.payments.v1.payments_pb2 import Observation
from sparelane.provider.aba import writing
from sparelane.provider.aba.file import (
    SAYS,
    Direction,
    Line,
    morning_after,
    processing_date,
    reference_of,
)
from sparelane.provider.aba.queue import clear_if_caught_up
from sparelane.provider.aba.store import LINES
from sparelane.provider.adapter import ByFile, Charging, PayingOut
from sparelane.provider.bank_accounts import Details
from sparelane.provider.payment import SEALED, Action, Payment
from sparelane.provider.profiles import Profile
from sparelane.rows import replace
from sparelane.runtime.batching import Batcher
from sparelane.runtime.database import Tx
from sparelane.runtime.merchants import read_calendar
from sparelane.runtime.service import Service
from sparelane.runtime.tables import any_of

# A download must fit one gRPC message.
LINES_MAX: Final = 200_000


def _legible(text: str) -> str:
    if not writing.clean(text):
        raise ValueError("it has no character that a bank file can hold")
    return text


def _on_sydney_clocks(at: time) -> time:
    if at.tzinfo:
        raise ValueError("give Sydney's time, with no offset")
    return at


_Name = Annotated[str, AfterValidator(_legible)]
_UserId = Annotated[str, StringConstraints(pattern=r"^[0-9]{6}$")]


class Options(Profile):
    # The bank's abbreviation, such as NAB.
    bank: Annotated[str, StringConstraints(pattern=r"^[A-Z]{3}$")]
    # The account that pays the credits and receives the debits.
    bsb: Annotated[str, StringConstraints(pattern=r"^[0-9]{3}-?[0-9]{3}$")]
    account_number: Annotated[str, StringConstraints(pattern=r"^[0-9]{4,9}$"), Field(repr=False)]
    account_name: _Name
    remitter: _Name | None = None
    credit_user_id: _UserId
    # Without one, the profile takes no debits.
    debit_user_id: _UserId | None = None
    balancing_record: bool = False
    # A balancing record counts as one.
    lines_max: int = Field(default=LINES_MAX, ge=2, le=LINES_MAX)
    cut_off: Annotated[time, AfterValidator(_on_sydney_clocks)] = time(17)
    # Most returns come within three banking days. The rest allows for reading them in.
    return_days: int = Field(default=5, ge=1, le=60)
    # Its files are never to reach a bank.
    sandbox: bool = False


class BankFiles(Charging, PayingOut, ByFile):
    pays_to = ("bank_account",)
    settles_to = "bank"
    key_lifetime = timedelta.max
    fence = "A payment can be taken out of the queue until its file is issued."
    # More than a process can queue.
    calls_per_second = 50_000.0

    def __init__(self, name: str, options: Options, service: Service) -> None:
        self.name = name
        self.options = options
        self.is_live = not options.sandbox
        self.cut_offs = {"becs": options.cut_off} if options.debit_user_id else {}
        self._calls: Batcher[tuple[Action, Payment], Observation] = Batcher(
            lambda calls: service.database.transact(partial(self._answer, calls))
        )

    def sender(self, direction: Direction) -> writing.Sender | None:
        o = self.options
        user_id = o.debit_user_id if direction == "debit" else o.credit_user_id
        account = Details(o.bsb.replace("-", ""), o.account_number, o.account_name)
        remitter = o.remitter or o.account_name
        return writing.Sender(o.bank, user_id, account, remitter) if user_id else None

    def method_named(self, token: str) -> str:
        """A payer may give one account to several merchants."""
        return ""

    async def call(self, action: Action, payment: Payment) -> Observation:
        if action == "send" and (code := _why_unfit(payment)):
            return Observation(state="rejected", code=code)
        return await self._calls.submit((action, payment))

    async def close(self) -> None:
        """The connections are the service's."""

    def terms_of_file(self, day: date) -> dict[str, Any]:
        cut_off_at = datetime.combine(day, self.options.cut_off, SYDNEY)
        return {"cut_off_at": cut_off_at, "return_days": self.options.return_days}

    async def queue(self, tx: Tx, payments: Sequence[Payment]) -> None:
        """A payment that has a line keeps it."""
        calendar = await read_calendar(tx)
        first_chance = processing_date(calendar, self.options.cut_off, now=tx.now)
        overdue_at = morning_after(calendar, first_chance, 1)
        new = [self._line(payment, overdue_at, now=tx.now) for payment in payments]
        await LINES.insert(tx, new, on_conflict="(payment_id) DO NOTHING")

    async def _answer(self, calls: Sequence[tuple[Action, Payment]], tx: Tx) -> list[Observation]:
        """A cancellation that comes before its send leaves a line too, and so fences the send."""
        await self.queue(tx, [payment for action, payment in calls if action != "look_up"])
        theirs = any_of(LINES.c.payment_id, (payment.id for _, payment in calls))
        lines = {line.payment_id: line for line in await LINES.lock(tx, theirs)}
        withdrawn = {
            payment.id: replace(lines[payment.id], state="WITHDRAWN", overdue_at=None)
            for action, payment in calls
            if action == "cancel" and lines[payment.id].state == "QUEUED"
        }
        await LINES.update(tx, withdrawn.values())
        if withdrawn:
            await clear_if_caught_up(tx, self.name, _direction(calls[0][1]))
        lines |= withdrawn
        return [_said(lines.get(payment.id), payment) for _, payment in calls]

    def _line(self, payment: Payment, overdue_at: datetime, *, now: datetime) -> Line:
        return Line(
            reference=reference_of(payment.id, _direction(payment)),
            payment_id=payment.id,
            subject_id=payment.subject_id,
            merchant_id=payment.merchant_id,
            provider=self.name,
            amount_cents=payment.amount_cents,
            queued_at=now,
            overdue_at=overdue_at,
        )


def _direction(payment: Payment) -> Direction:
    return "debit" if payment.kind == "charge" else "credit"


def _why_unfit(payment: Payment) -> str:
    if payment.amount_cents > writing.CENTS_MAX:
        return "amount_too_large"
    if payment.currency != CURRENCY:
        return "currency_not_supported"
    return "" if payment.destination.startswith(SEALED) else "no_bank_account"


def _said(line: Line | None, payment: Payment) -> Observation:
    if line is None:
        return Observation(state="not_found")
    came_back = line.state == "RETURNED" and payment.status == "RETURNED"
    return Observation(
        state="returned" if came_back else SAYS[line.state],
        reference=line.reference,
        return_code=line.return_code,
    )


connect: Final = BankFiles
