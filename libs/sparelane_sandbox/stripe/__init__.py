"""Stripe's wire format, under /stripe. Written from Stripe's side, and no part of the adapter."""

from sparelane_sandbox.stripe.api import routes
from sparelane_sandbox.stripe.events import StripeWire
from sparelane_sandbox.stripe.records import NAME

__all__ = ["NAME", "StripeWire", "routes"]
