"""The books' payments as GoCardless's payments, refunds and events."""

import hmac
from collections.abc import Iterator, Sequence
from datetime import datetime
from typing import Any, Final

import msgspec

from sparelane.rows import replace
from sparelane_sandbox import terms
from sparelane_sandbox.gocardless.protocol import timestamp
from sparelane_sandbox.gocardless.store import NAME, make_id
from sparelane_sandbox.records import Announcement, Dispute, Payment, Webhook
from sparelane_sandbox.wire import Named, Wire

Json = dict[str, Any]

_PREFIXES: Final = {"charge": "PM", "refund": "RF", "event": "EV"}
# By the books' status: GoCardless's, and the action that leads to it.
_PAYMENT: Final = {
    "pending": ("submitted", "submitted"),
    "succeeded": ("confirmed", "confirmed"),
    "declined": ("failed", "failed"),
    "returned": ("failed", "failed"),
    "cancelled": ("cancelled", "cancelled"),
}
_REFUND: Final = {
    "pending": ("submitted", "created"),
    "succeeded": ("paid", "paid"),
    "declined": ("bounced", "failed"),
    "returned": ("funds_returned", "funds_returned"),
}
_DENIED: Final = "customer_approval_denied"
_CHARGEBACK: Final = {
    "opened": "charged_back",
    "lost": "chargeback_settled",
    "won": "chargeback_cancelled",
}
# By the books' code. Any other is `other`.
_CAUSES: Final = {
    "insufficient_funds": "insufficient_funds",
    "refer_to_customer": "refer_to_payer",
    "account_closed": "bank_account_closed",
    "payer_deceased": "bank_account_closed",
    "invalid_bsb": "invalid_bank_details",
    "no_account": "invalid_bank_details",
    "technically_invalid": "direct_debit_not_enabled",
    "payment_stopped": "payment_stopped",
    "payer_claim": "authorisation_disputed",
}


def _words(payment: Payment) -> tuple[str, str]:
    if payment.code == "authentication_required":
        return _DENIED, _DENIED
    return (_PAYMENT if payment.kind == "charge" else _REFUND)[payment.status]


def _metadata(payment: Payment) -> dict[str, str]:
    """Only the keys that the books have a place for are kept."""
    whose = payment.merchant_id and f"{payment.merchant_id}/{payment.rail}"
    kept = {"payment_id": payment.payment_id, "bill_id": payment.bill_id, "merchant_rail": whose}
    return {name: value for name, value in kept.items() if value}


def status_of(payment: Payment, dispute: Dispute | None, *, now: datetime) -> str:
    if dispute and dispute.state != "won":
        return "charged_back"
    if payment.status == "pending" and terms.sydney_date(now) == terms.sydney_date(
        payment.created_at
    ):
        return "pending_submission"
    status, _ = _words(payment)
    return "paid_out" if status == "confirmed" and payment.settled_at else status


def transaction_object(payment: Payment, status: str, refunded_cents: int = 0) -> Json:
    shared = {
        "id": payment.reference,
        "created_at": timestamp(payment.created_at),
        "amount": payment.amount_cents,
        "currency": payment.currency,
        "status": status,
        "metadata": _metadata(payment),
    }
    if payment.kind == "refund":
        return shared | {"links": {"payment": payment.charge_reference, "mandate": payment.token}}
    return shared | {
        "charge_date": terms.sydney_date(payment.created_at),
        "amount_refunded": refunded_cents,
        "retry_if_possible": False,
        "links": {"mandate": payment.token},
    }


def event_object(event_id: str, link: str, linked: str, action: str, at: datetime) -> Json:
    return {
        "id": event_id,
        "created_at": timestamp(at),
        "resource_type": f"{link}s",
        "action": action,
        "links": {link: linked},
        "details": {"origin": "gocardless", "cause": f"{link}_{action}"},
        "metadata": {},
        "resource_metadata": {},
    }


def _event(payment: Payment, action: str, at: datetime) -> Json:
    link = "payment" if payment.kind == "charge" else "refund"
    # Derived, so that the list of events and the webhooks agree.
    event_id = f"EV{payment.id[2:]}{action.upper().replace('_', '')}"
    event = event_object(event_id, link, payment.reference, action, at)
    if (link, action) == ("payment", "failed"):
        cause = _CAUSES.get(payment.code, "other")
        event["details"] = {"origin": "bank", "cause": cause, "will_attempt_retry": False}
    elif action == "charged_back":
        event["details"] = {"origin": "bank", "cause": "authorisation_disputed"}
    return event | {"resource_metadata": _metadata(payment)}


def history(payment: Payment, dispute: Dispute | None) -> Iterator[tuple[datetime, Json]]:
    """Its events, oldest first."""
    steps = {"created": payment.created_at}
    if payment.status == "returned":
        _, collected = _words(replace(payment, status="succeeded"))
        steps[collected] = payment.settled_at or payment.created_at
    if payment.status != "pending":
        steps[_words(payment)[1]] = payment.updated_at
    if dispute:
        steps["charged_back"] = dispute.created_at
        steps.setdefault(_CHARGEBACK.get(dispute.state, "charged_back"), dispute.updated_at)
    return ((at, _event(payment, action, at)) for action, at in steps.items())


class GoCardlessWire(Wire):
    name = NAME
    events_per_webhook = 250

    def __init__(self, secret: str) -> None:
        self._secret = secret.encode()

    def new_id(self, what: Named) -> str:
        return make_id(_PREFIXES.get(what, "CB"))

    def webhook_body(self, event_id: str, news: Announcement) -> bytes | None:
        payment, dispute = news.payment, news.dispute
        action = _CHARGEBACK.get(dispute.state) if dispute else _words(payment)[1]
        if action is None:
            return None
        return msgspec.json.encode(_event(payment, action, (dispute or payment).updated_at))

    def bundle(self, webhooks: Sequence[Webhook]) -> Webhook:
        events = [msgspec.Raw(each.body) for each in webhooks]
        body = {"events": events, "meta": {"webhook_id": make_id("WB")}}
        return replace(webhooks[0], body=msgspec.json.encode(body))

    def sign(self, webhook: Webhook) -> dict[str, str]:
        return {"Webhook-Signature": hmac.digest(self._secret, webhook.body, "sha256").hex()}
