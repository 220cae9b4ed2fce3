"""Amounts in each currency's own minor units."""

import re
from decimal import Decimal
from functools import cache
from typing import Final

from iso4217 import Currency

from sparelane.statements.text import shown

# Leaves room in a 64-bit column.
AMOUNT_DIGITS_MAX: Final = 17


def parse_currency(text: str) -> str:
    if not re.fullmatch("[A-Za-z]{3}", text):
        raise ValueError(f"the currency {shown(text)} is not a code such as AUD")
    return text.upper()


@cache
def decimals(currency: str | None) -> int:
    """Two where ISO 4217 does not say, as for CNH or a withdrawn currency."""
    try:
        exponent: int | None = Currency(currency).exponent
    except ValueError:
        return 2
    return 2 if exponent is None else exponent


def to_minor(amount: Decimal, currency: str | None) -> int:
    numerator, denominator = amount.as_integer_ratio()
    scale: int = 10 ** decimals(currency)
    minor, rest = divmod(numerator * scale, denominator)
    if rest:
        raise ValueError(f"the amount {amount} has more decimals than {currency or 'money'} has")
    if abs(minor) >= 10**AMOUNT_DIGITS_MAX:
        raise ValueError(f"the amount {amount} has more than {AMOUNT_DIGITS_MAX} digits")
    return minor


def show_amount(minor: int, currency: str | None) -> str:
    places = decimals(currency)
    return f"{Decimal(minor).scaleb(-places):,.{places}f}"
