"""Values for tests of the rules."""

from datetime import datetime

from sparelane_attempts.attempt import Attempt
from sparelane_attempts.mandate import Mandate, Method


def at(text):
    return datetime.fromisoformat(text)


NOW = at("2027-03-09T09:00+11:00")
CARD = Method(rail="card", token="first", provider="sandbox")
BACKUP = Method(rail="card", token="second", provider="sandbox")


def mandate(*methods, **changes):
    fields = {
        "id": "man_1",
        "merchant_id": "mer_1",
        "customer_id": "cus_1",
        "customer_reference": "1",
        "max_amount_cents": 50_000,
        "max_monthly_cents": None,
        "currency": "AUD",
        "methods": methods or (CARD, BACKUP),
        "last4s": ("",) * (len(methods) or 2),
        "consent_accepted_at": NOW,
        "consent_evidence": "form",
        "traceparent": "",
        "created_at": NOW,
    }
    return Mandate(**fields | changes)


def attempt(number=1, method=CARD, **changes):
    fields = {
        "id": f"att_1_{number:04}",
        "merchant_id": "mer_1",
        "subject_id": "bill_1",
        "payer_id": "cus_1",
        "kind": "charge",
        "provider": method.provider,
        "settles_to": "provider_balance",
        "rail": method.rail,
        "destination": method.token,
        "amount_cents": 10_000,
        "currency": "AUD",
        "traceparent": "",
        "created_at": NOW,
        "submitted_at": NOW,
        "status": "SUBMITTED",
        "external_id": "1",
        "lease_number": number,
        "mandate_id": "man_1",
        "method": method.rail,
        "purpose": "PRIMARY_METHOD",
        "policy_version": "test",
        "mandate_version": 1,
        "round": 1,
        "pay_now": False,
        "cover_cents": 10_000,
        "window_ends_at": None,
        "collected_before_cents": 0,
        "expires_at": at("2027-03-13T00:00+11:00"),
        "owed_cents": 10_000,
        "period_ends_at": None,
        "counts_against_card": False,
    }
    return Attempt(**fields | changes)
