"""A charge is a PaymentIntent: created, stored, then confirmed. Cancelling it is the fence."""

import secrets
from typing import TYPE_CHECKING, Final, NamedTuple

from msgspec.structs import replace

from sparelane.payments.v1.payments_pb2 import Observation
from sparelane.provider.payment import Action, Payment
from sparelane.provider.stripe.client import Client, Fault, labels, read, under_way
from sparelane.provider.stripe.meanings import about, of_intent
from sparelane.provider.stripe.objects import Intent

if TYPE_CHECKING:
    from stripe.params import PaymentIntentConfirmParams, PaymentIntentCreateParams

METHOD_TYPES: Final = {"card": "card", "becs": "au_becs_debit", "payto": "payto"}
_WRONG_STATE: Final = "payment_intent_unexpected_state"


class Token(NamedTuple):
    """A saved method, written as Stripe's ids with slashes between: `pm_…/cus_…/mandate_…`."""

    method: str
    customer: str = ""
    mandate: str = ""

    @classmethod
    def parse(cls, token: str) -> "Token":
        return cls(*token.split("/", 2))

    def __str__(self) -> str:
        return "/".join(self).rstrip("/")


class Charges:
    def __init__(self, client: Client, return_url: str) -> None:
        self._client = client
        self._return_url = return_url

    async def call(self, action: Action, payment: Payment) -> Observation:
        if action == "prepare":
            return await self._prepare(payment)
        if not payment.provider_reference:
            # Only a stored intent is ever confirmed.
            state = "not_found" if action == "look_up" else "cancelled"
            return Observation(state=state, code="never_confirmed")
        if action == "send":
            return await self._confirm(payment)
        intent = await self._get(payment)
        if action == "cancel" and intent.status not in ("succeeded", "canceled"):
            intent = await self._cancel(payment, intent)
        return of_intent(intent)

    async def _prepare(self, payment: Payment) -> Observation:
        try:
            intent = await self._create(payment, f"{payment.id}/create")
        except Fault as fault:
            if fault.status > 500:
                fault.seen.state = "unavailable"
            if not (fault.replayed and fault.status >= 500):
                raise
            # The key would give that error for a day, and a second intent moves no money.
            intent = await self._create(payment, f"{payment.id}/create/{secrets.token_hex(8)}")
        # The list is a filter, from which Stripe drops what the account cannot take.
        if METHOD_TYPES[payment.rail] not in intent.payment_method_types:
            return about("charge", intent, "rejected", "payment_method_not_available")
        return about("charge", intent, "prepared", intent.status)

    async def _create(self, payment: Payment, key: str) -> Intent:
        token = Token.parse(payment.destination)
        params: PaymentIntentCreateParams = {
            "amount": payment.amount_cents,
            "currency": payment.currency.lower(),
            "payment_method": token.method,
            "allowed_payment_method_types": [METHOD_TYPES[payment.rail]],
            "metadata": labels(payment),
        }
        if token.customer:
            params["customer"] = token.customer
        intents = self._client.v1.payment_intents
        return await read(Intent, intents.create_async(params, {"idempotency_key": key}))

    async def _confirm(self, payment: Payment) -> Observation:
        params: PaymentIntentConfirmParams = {"expand": ["latest_charge"]}
        if payment.payer_present:
            params["return_url"] = self._return_url
        else:
            params["off_session"] = True
        if mandate := Token.parse(payment.destination).mandate:
            params["mandate"] = mandate
        request = self._client.v1.payment_intents.confirm_async(
            payment.provider_reference, params, {"idempotency_key": f"{payment.id}/confirm"}
        )
        try:
            return of_intent(await read(Intent, request))
        except Fault as fault:
            if fault.status != 402 and fault.seen.code != _WRONG_STATE:
                raise
            with under_way():
                seen = of_intent(await self._get(payment))
            # Stripe may refuse a payment, as over a limit, without trying it.
            return fault.seen if seen.state == "not_found" else seen

    async def _cancel(self, payment: Payment, before: Intent) -> Intent:
        # The SDK makes a new key each time, so that no earlier error is replayed.
        request = self._client.v1.payment_intents.cancel_async(
            payment.provider_reference,
            {"cancellation_reason": "abandoned", "expand": ["latest_charge"]},
        )
        try:
            after = await read(Intent, request)
        except Fault as fault:
            if fault.seen.state != "rejected":
                raise
            after = await self._get(payment)
        # A failure that made no charge is told only by the error, which cancelling clears.
        error = after.last_payment_error or before.last_payment_error
        return replace(after, last_payment_error=error)

    async def _get(self, payment: Payment) -> Intent:
        request = self._client.v1.payment_intents.retrieve_async(
            payment.provider_reference, {"expand": ["latest_charge"]}
        )
        return await read(Intent, request)
