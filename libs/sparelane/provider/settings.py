"""A deployment's settings for the services that own payments."""

from pydantic import NonNegativeInt, PositiveInt

from sparelane.provider.breaker import STRIKES_MAX
from sparelane.runtime.settings import Environment


class ProviderCallSettings(Environment):
    # About one household bill.
    correction_approval_above_cents: NonNegativeInt = 50_000
    breaker_strikes: PositiveInt = STRIKES_MAX
