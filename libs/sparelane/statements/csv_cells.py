"""The dates and amounts in a bank's CSV."""

import re
from datetime import UTC, date
from decimal import Decimal
from functools import lru_cache

from sparelane.files.amounts import parse_signed_dollars
from sparelane.files.dates import is_month_first, parse_time
from sparelane.statements.currencies import AMOUNT_DIGITS_MAX, decimals, to_minor
from sparelane.statements.text import shown

_CENTS = re.compile(rf"[+-]?[0-9]{{1,{AMOUNT_DIGITS_MAX - 2}}}\.[0-9][0-9]")
_PLAIN = re.compile(r"[+-]?[0-9]{1,20}(?:\.[0-9]{1,4})?")
_SIDE = re.compile(r"(?:(CR|DR)\b)?(.*?)(CR|DR)?", re.DOTALL)
_CELL_LENGTH_MAX = 60


@lru_cache(maxsize=1024)
def read_day(text: str) -> date:
    try:
        if len(text) > _CELL_LENGTH_MAX:
            raise ValueError("is too long")
        return parse_time(text, UTC).date()
    except ValueError as error:
        swapped = len(text) <= _CELL_LENGTH_MAX and is_month_first(text)
        fault = "has its month first; export dates with the day first" if swapped else error
        raise ValueError(f"the date {shown(text)} {fault}") from None


def read_minor(text: str, currency: str | None = None) -> int:
    """As a bank means it: CR is positive and DR is negative."""
    if decimals(currency) == 2:
        if _CENTS.fullmatch(text):
            return int(text.replace(".", ""))
    elif _PLAIN.fullmatch(text):
        return to_minor(Decimal(text), currency)
    parts = _SIDE.fullmatch(text.upper())
    assert parts
    try:
        cents = parse_signed_dollars(parts[2])
    except ValueError as error:
        raise ValueError(f"the amount {shown(text)} {error}") from None
    if side := parts[1] or parts[3]:
        cents = abs(cents) if side == "CR" else -abs(cents)
    return to_minor(Decimal(f"{cents}e-2"), currency)


def is_day(text: str) -> bool:
    try:
        return bool(read_day(text))
    except ValueError:
        return False


def minor_or_none(text: str) -> int | None:
    try:
        return read_minor(text) if text else None
    except ValueError:
        return None
