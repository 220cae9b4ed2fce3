"""The Stripe adapter and its payments, for tests that use it without the services."""

import os
from unittest.mock import patch

from samples import NOW

from sparelane.ids import new_id
from sparelane.provider.payment import Payment
from sparelane.provider.stripe.adapter import Options, StripeAdapter


def stripe_adapter(url, now, *, key="sk_test_1", secrets=("whsec_1",)):
    variables = {"KEY": key} | {f"SECRET_{n}": secret for n, secret in enumerate(secrets)}
    with patch.dict(os.environ, variables):
        options = Options(
            provider="stripe",
            url=url,
            api_key="env:KEY",
            webhook_secrets=[f"env:SECRET_{n}" for n in range(len(secrets))],
            return_url="https://biller.example/thanks",
        )
    return StripeAdapter("stripe", options, now)


def payment(kind="charge", destination="ok", **changes):
    fields = {
        "id": new_id(kind),
        "kind": kind,
        "merchant_id": "mer_1",
        "subject_id": "bill_1",
        "external_id": "1",
        "payer_id": "cus_1",
        "provider": "stripe",
        "settles_to": "provider_balance",
        "rail": "card",
        "destination": destination,
        "amount_cents": 10_000,
        "currency": "AUD",
        "traceparent": "",
        "created_at": NOW,
        "status": "SUBMITTED",
    }
    return Payment(**fields | changes)
