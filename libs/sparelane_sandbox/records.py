"""What the provider is asked, and what it writes down."""

from datetime import date, datetime
from typing import Annotated, Final, Literal, NamedTuple

from msgspec import Meta, Struct

from sparelane.rows import Row

Kind = Literal["charge", "payout", "refund"]
Status = Literal["pending", "succeeded", "declined", "cancelled", "returned", "lost", "fenced"]
# The last two move a payout's money to and from a connected account. Their net is nothing: the
# books count that money as the platform's until it reaches the merchant's bank.
LineStatus = Literal["succeeded", "returned", "disputed", "fee", "transferred", "taken_back"]
DisputeState = Literal["opened", "under_review", "won", "lost"]
Verdict = Literal["win", "lose"]
Trouble = Literal["ok", "fail", "return", "drop_answer", "unknown_forever"]
Fault = Literal["missing", "extra", "wrong_amount", "wrong_fee", "duplicate"]
# The name of the sandbox's own wire format.
OWN_WIRE: Final = "sandbox"
# Keys with no payment behind them: the first request was lost, or a cancellation came first.
UNBOOKED: Final = ("lost", "fenced")
# A refund with one of these uses up that much of its charge.
REFUNDING: Final = ("pending", "succeeded")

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
    # Of a refund.
    charge_reference: Text = ""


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
    # The wire that it came by.
    provider: str = OWN_WIRE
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
    charge_reference: str = ""
    # The id of its dispute, if its token brings one.
    dispute_id: str = ""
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


class Dispute(Row):
    """A charge has one at most, and stays `succeeded` through it."""

    id: str
    # The charge's `id`.
    charge_id: str
    merchant_id: str
    bill_id: str
    state: DisputeState = "opened"
    amount_cents: int
    fee_cents: int
    reason: str
    created_at: datetime
    updated_at: datetime
    # None if it cannot be contested.
    evidence_due_at: datetime | None
    evidence: str = ""
    # What will be decided at `due_at`.
    verdict: Verdict = "lose"
    due_at: datetime | None = None


class Line(Row):
    """One change to the platform's balance."""

    sequence: int = 0
    provider: str
    # A sweep moves money to the platform's own bank account.
    kind: Literal[Kind, "sweep"]
    status: LineStatus
    # These three are the payment's, whatever the line is for.
    id: str
    payment_id: str
    amount_cents: int
    merchant_id: str
    fee_cents: int
    # The change to the balance, after the fee.
    net_cents: int
    currency: str
    booked_at: datetime
    dispute_id: str = ""
    # `opened` takes the money, and `won` gives it back.
    dispute_state: str = ""
    dispute_cents: int = 0
    # Of a sweep: what the provider says that the lines since the last one come to.
    swept_gross_cents: int = 0
    swept_fee_cents: int = 0


class Announcement(NamedTuple):
    """A webhook to send. `payment` is what it claims, which need not be true."""

    payment: Payment
    send_at: datetime
    copies: int = 1
    # With one, the news is of the dispute, and `payment` is its charge.
    dispute: Dispute | None = None


class Change(NamedTuple):
    payment: Payment
    announcements: tuple[Announcement, ...] = ()
    lines: tuple[Line, ...] = ()
    # The payment's dispute, if this opens or changes one.
    dispute: Dispute | None = None


def line_of(
    payment: Payment, status: LineStatus, *, moved_cents: int, fee_cents: int, at: datetime
) -> Line:
    """`moved_cents` is what the balance gains before the fee."""
    return Line(
        provider=payment.provider,
        kind=payment.kind,
        status=status,
        id=payment.reference,
        payment_id=payment.payment_id,
        merchant_id=payment.merchant_id,
        amount_cents=payment.amount_cents,
        fee_cents=fee_cents,
        net_cents=moved_cents - fee_cents,
        currency=payment.currency,
        booked_at=at,
    )


class Webhook(Row):
    """One delivery, deleted once made."""

    number: int = 0
    provider: str
    event_id: str
    subject_id: str
    body: bytes
    due_at: datetime


class Controls(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    outage: bool = False
    # Zero and null both lift the limit.
    rate_limit_per_second: Annotated[int, Meta(ge=0)] | None = 0
    settlement_delay_days: Annotated[int, Meta(ge=0, le=365)] = 0
    # From a charge's success to its dispute or late return.
    dispute_days: Annotated[int, Meta(ge=0, le=365)] = 20
    disputes: Verdict = "win"
    payouts: Trouble = "ok"
    refunds: Literal[Trouble, "unknown_reference"] = "ok"
    payout_fee_cents: Annotated[int, Meta(ge=0, le=100_000)] = 0
    return_fee_cents: Annotated[int, Meta(ge=0, le=100_000)] = 0
    # Of what the balance has gained since the last sweep.
    sweep_percent: Annotated[int, Meta(ge=0, le=100)] = 0
    # By a payment's amount in cents, and by a sweep's day.
    report_faults: dict[Text, Fault] = {}
    statement_faults: dict[date, Fault] = {}
    # Stripe's wire answers 500 to a POST whose path ends so, before or after doing the work.
    stripe_500_before: Text = ""
    stripe_500_after: Text = ""
