"""Checks a webhook's signature, and reads its event."""

from collections.abc import Iterable
from contextlib import suppress
from typing import Final

import msgspec
import stripe

from sparelane.payments.v1.payments_pb2 import Observation
from sparelane.provider.stripe.meanings import of_dispute, of_intent, of_payout, of_refund
from sparelane.provider.stripe.objects import (
    Dispute,
    Event,
    Intent,
    Mandate,
    Object,
    Payout,
    Refund,
)
from sparelane.refusal import Refusal

_TOLERANCE_SECONDS: Final = 300
_MANDATES: Final = {"active": "active", "pending": "suspended", "inactive": "cancelled"}
# These tell nothing that another event, the report or a set-up's look-up does not.
_NO_NEWS: Final = (
    *("payment_intent.created", "charge.pending", "charge.succeeded", "charge.failed"),
    *("charge.updated", "charge.refunded", "charge.refund.updated", "balance.available"),
    *("payment_method.attached", "customer.created", "setup_intent."),
    *("transfer.", "payout."),
)


def verify(body: bytes, signature: str | None, secrets: Iterable[str]) -> Event:
    for secret in secrets:
        with suppress(stripe.SignatureVerificationError, UnicodeError):
            stripe.WebhookSignature.verify_header(body, signature, secret, _TOLERANCE_SECONDS)
            try:
                return msgspec.json.decode(body, type=Event)
            except msgspec.DecodeError as error:
                raise Refusal("INVALID_ARGUMENT", "INVALID_WEBHOOK", str(error)) from None
    detail = "Stripe-Signature is missing, over five minutes old, or made with an unknown secret."
    raise Refusal("UNAUTHENTICATED", "BAD_SIGNATURE", detail)


def of_event(event: Event) -> Observation | None:
    try:
        seen = _of_connected_account(event) if event.account else _of_platform(event)
    except msgspec.ValidationError:
        seen = Observation(kind="charge", state="unrecognised", code=event.type)
    if seen:
        seen.source, seen.event_id = "provider_webhook", event.id
        seen.effective_at.FromSeconds(event.created)
    return seen


def _of_connected_account(event: Event) -> Observation | None:
    """Its owner can write any metadata on what it makes, so only our payouts there count."""
    if not event.type.startswith("payout."):
        return None
    payout = msgspec.json.decode(event.data.object, type=Payout)
    return of_payout(payout, event.account or "") if payout.payment_id else None


def _of_platform(event: Event) -> Observation | None:
    thing = event.data.object
    match event.type.rpartition("."):
        case "payment_intent", _, "payment_failed":
            seen = of_intent(msgspec.json.decode(thing, type=Intent))
            # No webhook is believed on a decline. This word has it looked up, whatever came before.
            seen.state = "declined"
            return seen
        case "payment_intent", _, "succeeded" | "processing" | "requires_action" | "canceled":
            return of_intent(msgspec.json.decode(thing, type=Intent))
        case "refund", _, "created" | "updated" | "failed":
            return of_refund(msgspec.json.decode(thing, type=Refund))
        case "charge.dispute", _, _:
            return of_dispute(msgspec.json.decode(thing, type=Dispute))
        case "mandate", _, "updated":
            return of_mandate(msgspec.json.decode(thing, type=Mandate))
        case "payment_method", _, "detached":
            method = msgspec.json.decode(thing, type=Object)
            return Observation(
                kind="mandate", state="cancelled", code="detached", reference=method.id
            )
        case "checkout.session", _, "completed" | "expired":
            session = msgspec.json.decode(thing, type=Object)
            return Observation(kind="setup", code=event.type, reference=session.id)
    if event.type.startswith(_NO_NEWS):
        return None
    other = msgspec.json.decode(thing, type=Object)
    return Observation(
        kind="refund" if other.object == "refund" else "charge",
        state="unrecognised",
        code=event.type,
        payment_id=other.payment_id,
        # Another object's id would contradict the payment's reference.
        reference="" if other.payment_id else other.id,
    )


def of_mandate(mandate: Mandate) -> Observation:
    """A card has no mandate, so the method's id names all three rails."""
    return Observation(
        kind="mandate",
        state=_MANDATES.get(mandate.status, "unrecognised"),
        code=mandate.status,
        reference=mandate.payment_method,
    )
