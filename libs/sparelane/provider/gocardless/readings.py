"""What GoCardless's statuses, events and errors mean."""

import hashlib
from collections.abc import Mapping, Sequence
from typing import Any, Final

import msgspec

from sparelane.payments.v1.payments_pb2 import DisputeNews, Observation
from sparelane.provider.gocardless.api import NOT_SENT, Fault
from sparelane.provider.gocardless.objects import Event, Transaction
from sparelane.provider.payment import REFUSED, Payment

_PENDING: Final = ("created", "pending_customer_approval", "pending_submission", "submitted")
_STATUSES: Final[Mapping[str, Mapping[str, str]]] = {
    "charge": {
        **dict.fromkeys(_PENDING, "pending"),
        "confirmed": "succeeded",
        "paid_out": "succeeded",
        "customer_approval_denied": "declined",
        "failed": "declined",
        "cancelled": "cancelled",
        "charged_back": "disputed",
    },
    "refund": {
        **dict.fromkeys(_PENDING, "pending"),
        "paid": "succeeded",
        "bounced": "declined",
        "cancelled": "cancelled",
        "funds_returned": "returned",
    },
}

# By an event's resource type: its kind, its link, and its actions. "" changes nothing here.
_ACTIONS: Final[Mapping[str, tuple[str, str, Mapping[str, str]]]] = {
    "payments": (
        "charge",
        "payment",
        {
            # An event does not show that a failure is late. The look-up that it leads to does.
            **_STATUSES["charge"],
            "customer_approval_granted": "pending",
            "resubmission_requested": "pending",
            "late_failure_settled": "returned",
            "chargeback_settled": "disputed",
            "chargeback_cancelled": "disputed",
            "surcharge_fee_debited": "",
        },
    ),
    "refunds": (
        "refund",
        "refund",
        {**_STATUSES["refund"], "failed": "declined", "refund_settled": "deducted"},
    ),
    "mandates": (
        "mandate",
        "mandate",
        {
            **dict.fromkeys(("active", "reinstated", "resumed_by_payer"), "active"),
            "suspended_by_payer": "suspended",
            **dict.fromkeys(("cancelled", "failed", "expired", "consumed"), "cancelled"),
            **dict.fromkeys(("blocked", "replaced"), "cancelled"),
            **dict.fromkeys(("created", "submitted", "transferred", "resubmission_requested"), ""),
            **dict.fromkeys(("customer_approval_granted", "customer_approval_skipped"), ""),
        },
    ),
}
_DISPUTES: Final = {
    "charged_back": "opened",
    "chargeback_settled": "lost",
    "chargeback_cancelled": "won",
}

_DECLINES: Final[Mapping[str, str]] = {
    "insufficient_funds": "soft",
    "refer_to_payer": "soft",
    "bank_account_closed": "hard",
    "bank_account_transferred": "hard",
    "invalid_bank_details": "hard",
    "direct_debit_not_enabled": "hard",
    "mandate_cancelled": "hard",
    "mandate_expired": "hard",
    "authorisation_disputed": "hard",
    "payment_stopped": "hard",
    "other": "final",
    # The payer has said no, so no retry or backup may go around them.
    "customer_approval_denied": "authentication",
}
# Errors that say the mandate can take no payment.
_DEAD_MANDATE: Final = ("mandate_is_inactive", "mandate_replaced", "link_not_found")
_COLLECTED: Final = ("confirmed", "paid_out", "late_failure_settled")


def digest(payload: bytes) -> str:
    return hashlib.sha256(payload).hexdigest()


def own_id(metadata: Mapping[str, Any] | None) -> str:
    return str((metadata or {}).get("payment_id", ""))


def read_transaction(payment: Payment, found: Transaction, events: Sequence[Event]) -> Observation:
    """`events` are a failed charge's: only they give its cause, and show whether it was late."""
    seen = Observation(
        kind=payment.kind,
        state=_STATUSES[payment.kind].get(found.status, "unrecognised"),
        code=found.status,
        digest=digest(msgspec.json.encode(found)),
        reference=found.id,
        amount_cents=found.amount,
        currency=found.currency,
        destination=found.links.mandate or "",
        merchant_id=str((found.metadata or {}).get("merchant_rail", "")).partition("/")[0],
    )
    if seen.state == "disputed":
        seen.dispute.CopyFrom(DisputeNews(reference=found.id, state="opened"))
    if found.status == "funds_returned" and payment.status in REFUSED:
        # The money of a refund that is known to have bounced. It was never paid.
        seen.state = "declined"
    if seen.state != "declined":
        return seen

    failures = [each for each in events if each.action == "failed"]
    if failure := max(failures, key=lambda each: each.created_at, default=None):
        seen.code = failure.details.cause or seen.code
    if payment.kind == "charge":
        # The status has said that it failed. An unknown cause only forbids another try.
        seen.decline = _DECLINES.get(seen.code, "final")
    was_taken = found.links.payout or any(each.action in _COLLECTED for each in events)
    if was_taken or (found.status == "bounced" and payment.status in ("SUCCEEDED", "RETURNED")):
        seen.state = "returned"
    elif failure and failure.details.will_attempt_retry:
        seen.state, seen.decline = "pending", ""
    return seen


def read_event(event: Event, payload: bytes) -> Observation | None:
    """None for what is no news of a payment, mandate or set-up. Payouts are read as the report."""
    if event.resource_type == "billing_requests" and event.action in ("fulfilled", "cancelled"):
        return Observation(kind="setup", code=event.action, reference=event.links.billing_request)
    if event.resource_type not in _ACTIONS:
        return None
    kind, link, actions = _ACTIONS[event.resource_type]
    state, cause = actions.get(event.action, "unrecognised"), event.details.cause or ""
    if not state:
        return None
    is_failure = (kind, event.action) == ("charge", "failed")
    seen = Observation(
        kind=kind,
        state=state,
        source="provider_webhook",
        bare=True,
        event_id=event.id,
        digest=digest(payload),
        payment_id="" if kind == "mandate" else own_id(event.resource_metadata),
        reference=getattr(event.links, link) or "",
        code=cause if is_failure and cause else event.action,
        effective_at=event.created_at,
    )
    if state == "disputed":
        # A chargeback has no id of its own and cannot be contested. Its item gives its amount.
        news = DisputeNews(reference=seen.reference, state=_DISPUTES[event.action], reason=cause)
        seen.dispute.CopyFrom(news)
    return seen


def read_fault(fault: Fault, payment: Payment) -> Observation:
    states = dict.fromkeys((NOT_SENT, 401, 429), "unavailable")
    states |= dict.fromkeys((400, 422), "rejected")
    # A token that may not charge is no fault of the payer's, and must use up no retry.
    states[403] = "unavailable" if payment.kind == "charge" else "rejected"
    return Observation(
        state=states.get(fault.http_status, "no_answer"),
        code=fault.word,
        decline="hard" if fault.word in _DEAD_MANDATE else "",
        digest=digest(fault.body) if fault.body else "",
        throttled=fault.http_status == 429,
    )
