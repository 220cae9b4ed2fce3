"""A Stripe profile's options, and the adapter's roles."""

from collections.abc import Mapping
from datetime import time
from typing import Annotated, Final

import msgspec
from pydantic import Field, StringConstraints

from sparelane.payments.v1.payments_pb2 import Observation
from sparelane.provider.adapter import (
    Charging,
    Contesting,
    HostingSetups,
    PayingOut,
    Report,
    Reporting,
    Response,
    Setup,
    SetupOrder,
)
from sparelane.provider.payment import Action, Payment
from sparelane.provider.profiles import Profile, Secret
from sparelane.provider.stripe import setups, webhooks
from sparelane.provider.stripe.charges import Charges, Token
from sparelane.provider.stripe.client import Client, Fault, digest_of, read, refusing, under_way
from sparelane.provider.stripe.meanings import of_dispute
from sparelane.provider.stripe.objects import Dispute, Mandate, Object
from sparelane.provider.stripe.outgoing import KEY_LIFETIME, Now, Payouts, Refunds
from sparelane.provider.stripe.report import Reader
from sparelane.runtime.service import Service

_Url = Annotated[str, StringConstraints(pattern=r"^https?://\S+$")]
_TEST_KEYS: Final = ("sk_test_", "rk_test_")


class Options(Profile):
    api_key: Secret
    # Each endpoint has its own, and two while its secret is being rolled.
    webhook_secrets: Annotated[list[Secret], Field(min_length=1)]
    # Where a payer lands after authenticating a payment.
    return_url: _Url
    url: _Url = "https://api.stripe.com"


def connect(name: str, options: Options, service: Service) -> "StripeAdapter":
    return StripeAdapter(name, options, service.database.now)


class StripeAdapter(Charging, PayingOut, Reporting, Contesting, HostingSetups):
    cut_offs: Mapping[str, time | None] = {"card": None, "becs": time(18, 30), "payto": None}
    pays_to = ("token",)
    prepares = ("charge",)
    key_lifetime = KEY_LIFETIME
    fence = (
        "A cancelled PaymentIntent cannot be confirmed. A refund or payout is given up only if"
        " Stripe lists none once its key has expired."
    )
    calls_per_second = 25.0
    limits_each_endpoint = True

    def __init__(self, name: str, options: Options, now: Now) -> None:
        key = options.api_key.get_secret_value()
        self.name = name
        # A key of a kind that is not known here may be live.
        self.is_live = not key.startswith(_TEST_KEYS)
        self._secrets = [secret.get_secret_value() for secret in options.webhook_secrets]
        self._client = client = Client(key, options.url.rstrip("/"))
        payouts = Payouts(client, now)
        self._calls = {
            "charge": Charges(client, options.return_url).call,
            "refund": Refunds(client, now).call,
            "payout": payouts.call,
        }
        self._reader = Reader(client, payouts, now)

    async def close(self) -> None:
        await self._client.close()

    async def call(self, action: Action, payment: Payment) -> Observation:
        try:
            return self._own(await self._calls[payment.kind](action, payment))
        except Fault as fault:
            return self._own(fault.seen)

    async def read_webhook(self, body: bytes, headers: Mapping[str, str]) -> list[Observation]:
        event = webhooks.verify(body, headers.get("stripe-signature"), self._secrets)
        # A live Connect endpoint is sent test events too.
        if event.livemode != self.is_live or not (seen := webhooks.of_event(event)):
            return []
        if (seen.kind, seen.state) == ("mandate", "suspended"):
            # A mandate begins as pending, and that event may come after the one that ends it.
            mandate_id = msgspec.json.decode(event.data.object, type=Object).id
            with refusing("read a mandate"), under_way():
                mandate = await read(Mandate, self._client.v1.mandates.retrieve_async(mandate_id))
            seen.MergeFrom(webhooks.of_mandate(mandate))
        seen.digest = digest_of(bytes(event.data.object))
        return [self._own(seen)]

    async def read_report(self, cursor: str) -> Report:
        with refusing("list balance transactions"), under_way():
            report = await self._reader.read(cursor)
        return report._replace(lines=list(map(self._own, report.lines)))

    async def respond(self, response: Response, charge: Payment) -> Observation:
        disputes, reference = self._client.v1.disputes, response.dispute_reference
        try:
            # An earlier answer may have been taken. Stripe takes only one, so no key is needed.
            seen = of_dispute(await read(Dispute, disputes.retrieve_async(reference)))
            if response.action == "look_up" or seen.dispute.state != "opened":
                return self._own(seen)
            if response.action == "accept":
                request = disputes.close_async(reference)
            else:
                request = disputes.update_async(
                    reference,
                    {"evidence": {"uncategorized_text": response.evidence}, "submit": True},
                )
            return self._own(of_dispute(await read(Dispute, request)))
        except Fault as fault:
            return self._own(fault.seen)

    async def begin_setup(self, order: SetupOrder) -> Setup:
        with refusing("begin a set-up"):
            return await setups.begin(self._client, order)

    async def read_setup(self, reference: str) -> Setup:
        with refusing("read a set-up"):
            return await setups.look_up(self._client, reference)

    def method_named(self, token: str) -> str:
        return Token.parse(token).method or token

    def _own(self, seen: Observation) -> Observation:
        seen.provider = self.name
        return seen
