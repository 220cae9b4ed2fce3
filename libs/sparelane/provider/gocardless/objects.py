"""The parts of GoCardless's objects that are read. Every list of words in them is open-ended."""

from datetime import date, datetime
from decimal import Decimal
from typing import Annotated, Any

from msgspec import Meta, Struct

Cents = Annotated[int, Meta(ge=-(2**62), le=2**62)]


class Links(Struct, frozen=True):
    payment: str | None = None
    refund: str | None = None
    mandate: str | None = None
    payout: str | None = None
    billing_request: str | None = None
    mandate_request_mandate: str | None = None
    conflicting_resource_id: str | None = None


class Transaction(Struct):
    """A payment or a refund."""

    id: str
    status: str
    amount: Cents
    currency: str
    amount_refunded: Cents = 0
    links: Links = Links()
    metadata: dict[str, Any] | None = None


class Details(Struct, frozen=True):
    cause: str | None = None
    will_attempt_retry: bool | None = None


class Event(Struct):
    id: str
    created_at: datetime
    resource_type: str
    action: str
    links: Links = Links()
    details: Details = Details()
    resource_metadata: dict[str, Any] | None = None


class Payout(Struct):
    id: str
    status: str
    amount: Cents
    currency: str
    created_at: datetime
    arrival_date: date | None = None
    # What the bank statement shows.
    reference: str | None = None


class PayoutItem(Struct):
    type: str
    # Signed cents, to one decimal place.
    amount: Decimal
    links: Links = Links()

    def __post_init__(self) -> None:
        if not self.amount.is_finite() or abs(self.amount) > 2**62:
            raise ValueError("amount is out of range")


class BankAccount(Struct):
    account_number_ending: str | None = None


class Resources(Struct, frozen=True):
    customer_bank_account: BankAccount | None = None


class BillingRequest(Struct):
    id: str
    status: str
    links: Links = Links()
    resources: Resources = Resources()


class Flow(Struct):
    authorisation_url: str


class Problem(Struct):
    reason: str | None = None
    field: str | None = None
    links: Links = Links()


class Error(Struct):
    type: str = ""
    errors: list[Problem] = []
