"""What the provider is asked, and what it writes down."""

from datetime import datetime
from typing import Annotated, Final, Literal

from msgspec import Meta, Struct

from sparelane.rows import Row

Kind = Literal["charge", "payout"]
Status = Literal[
    "pending", "succeeded", "declined", "cancelled", "returned", "charged_back", "lost", "fenced"
]
# Keys with no payment behind them: the first request was lost, or a cancellation came first.
UNBOOKED: Final = ("lost", "fenced")

# PostgreSQL cannot store a NUL.
Text = Annotated[str, Meta(max_length=255, pattern=r"^[^\x00]*$")]


class Order(Struct, frozen=True, kw_only=True, gc=False):
    payment_id: Text
    merchant_id: Text
    bill_id: Text
    payer_id: Text
    rail: Literal["card", "becs", "payto"]
    token: Text
    amount_cents: Annotated[int, Meta(gt=0, le=2**63 - 1)]
    currency: Text
    payer_present: bool = False


class Payment(Row):
    # Payments share a table with unbooked keys, so that one unique index is the fence.
    scoped_key: str
    id: str
    kind: Kind
    status: Status
    created_at: datetime
    updated_at: datetime
    # The id that the provider reports. It is `id` unless the token says otherwise.
    reference: str = ""
    provider: str = "sandbox"
    behaviour: str = "ok"
    order_digest: bytes = b""
    payment_id: str = ""
    merchant_id: str = ""
    bill_id: str = ""
    payer_id: str = ""
    rail: str = ""
    token: str = ""
    amount_cents: int = 0
    currency: str = ""
    payer_present: bool = False
    # The page at which the payer approves it, if the token asks for that.
    authenticate_url: str = ""
    code: str = ""
    revivable: bool = False
    fee_cents: int = 0
    settled_at: datetime | None = None
    turns_at: datetime | None = None
    settles_at: datetime | None = None
    # The earlier of the two above.
    due_at: datetime | None = None

    @property
    def awaits_payer(self) -> bool:
        return self.status == "pending" and bool(self.authenticate_url)


class Line(Row):
    """One change to the platform's balance."""

    sequence: int = 0
    kind: Kind
    status: Status
    id: str
    payment_id: str
    merchant_id: str
    amount_cents: int
    fee_cents: int
    currency: str
    booked_at: datetime


class Webhook(Row):
    """One delivery, deleted once made."""

    number: int = 0
    event_id: str
    subject_id: str
    body: bytes
    due_at: datetime


class Controls(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    outage: bool = False
    # Zero and null both lift the limit.
    rate_limit_per_second: Annotated[int, Meta(ge=0)] | None = 0
    settlement_delay_days: Annotated[int, Meta(ge=0, le=365)] = 0
    payouts: Literal["ok", "fail", "return", "drop_answer"] = "ok"
