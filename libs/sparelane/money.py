"""Money is whole cents with a currency."""

from typing import Final

CURRENCY: Final = "AUD"


def share(cents: int, basis_points: int) -> int:
    """To the nearest cent, and half a cent up."""
    return (cents * basis_points + 5_000) // 10_000


def dollars(cents: int) -> str:
    whole, rest = divmod(abs(cents), 100)
    return f"{'-' if cents < 0 else ''}${whole:,}.{rest:02}"
