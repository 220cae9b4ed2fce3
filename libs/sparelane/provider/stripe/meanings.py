"""What each of Stripe's objects says of a payment. An unknown word decides nothing."""

from collections.abc import Mapping
from typing import Final

from sparelane.payments.v1.payments_pb2 import DisputeNews, Observation
from sparelane.provider.payment import Kind
from sparelane.provider.stripe.client import digest_of
from sparelane.provider.stripe.objects import (
    Charge,
    Dispute,
    Error,
    Intent,
    Money,
    Outcome,
    Payout,
    Refund,
    time_of,
)

_AUTHENTICATION: Final = {"authentication_required", "payment_intent_authentication_failure"}
# Any other decline is soft.
_HARD: Final = {
    # Stripe's advice.
    *("do_not_try_again", "confirm_card_data"),
    # Those that Stripe itself never tries again.
    *("incorrect_number", "lost_card", "pickup_card", "stolen_card", "transaction_not_allowed"),
    *("revocation_of_authorization", "revocation_of_all_authorizations", "highest_risk_level"),
    # Those that only new details can mend.
    *("expired_card", "incorrect_cvc", "invalid_account", "new_account_information_available"),
    *("restricted_card", "stop_payment_order", "security_violation", "card_not_supported"),
    *("currency_not_supported", "not_permitted", "service_not_allowed", "fraudulent"),
    *("merchant_blacklist", "account_closed", "no_account", "debit_not_authorized"),
    # The payer has refused a PayTo agreement.
    "invalid_authorization",
}
# The BECS return code behind each. Stripe says refer_to_customer for 9 as well.
_RETURN_CODES: Final = {
    "invalid_routing_number": "1",
    "debit_not_authorized": "2",
    "account_closed": "3",
    "recipient_deceased": "4",
    "no_account": "5",
    "refer_to_customer": "6",
    "internal": "8",
}
# Stripe reports a bank's late return as a dispute with one of these reasons. It has no appeal.
_RETURN_REASONS: Final = {
    "bank_cannot_process",
    "debit_not_authorized",
    "incorrect_account_details",
    "insufficient_funds",
}

_INTENTS: Final[Mapping[str, str]] = {
    # No confirmation has reached it, though one may be on its way.
    "requires_confirmation": "not_found",
    "requires_payment_method": "revivable",
    "requires_action": "pending",
    "processing": "pending",
    "succeeded": "succeeded",
    "canceled": "cancelled",
}
_OUTGOING: Final[Mapping[str, Mapping[str | None, str]]] = {
    "refund": {"pending": "pending", "requires_action": "pending", "succeeded": "succeeded"},
    "payout": {"pending": "pending", "in_transit": "pending", "paid": "succeeded"},
}
_ENDINGS: Final[Mapping[str | None, str]] = {"failed": "declined", "canceled": "cancelled"}
UNDONE: Final = tuple(_ENDINGS.values())
_DISPUTES: Final[Mapping[str, str]] = {
    **dict.fromkeys(("needs_response", "appeal_needs_response"), "opened"),
    **dict.fromkeys(("under_review", "appeal_under_review"), "under_review"),
    **dict.fromkeys(("lost", "prevented"), "lost"),
    "won": "won",
}


def about(kind: Kind, thing: Money, state: str, code: str) -> Observation:
    return Observation(
        kind=kind,
        state=state,
        code=code,
        payment_id=thing.payment_id,
        merchant_id=thing.label("sparelane_merchant"),
        payer_id=thing.label("sparelane_payer"),
        reference=thing.id,
        amount_cents=thing.amount,
        currency=thing.currency.upper(),
        digest=digest_of(thing),
    )


def of_intent(intent: Intent) -> Observation:
    seen = about("charge", intent, _INTENTS.get(intent.status, "unrecognised"), intent.status)
    if intent.status == "succeeded":
        seen.amount_cents = intent.amount_received
    elif intent.status == "requires_action" and (action := intent.next_action):
        seen.authenticate_url = (action.redirect_to_url and action.redirect_to_url.url) or ""
        if action.type == "use_stripe_sdk":
            # There is no page to send the payer to, so nobody could ever complete it.
            seen.state, seen.code = "revivable", "authentication_required"
            seen.decline = "authentication"
    elif intent.status in ("requires_payment_method", "canceled") and (why := _decline(intent)):
        seen.MergeFrom(why)
        seen.state = "declined" if intent.status == "canceled" else "revivable"
    return seen


def _decline(intent: Intent) -> Observation | None:
    """Any update clears an intent's error, cancellation too. Its charge keeps the codes."""
    error = intent.last_payment_error or Error()
    charge = intent.latest_charge if isinstance(intent.latest_charge, Charge) else None
    outcome = (charge and charge.outcome) or Outcome()
    failure = error.code or (charge and charge.failure_code)
    if not (code := error.decline_code or (failure and (outcome.reason or failure))):
        return None
    words = {code, failure, outcome.reason, error.advice_code, outcome.advice_code}
    details = charge and charge.payment_method_details
    is_debit = intent.payment_method_types == ["au_becs_debit"]
    return Observation(
        code=code,
        decline=(
            "authentication" if words & _AUTHENTICATION else "hard" if words & _HARD else "soft"
        ),
        network=details.card.network if details and details.card else None,
        network_code=error.network_decline_code or outcome.network_decline_code,
        advice_code=error.network_advice_code or outcome.network_advice_code,
        return_code=_RETURN_CODES.get(code, _RETURN_CODES.get(failure or "")) if is_debit else None,
    )


def of_refund(refund: Refund) -> Observation:
    return _outgoing("refund", refund, refund.failure_reason)


def of_payout(payout: Payout, account: str) -> Observation:
    seen = _outgoing("payout", payout, payout.failure_code)
    seen.destination = account
    return seen


def _outgoing(kind: Kind, thing: Refund | Payout, cause: str | None) -> Observation:
    state = _OUTGOING[kind].get(thing.status) or _ENDINGS.get(thing.status, "unrecognised")
    return about(kind, thing, state, cause or thing.status or "")


def of_dispute(dispute: Dispute) -> Observation:
    """An inquiry takes no money, so it is evidence and nothing more."""
    seen = Observation(
        kind="charge",
        state="unrecognised",
        code=dispute.status,
        reference=dispute.payment_intent,
        currency=dispute.currency.upper(),
        digest=digest_of(dispute),
    )
    if not dispute.balance_transactions or dispute.status not in _DISPUTES:
        return seen
    return as_dispute(seen, dispute, _DISPUTES[dispute.status], dispute.amount)


def as_dispute(seen: Observation, dispute: Dispute, state: str, cents: int) -> Observation:
    if dispute.reason not in _RETURN_REASONS:
        due_by = dispute.evidence_details.due_by
        news = DisputeNews(
            reference=dispute.id,
            state=state,
            amount_cents=cents,
            reason=dispute.reason,
            evidence_due_at=time_of(due_by) if due_by else None,
        )
        seen.MergeFrom(Observation(state="disputed", dispute=news))
    elif state != "won":
        seen.state, seen.code, seen.amount_cents = "returned", dispute.reason, cents
        seen.return_code = _RETURN_CODES.get(dispute.reason, "")
    return seen
