"""What a call does to its key, and how it is answered."""

import hashlib
from datetime import datetime
from typing import Literal, NamedTuple

import msgspec

from sparelane.rows import replace
from sparelane_sandbox import lifecycle
from sparelane_sandbox.behaviours import AWAITS_PAYER, DECLINES_ONCE, behaviour_of, token_name
from sparelane_sandbox.lifecycle import Change
from sparelane_sandbox.records import Controls, Kind, Order, Payment, Status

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

    @property
    def scoped_key(self) -> str:
        return f"{self.kind}/{self.key}"


class Decision(NamedTuple):
    outcome: Outcome
    # The key's record after the call, if it has one.
    change: Change | None = None


def decide_call(
    call: Call, known: Payment | None, controls: Controls, *, declined_once: bool, now: datetime
) -> Decision:
    """`declined_once` tells whether the order's token has had its one decline at this merchant."""
    if known is None or known.status == "lost":
        if call.action == "look_up":
            return Decision("not_found")
        if call.action == "cancel":
            return Decision("found", Change(_blank(call, "fenced", now)))
        behaviour = _choose(call.kind, call.action, controls, declined_once=declined_once)
        payment = _fill(_blank(call, "pending", now), call, call.action, behaviour)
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


def _blank(call: Call, status: Status, now: datetime) -> Payment:
    return Payment(
        scoped_key=call.scoped_key,
        id=call.new_id,
        kind=call.kind,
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
