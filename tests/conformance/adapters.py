"""The adapters that the suite runs. Roles, rails and key lifetimes are read from each class."""

from typing import NamedTuple

import pytest

from conformance.drivers import AtTheBank, OnAWire
from sparelane.provider.aba.adapter import BankFiles
from sparelane.provider.gocardless.adapter import GoCardlessAdapter
from sparelane.provider.sandbox import SandboxAdapter
from sparelane.provider.stripe.adapter import StripeAdapter
from sparelane_sandbox.api import OwnWire
from sparelane_sandbox.gocardless.objects import GoCardlessWire
from sparelane_sandbox.stripe.events import StripeWire


class Entry(NamedTuple):
    # Of its profile, and of its wire in the sandbox.
    name: str
    adapter: type
    wire: type | None
    driver: type = OnAWire
    # What proves a success whose answer was lost, once its webhook has come.
    proof: str = "provider_webhook"
    # What becomes of a request that never arrived, once its key has expired.
    never_arrived: str = "FAILED"
    # It answers `pending` on every rail, so a decline may come before that answer or after it.
    accepts_first: bool = False
    # Tokens that stand for nothing at this provider, and why.
    without_tokens: dict = {}  # noqa: RUF012
    # By token: the parts of its ending that differ.
    endings: dict = {}  # noqa: RUF012
    # Given to each of its tests.
    marks: tuple = ()

    @property
    def rails(self):
        return self.driver.rails(self.adapter)

    def has(self, rail, tokens):
        return rail in self.rails and self.without_tokens.keys().isdisjoint(tokens.split())


ADAPTERS = [
    # Stripe takes the same tests, and most end-to-end tests use this adapter.
    Entry("sandbox", SandboxAdapter, OwnWire, marks=(pytest.mark.slow,)),
    Entry("stripe", StripeAdapter, StripeWire),
    Entry(
        "gocardless",
        GoCardlessAdapter,
        GoCardlessWire,
        # An event shows no amount, so it leads to a look-up.
        proof="provider_query",
        # Only making the payment uses up a key, so nothing can fence one.
        never_arrived="UNKNOWN",
        accepts_first=True,
        endings={
            # An unknown mandate is refused before there is a payment.
            "invalid_token": {
                "attempts": [("FAILED", "REJECTED", None)],
                "charges": [],
                "collections": [],
            }
        },
    ),
    # A bank gives no answer, webhook or look-up, so four of the eight acceptance tests have
    # nothing to time out, overtake, shuffle or contradict, and the sandbox's tokens and controls
    # have nothing to act on. e2e/test_bank_files.py has what a bank does instead: a returns file
    # read twice, a late return, silence, and refunds and payouts by file.
    Entry("bank", BankFiles, None, driver=AtTheBank),
]
