"""What AP2's mandates say, as its schemas give it. A constraint may have no field beyond these."""

from datetime import date, datetime
from decimal import Decimal
from typing import Annotated, Any, Literal, TypeVar, get_args

import msgspec
from msgspec import Struct

from sparelane_attempts.agents.ap2.chain import Fault

T = TypeVar("T")
Seconds = Annotated[float, msgspec.Meta(ge=0, lt=2**37)]


class Named(Struct):
    """A payee, an instrument or an item. Its other fields are for people to read."""

    id: str = ""


class Amount(Struct):
    amount: int
    currency: str


class Times(Struct):
    iat: Seconds | None = None
    nbf: Seconds | None = None
    exp: Seconds | None = None


class ClosedPayment(Struct):
    vct: Literal["mandate.payment.1"]
    transaction_id: str
    payee: Named
    payment_amount: Amount
    payment_instrument: Named
    execution_date: str | None = None


class ClosedCheckout(Struct):
    vct: Literal["mandate.checkout.1"]
    checkout_jwt: str
    checkout_hash: str


class Constraint(Struct, tag_field="type", forbid_unknown_fields=True):
    pass


class AmountRange(Constraint, tag="payment.amount_range"):
    currency: str
    # In cents.
    max: int
    min: int = 0


class Budget(Constraint, tag="payment.budget"):
    currency: str
    # In dollars.
    max: Decimal


class Recurrence(Constraint, tag="payment.agent_recurrence"):
    frequency: Literal[
        "ON_DEMAND", "DAILY", "WEEKLY", "BIWEEKLY", "MONTHLY", "QUARTERLY", "ANNUALLY"
    ]
    max_occurrences: int | None = None


class AllowedPayees(Constraint, tag="payment.allowed_payees"):
    allowed: list[Named]


class AllowedInstruments(Constraint, tag="payment.allowed_payment_instruments"):
    allowed: list[Named]


class AllowedPisps(Constraint, tag="payment.allowed_pisps"):
    allowed: list[dict[str, Any]]


class ExecutionDate(Constraint, tag="payment.execution_date"):
    not_before: str | None = None
    not_after: str | None = None


class Reference(Constraint, tag="payment.reference"):
    conditional_transaction_id: str


class AllowedMerchants(Constraint, tag="checkout.allowed_merchants"):
    allowed: list[Named]


class Line(Struct):
    acceptable_items: list[Named]
    quantity: int


class LineItems(Constraint, tag="checkout.line_items"):
    items: list[Line]


PaymentConstraint = (
    AmountRange
    | Budget
    | Recurrence
    | AllowedPayees
    | AllowedInstruments
    | AllowedPisps
    | ExecutionDate
    | Reference
)
CheckoutConstraint = AllowedMerchants | LineItems


class OpenPayment(Struct):
    vct: Literal["mandate.payment.open.1"]
    constraints: list[dict[str, Any]]


class OpenCheckout(Struct):
    vct: Literal["mandate.checkout.open.1"]
    constraints: list[dict[str, Any]]


def read(content: object, kind: type[T]) -> T:
    try:
        return msgspec.convert(content, kind)
    except msgspec.ValidationError as error:
        place = str(error).rpartition(" - at ")[2] if " - at " in str(error) else "a field"
        raise Fault("AP2_MALFORMED", f"{place[:100]} is not as AP2 has it") from None


def read_constraints(mandate: OpenPayment | OpenCheckout) -> list[Constraint]:
    is_payment = isinstance(mandate, OpenPayment)
    kind: Any = PaymentConstraint if is_payment else CheckoutConstraint
    known = [tag_of(each) for each in get_args(kind)]
    for place, each in enumerate(mandate.constraints, 1):
        if each.get("type") not in known:
            raise Fault("AP2_CONSTRAINT_UNKNOWN", f"constraint {place} is of an unknown type")
    constraints: list[Constraint] = read(mandate.constraints, list[kind])
    needed = Reference if is_payment else LineItems
    if not any(isinstance(each, needed) for each in constraints):
        raise Fault("AP2_MALFORMED", f"an open mandate needs {tag_of(needed)}")
    return constraints


def tag_of(kind: type[Constraint]) -> str:
    return str(kind.__struct_config__.tag)


def read_time(text: str) -> date | datetime:
    """An instant has its offset."""
    kind: Any = date if len(text) == 10 else Annotated[datetime, msgspec.Meta(tz=True)]
    time: date | datetime = read(text, kind)
    if not 1970 < time.year < 9999:
        raise Fault("AP2_MALFORMED", "a date is out of range")
    return time
