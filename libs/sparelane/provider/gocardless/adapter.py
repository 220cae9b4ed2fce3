"""The calls to GoCardless."""

import hmac
from collections.abc import Mapping
from datetime import time, timedelta
from typing import Any, Final

import msgspec

from sparelane.money import CURRENCY
from sparelane.payments.v1.payments_pb2 import Observation
from sparelane.provider.adapter import Charging, HostingSetups, Report, Reporting, Setup, SetupOrder
from sparelane.provider.gocardless import readings
from sparelane.provider.gocardless.api import Api, Fault, timestamp
from sparelane.provider.gocardless.objects import BillingRequest, Event, Flow, Transaction
from sparelane.provider.gocardless.options import Options
from sparelane.provider.gocardless.report import read_report
from sparelane.provider.payment import Action, Payment
from sparelane.refusal import Refusal

_RESOURCES: Final = {"charge": "payments", "refund": "refunds"}
_SCHEMES: Final = {"becs": "becs", "payto": "pay_to"}
_CLOCK_SKEW_MAX: Final = timedelta(days=1)

# A read that is refused so will be refused again.
_LASTING: Final = (400, 403, 404, 410, 422)


class _Batch(msgspec.Struct):
    events: list[msgspec.Raw]


class GoCardlessAdapter(Charging, Reporting, HostingSetups):
    cut_offs: Mapping[str, time | None] = {"becs": time(12), "payto": None}
    # GoCardless promises 30 days. A day is left for clocks that differ.
    key_lifetime = timedelta(days=30) - _CLOCK_SKEW_MAX
    fence = (
        "A key makes one payment, which can be cancelled until it goes to the bank."
        " One that was never seen to arrive cannot be, and waits for an operator."
    )
    # It allows 1,000 a minute, and some calls take a second request.
    calls_per_second = 15.0

    def __init__(self, name: str, options: Options) -> None:
        self.name = name
        self.is_live = options.is_live
        self.settles_to = options.settles_to
        self._options = options
        self._api = Api(options)

    async def close(self) -> None:
        await self._api.close()

    async def call(self, action: Action, payment: Payment) -> Observation:
        found = None
        try:
            found = await (self._send if action == "send" else self._find)(payment)
            if found is None:
                # Also the answer to `cancel`. Nothing but making the payment uses up a key, and
                # that could take the money, so a request that is still on its way is not fenced.
                return Observation(state="not_found")
            if action == "cancel" and payment.kind == "charge":
                found = await self._cancel(found)
            events = []
            if found.status == "failed":
                events = [e async for e in self._api.each("events", {"payment": found.id}, Event)]
        except Fault as fault:
            seen = readings.read_fault(fault, payment)
            if found or action != "send":
                seen.state, seen.decline = "no_answer", ""
            return seen
        seen = readings.read_transaction(payment, found, events)
        seen.provider = self.name
        return seen

    async def _send(self, payment: Payment) -> Transaction:
        fields = {
            "amount": payment.amount_cents,
            # It holds three keys at most.
            "metadata": {
                "payment_id": payment.id,
                "bill_id": payment.subject_id,
                "merchant_rail": f"{payment.merchant_id}/{payment.rail}",
            },
        }
        if payment.kind == "refund":
            return await self._refund(payment, fields)
        fields |= {
            "currency": payment.currency,
            "links": {"mandate": payment.destination},
            "retry_if_possible": False,
        }
        return await self._api.create("payments", fields, Transaction, key=payment.id)

    async def _refund(self, refund: Payment, fields: dict[str, Any]) -> Transaction:
        before = await self._refunded_cents(refund)
        fields |= {
            "links": {"payment": refund.charge_reference},
            "total_amount_confirmation": before + refund.amount_cents,
        }
        try:
            return await self._api.create("refunds", fields, Transaction, key=refund.id)
        except Fault as fault:
            wrong_total = fault.word == "total_amount_confirmation_invalid"
            if wrong_total and await self._refunded_cents(refund) != before:
                # Another refund of that charge came between. This one can be sent again.
                raise fault.as_unsent() from None
            raise

    async def _refunded_cents(self, refund: Payment) -> int:
        try:
            charge = await self._api.get("payments", refund.charge_reference, Transaction)
        except Fault as fault:
            if fault.http_status in _LASTING:
                raise Fault(422, fault.word, fault.body) from None
            raise fault.as_unsent() from None
        return charge.amount_refunded

    async def _find(self, payment: Payment) -> Transaction | None:
        name = _RESOURCES[payment.kind]
        if payment.provider_reference:
            return await self._api.get(name, payment.provider_reference, Transaction)
        # No call finds an object by its key or its metadata.
        query = {"payment": payment.charge_reference}
        if payment.kind == "charge":
            since = timestamp(payment.created_at - _CLOCK_SKEW_MAX)
            query = {"mandate": payment.destination, "created_at[gte]": since}
        async for each in self._api.each(name, query, Transaction):
            if readings.own_id(each.metadata) == payment.id:
                return each
        return None

    async def _cancel(self, found: Transaction) -> Transaction:
        if found.status != "pending_submission":
            return found
        try:
            return await self._api.cancel("payments", found.id, Transaction)
        except Fault as fault:
            if fault.word != "cancellation_failed":
                raise
        return await self._api.get("payments", found.id, Transaction)

    async def read_webhook(self, body: bytes, headers: Mapping[str, str]) -> list[Observation]:
        """The signature covers no time. A replay is known by its events' ids."""
        given = headers.get("webhook-signature", "").encode(errors="replace")
        secrets = (self._options.webhook_secret, self._options.previous_webhook_secret)
        keys = (secret.get_secret_value().encode() for secret in secrets if secret)
        signatures = (hmac.digest(key, body, "sha256").hex().encode() for key in keys)
        if not any(hmac.compare_digest(given, signature) for signature in signatures):
            raise Refusal("UNAUTHENTICATED", "BAD_SIGNATURE", "Bad signature.")
        try:
            payloads = [bytes(raw) for raw in msgspec.json.decode(body, type=_Batch).events]
            read = [readings.read_event(msgspec.json.decode(p, type=Event), p) for p in payloads]
        except msgspec.DecodeError as error:
            raise Refusal("INVALID_ARGUMENT", "INVALID_WEBHOOK", str(error)) from None
        said = [seen for seen in read if seen is not None]
        for seen in said:
            seen.provider = self.name
        return said

    async def read_report(self, cursor: str) -> Report:
        return await read_report(self._api, self.name, self._options, cursor)

    async def begin_setup(self, order: SetupOrder) -> Setup:
        mandate: dict[str, object] = {"scheme": _SCHEMES[order.rail], "currency": CURRENCY}
        if order.rail == "payto":
            mandate["constraints"] = {"max_amount_per_payment": order.max_amount_cents}
        ids = {"setup_id": order.id, "merchant_id": order.merchant_id, "payer_id": order.payer_id}
        fields = {"mandate_request": mandate, "metadata": ids}
        request = await self._api.create("billing_requests", fields, BillingRequest, key=order.id)
        if (setup := _setup(request)).state != "open":
            return setup
        # A second flow for one request is harmless: the request is fulfilled once.
        visit = {
            "links": {"billing_request": request.id},
            "redirect_uri": order.return_url,
            "exit_uri": order.return_url,
        }
        flow = await self._api.create("billing_request_flows", visit, Flow)
        return setup._replace(url=flow.authorisation_url)

    async def read_setup(self, reference: str) -> Setup:
        return _setup(await self._api.get("billing_requests", reference, BillingRequest))


def _setup(request: BillingRequest) -> Setup:
    mandate = request.links.mandate_request_mandate
    if request.status != "fulfilled" or not mandate:
        return Setup("failed" if request.status == "cancelled" else "open", request.id)
    # A BECS mandate goes to the bank with its first payment, so `active` is not waited for.
    account = request.resources.customer_bank_account
    ending = (account and account.account_number_ending) or ""
    return Setup("saved", request.id, token=mandate, last4=ending[-4:], mandate_reference=mandate)
