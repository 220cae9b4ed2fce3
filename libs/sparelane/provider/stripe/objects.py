"""The parts of Stripe's objects that the adapter reads. Every status and code is open-ended."""

from datetime import UTC, datetime
from typing import Annotated, Generic, TypeVar

from msgspec import Meta, Raw, Struct

Cents = Annotated[int, Meta(ge=-(2**62), le=2**62)]
# Up to the year 9999.
Seconds = Annotated[int, Meta(ge=0, le=253_402_300_799)]


def time_of(seconds: int) -> datetime:
    return datetime.fromtimestamp(seconds, UTC)


class Object(Struct, kw_only=True):
    id: str = ""
    object: str = ""
    metadata: dict[str, str] | None = None

    def label(self, name: str) -> str:
        return (self.metadata or {}).get(name, "")

    @property
    def payment_id(self) -> str:
        """Empty unless Sparelane made it."""
        return self.label("sparelane_payment")


class Money(Object, kw_only=True):
    amount: Cents
    currency: str


class Card(Struct):
    network: str | None = None
    last4: str | None = None
    fingerprint: str | None = None


class Method(Object, kw_only=True):
    """A payment method, or a charge's copy of its details."""

    type: str = ""
    card: Card | None = None
    au_becs_debit: Card | None = None
    payto: Card | None = None


class Codes(Struct, kw_only=True):
    advice_code: str | None = None
    network_advice_code: str | None = None
    network_decline_code: str | None = None


class Outcome(Codes, kw_only=True):
    reason: str | None = None


class Error(Codes, kw_only=True):
    type: str = ""
    code: str | None = None
    decline_code: str | None = None


class Charge(Money, kw_only=True):
    status: str
    payment_intent: str | None = None
    failure_code: str | None = None
    outcome: Outcome | None = None
    payment_method_details: Method | None = None


class Redirect(Struct):
    url: str | None = None


class NextAction(Struct):
    type: str
    redirect_to_url: Redirect | None = None


class Intent(Money, kw_only=True):
    status: str
    amount_received: Cents = 0
    payment_method_types: list[str] = []  # msgspec copies it.
    last_payment_error: Error | None = None
    latest_charge: Charge | str | None = None
    next_action: NextAction | None = None


class Refund(Money, kw_only=True):
    status: str | None = None
    failure_reason: str | None = None


class Transfer(Money, kw_only=True):
    created: Seconds
    destination: str | None = None
    amount_reversed: Cents = 0


class Payout(Money, kw_only=True):
    status: str
    failure_code: str | None = None


class Deadline(Struct):
    due_by: Seconds | None = None


class Dispute(Money, kw_only=True):
    status: str
    reason: str
    evidence_details: Deadline
    balance_transactions: list[Raw]
    payment_intent: str | None = None


class BalanceTransaction(Money, kw_only=True):
    type: str
    fee: Cents
    net: Cents
    created: Seconds
    available_on: Seconds
    # An id, an object of any kind or null.
    source: Raw = Raw(b"null")


class Mandate(Object, kw_only=True):
    status: str
    payment_method: str


class SetupIntent(Object, kw_only=True):
    status: str
    customer: str | None = None
    mandate: str | None = None
    payment_method: Method | str | None = None


class Session(Object, kw_only=True):
    status: str | None = None
    url: str | None = None
    setup_intent: SetupIntent | str | None = None


class EventData(Struct):
    object: Raw


class Event(Object, kw_only=True):
    type: str
    created: Seconds
    livemode: bool
    data: EventData
    # The connected account that it happened on.
    account: str | None = None


T = TypeVar("T", bound=Object)


class Page(Struct, Generic[T]):
    data: list[T]
    has_more: bool
