"""The books' records as Stripe's objects."""

from collections.abc import Sequence
from datetime import datetime
from typing import Final

from sparelane.ids import related_id
from sparelane_sandbox.behaviours import native_codes
from sparelane_sandbox.records import Dispute, Order, Payment
from sparelane_sandbox.stripe.asking import Json
from sparelane_sandbox.stripe.records import Intent, Method, Transfer

TYPES: Final = {"card": "card", "becs": "au_becs_debit", "payto": "payto"}
# Where Stripe's word differs from the books'.
_CODES: Final = {
    "card": {"invalid_token": "invalid_account"},
    "becs": {
        "invalid_token": "no_account",
        "invalid_bsb": "invalid_routing_number",
        "payment_stopped": "debit_not_authorized",
        "payer_deceased": "recipient_deceased",
        "invalid_user_id": "internal",
        "insufficient_funds": "refer_to_customer",
        "technically_invalid": "refer_to_customer",
    },
    "payto": dict.fromkeys(("invalid_token", "account_closed"), "invalid_authorization"),
}
_DECLINED: Final = {"card": "card_declined", "payto": "payment_method_provider_decline"}
_ABANDONED: Final = "payment_intent_authentication_failure"
_DISPUTES: Final = {"opened": "needs_response"}


def seconds(at: datetime) -> int:
    return int(at.timestamp())


def _object(kind: str, name: str, of: Order | Payment | Transfer, at: datetime) -> Json:
    names = ("payment", "merchant", "bill", "payer")
    metadata = {f"sparelane_{n}": value for n in names if (value := getattr(of, f"{n}_id", ""))}
    return {
        "id": name,
        "object": kind,
        "amount": of.amount_cents,
        "currency": of.currency.lower(),
        "created": seconds(at),
        "livemode": False,
        "metadata": metadata,
    }


def unconfirmed_intent(intent: Intent) -> Json:
    return _object("payment_intent", intent.id, intent.order, intent.created_at) | {
        "status": "canceled" if intent.is_cancelled else "requires_confirmation",
        "amount_received": 0,
        "payment_method": intent.method,
        "payment_method_types": intent.types,
        "last_payment_error": None,
        "latest_charge": None,
        "next_action": None,
    }


def intent(payment: Payment, expand: Sequence[str] = (), *, is_cancelled: bool = False) -> Json:
    """A late return leaves it `succeeded`, and comes as a dispute."""
    status = {
        "pending": "requires_action" if payment.awaits_payer else "processing",
        "declined": "canceled" if is_cancelled else "requires_payment_method",
        "cancelled": "canceled",
    }.get(payment.status, "succeeded")
    error = payment_error(payment) if payment.status == "declined" else None
    is_untried = payment.awaits_payer or (error and error["code"] == _ABANDONED)
    made = None if is_untried else charge(payment)
    redirect = {"type": "redirect_to_url", "redirect_to_url": {"url": payment.authenticate_url}}
    return _object("payment_intent", payment.reference, payment, payment.created_at) | {
        "status": status,
        "amount_received": payment.amount_cents if status == "succeeded" else 0,
        "payment_method_types": [TYPES[payment.rail]],
        "last_payment_error": None if is_cancelled else error,
        "latest_charge": made if "latest_charge" in expand else made and made["id"],
        "next_action": redirect if payment.awaits_payer else None,
    }


def payment_error(payment: Payment) -> Json:
    cause = _CODES[payment.rail].get(payment.code, payment.code)
    if cause == "authentication_timed_out":
        return {"type": "invalid_request_error", "code": _ABANDONED}
    native = native_codes(payment)
    own_code = cause == "authentication_required" or payment.rail == "becs"
    return {
        "type": "card_error",
        "code": cause if own_code else _DECLINED[payment.rail],
        "decline_code": None if payment.rail == "becs" else cause,
        "advice_code": "do_not_try_again" if cause == "stolen_card" else None,
        "network_decline_code": native.get("network_code"),
        "network_advice_code": native.get("advice_code"),
    }


def charge(payment: Payment) -> Json:
    error = payment_error(payment) if payment.status == "declined" else {}
    statuses = {"pending": "pending", "declined": "failed", "cancelled": "failed"}
    kind, network = TYPES[payment.rail], native_codes(payment).get("network", "visa")
    codes = ("advice_code", "network_decline_code", "network_advice_code")
    name = related_id("ch" if kind == "card" else "py", payment.id)
    return _object("charge", name, payment, payment.created_at) | {
        "status": statuses.get(payment.status, "succeeded"),
        "payment_intent": payment.reference,
        "failure_code": error.get("code"),
        "outcome": {
            "type": "issuer_declined" if error else "authorized",
            "reason": error.get("decline_code"),
            **{code: error.get(code) for code in codes},
        },
        "payment_method_details": {
            "type": kind,
            kind: {"network": network} if kind == "card" else {},
        },
    }


def refund(payment: Payment) -> Json:
    failed = payment.status in ("declined", "returned")
    return _object("refund", payment.reference, payment, payment.created_at) | {
        "status": "failed" if failed else payment.status,
        "payment_intent": payment.charge_reference,
        "failure_reason": "declined" if failed else None,
    }


def payout(payment: Payment) -> Json:
    status = {"pending": "pending", "succeeded": "paid"}.get(payment.status, "failed")
    return _object("payout", payment.reference, payment, payment.created_at) | {
        "status": status,
        "automatic": False,
        "failure_code": payment.code or None,
    }


def transfer(made: Transfer) -> Json:
    return _object("transfer", made.id, made, made.created_at) | {
        "destination": made.destination,
        "transfer_group": made.transfer_group or None,
        "amount_reversed": made.amount_cents if made.is_reversed else 0,
        "reversed": made.is_reversed,
    }


def reversal(made: Transfer, at: datetime) -> Json:
    name = related_id("trr", made.id)
    return _object("transfer_reversal", name, made, at) | {"transfer": made.id}


def dispute(payment: Payment, its: Dispute | None) -> Json:
    """With none, it is the payment's late return."""
    stopped = payment.code == "payment_stopped"
    name = its.id if its else related_id("du", payment.id)
    cents = its.amount_cents if its else payment.amount_cents
    status = _DISPUTES.get(its.state, its.state) if its else "lost"
    reason = "debit_not_authorized" if stopped else "bank_cannot_process"
    due_at = its.evidence_due_at if its else None
    moves = (-cents, cents) if status == "won" else (-cents,)
    return _object("dispute", name, payment, its.created_at if its else payment.updated_at) | {
        "amount": cents,
        "metadata": {},
        "status": status,
        "reason": its.reason if its else reason,
        "payment_intent": payment.reference,
        "evidence_details": {"due_by": seconds(due_at) if due_at else 0},
        "balance_transactions": [{"object": "balance_transaction", "amount": c} for c in moves],
    }


def mandate(method: Method) -> Json:
    return {
        "id": related_id("mandate", method.id),
        "object": "mandate",
        "status": "inactive" if method.is_detached else "active",
        "type": "multi_use",
        "payment_method": method.id,
    }
