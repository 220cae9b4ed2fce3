"""The adapter for Stripe."""

from sparelane.provider.stripe.adapter import Options, connect

__all__ = ["Options", "connect"]
