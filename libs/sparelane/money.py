"""Money is whole cents with a currency."""

from typing import Final

CURRENCY: Final = "AUD"


def dollars(cents: int) -> str:
    whole, rest = divmod(abs(cents), 100)
    return f"{'-' if cents < 0 else ''}${whole:,}.{rest:02}"
