"""Saves a method at a Checkout page in set-up mode."""

from typing import TYPE_CHECKING

from sparelane.money import CURRENCY
from sparelane.provider.adapter import Setup, SetupOrder
from sparelane.provider.stripe.charges import METHOD_TYPES, Token
from sparelane.provider.stripe.client import Client, read
from sparelane.provider.stripe.objects import Card, Method, Object, Session, SetupIntent

if TYPE_CHECKING:
    from stripe.params.checkout import SessionCreateParams


async def begin(client: Client, order: SetupOrder) -> Setup:
    labels = {"sparelane_merchant": order.merchant_id, "sparelane_payer": order.payer_id}
    # A customer for each set-up, so that the page shows nothing of a method saved before.
    request = client.v1.customers.create_async(
        {"metadata": labels}, {"idempotency_key": f"{order.id}/customer"}
    )
    params: SessionCreateParams = {
        "mode": "setup",
        "currency": CURRENCY.lower(),
        "customer": (await read(Object, request)).id,
        "allowed_payment_method_types": [METHOD_TYPES[order.rail]],
        "client_reference_id": order.id,
        "success_url": order.return_url,
        "setup_intent_data": {"metadata": labels},
    }
    if order.rail == "payto":
        params["payment_method_options"] = {
            "payto": {
                "mandate_options": {"amount": order.max_amount_cents, "amount_type": "maximum"}
            }
        }
    made = client.v1.checkout.sessions.create_async(params, {"idempotency_key": order.id})
    return of_session(await read(Session, made))


async def look_up(client: Client, reference: str) -> Setup:
    request = client.v1.checkout.sessions.retrieve_async(
        reference, {"expand": ["setup_intent.payment_method"]}
    )
    return of_session(await read(Session, request))


def of_session(session: Session) -> Setup:
    intent = session.setup_intent
    if isinstance(intent, SetupIntent):
        if intent.status == "succeeded" and isinstance(method := intent.payment_method, Method):
            details = method.card or method.au_becs_debit or method.payto or Card()
            return Setup(
                "saved",
                session.id,
                token=str(Token(method.id, intent.customer or "", intent.mandate or "")),
                last4=details.last4 or "",
                fingerprint=details.fingerprint or "",
                mandate_reference=method.id,
            )
        # The payer has left the page, and then refused a PayTo agreement or let it lapse.
        refused = intent.status in ("requires_payment_method", "canceled")
        if session.status == "complete" and refused:
            return Setup("failed", session.id)
    return Setup("failed" if session.status == "expired" else "open", session.id, session.url or "")
