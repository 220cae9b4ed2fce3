"""What a call does to its key, and how it is answered."""

import hashlib
from datetime import datetime
from typing import Literal, NamedTuple

import msgspec

from sparelane.rows import replace
from sparelane_sandbox import lifecycle
from sparelane_sandbox.behaviours import (
    AWAITS_PAYER,
    DECLINES_ONCE,
    NOT_REFUNDABLE,
    TOO_LARGE,
    behaviour_of,
    token_name,
)
from sparelane_sandbox.records import OWN_WIRE, Change, Controls, Kind, Order, Payment, Status

Outcome = Literal["found", "not_found", "key_reused", "dropped", "failed"]


class Call(NamedTuple):
    kind: Kind
    key: str
    # An order to carry out, or what to do about an earlier one.
    action: Order | Literal["look_up", "cancel"]
    # The id that a new payment takes, and another charge's, should its token borrow one.
    new_id: str
    borrowed_reference: str = ""
    # The page that a new payment takes, should it need the payer's approval.
    new_page: str = ""
    # The id that its dispute takes, should it have one.
    new_dispute_id: str = ""
    provider: str = OWN_WIRE

    @property
    def scoped_key(self) -> str:
        return f"{self.provider}/{self.kind}/{self.key}"


class Refundable(NamedTuple):
    charge: Payment
    # Its refunds that have succeeded or still may.
    refunded_cents: int = 0


class Decision(NamedTuple):
    outcome: Outcome
    # The key's record after the call, if it has one.
    change: Change | None = None


def decide_call(
    call: Call,
    known: Payment | None,
    controls: Controls,
    *,
    declined_once: bool,
    refundable: Refundable | None = None,
    now: datetime,
) -> Decision:
    """`declined_once` tells whether the order's token has had its one decline at this merchant.

    `refundable` is the charge that a refund names, if its wire has such a charge.
    """
    if known is None or known.status == "lost":
        if call.action == "look_up":
            return Decision("not_found")
        if call.action == "cancel":
            return Decision("found", Change(_blank(call, "fenced", now)))
        if call.kind == "refund":
            behaviour = _refusal(call.action, refundable) or controls.refunds
        else:
            behaviour = _choose(call.kind, call.action, controls, declined_once=declined_once)
        payment = _fill(_blank(call, "pending", now), call, call.action, behaviour)
        if refundable:
            payment = replace(
                payment, bill_id=refundable.charge.bill_id, rail=refundable.charge.rail
            )
        answer = behaviour_of(payment).answer
        if answer == "lost" and known is None:
            return Decision("dropped", Change(_blank(call, "lost", now)))
        outcome: Outcome = "dropped" if answer in ("dropped", "never") else "found"
        return Decision(outcome, lifecycle.begin(payment, controls))

    if known.status == "fenced":
        return Decision("found", Change(known))
    if isinstance(call.action, Order) and _digest(call.action) != known.order_digest:
        return Decision("key_reused")
    if behaviour_of(known).answer == "never":
        return Decision("failed")
    cancels = call.action == "cancel"
    return Decision("found", lifecycle.cancel(known, now=now) if cancels else Change(known))


def _choose(kind: Kind, order: Order, controls: Controls, *, declined_once: bool) -> str:
    if kind == "payout":
        return controls.payouts
    name = token_name(order.token)
    if name == "authentication_required" and order.payer_present:
        return AWAITS_PAYER
    return "ok" if name == DECLINES_ONCE and declined_once else name


def _refusal(order: Order, refundable: Refundable | None) -> str:
    if refundable is None or refundable.charge.status != "succeeded":
        return NOT_REFUNDABLE
    left_cents = refundable.charge.amount_cents - refundable.refunded_cents
    return TOO_LARGE if order.amount_cents > left_cents else ""


def _blank(call: Call, status: Status, now: datetime) -> Payment:
    return Payment(
        scoped_key=call.scoped_key,
        id=call.new_id,
        kind=call.kind,
        provider=call.provider,
        status=status,
        created_at=now,
        updated_at=now,
    )


def _fill(blank: Payment, call: Call, order: Order, behaviour: str) -> Payment:
    payment = replace(
        blank,
        reference=blank.id,
        behaviour=behaviour,
        order_digest=_digest(order),
        dispute_id=call.new_dispute_id,
        authenticate_url=call.new_page if behaviour == AWAITS_PAYER else "",
        **msgspec.structs.asdict(order),
    )
    match behaviour_of(payment).misreports:
        case "amount":
            return replace(payment, amount_cents=order.amount_cents - 1 or 2)
        case "reference":
            return replace(payment, reference=call.borrowed_reference)
        case "nothing":
            return payment


def _digest(order: Order) -> bytes:
    return hashlib.blake2b(msgspec.json.encode(order), digest_size=16).digest()
