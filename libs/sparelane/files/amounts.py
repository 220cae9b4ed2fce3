"""Dollars as people write them, to exact cents."""

import re

AMOUNT_CENTS_MAX = 9_999_999_999

_CURRENCY = r"(?:AUD ?\$?|AU?\$|\$ ?AUD?|\$A?)"
_AMOUNT = re.compile(rf"\+?{_CURRENCY}? *(?P<number>[0-9., ']*[0-9]) *{_CURRENCY}? *(?:DR)?")
_CREDIT = re.compile(
    r"([^0-9]*)[-\u2212\u2013](.*[0-9].*)|([^0-9]*)\((.*)\)[^0-9]*|(.*[0-9].*)(?:-|CR)|CR\b(.*)"
)
# How a spreadsheet's accounting format shows zero.
_DASH = re.compile(r"\$ ?-")
_TWO_READINGS = re.compile(r"[1-9][0-9]{0,2}[.,][0-9]{3}")
# Dollars, plain or in threes; then a point, or a comma before one or two digits.
_NUMBER = re.compile(
    r"""(?P<dollars> [0-9]* | [1-9][0-9]{0,2} (?P<group>[,.'\ ]) [0-9]{3} (?:(?P=group)[0-9]{3})* )
        (?: (?!(?P=group)) (?:\.|,(?=[0-9]{1,2}$)) (?P<fraction>[0-9]+) )?""",
    re.VERBOSE,
)


def parse_dollars(text: str) -> int:
    """A positive number of cents, or a ValueError that gives the cause and the fix."""
    cents = parse_signed_dollars(text)
    if cents <= 0:
        fault = "negative or a credit" if cents else "zero"
        raise ValueError(f"is {fault}; write an amount above zero, with no sign")
    if cents > AMOUNT_CENTS_MAX:
        raise ValueError("is above the limit of $99,999,999.99; correct it or split it")
    return cents


def parse_signed_dollars(text: str) -> int:
    """Any number of cents, as a total may be. A credit is negative."""
    text = " ".join(text.split()).upper()
    if len(text) > 50:
        raise ValueError("is too long to be an amount; write it like 1234.50")
    if _DASH.fullmatch(text):
        return 0
    if credit := _CREDIT.fullmatch(text):
        return -_cents("".join(credit.groups("")).strip())
    return _cents(text)


def _cents(text: str) -> int:
    amount = _AMOUNT.fullmatch(text)
    number = amount and _NUMBER.fullmatch(amount["number"])
    if not number:
        raise ValueError("is not an amount in Australian dollars; write it like 1234.50")
    # Beside a dollar sign, a comma before three digits marks thousands.
    if _TWO_READINGS.fullmatch(number[0]) and not ("$" in text and "," in text):
        raise ValueError(
            "could mean thousands or a fraction of a cent; write it with two decimals, like 1234.00"
        )
    fraction = (number["fraction"] or "").rstrip("0")
    if len(fraction) > 2:
        raise ValueError("has a fraction of a cent; round it to two decimals")
    return int(re.sub(r"\D", "", number["dollars"]) + fraction.ljust(2, "0"))


def check_currency(text: str) -> None:
    if text.upper() not in ("", "AUD", "A$", "AU$"):
        raise ValueError("is not AUD, the only currency collected; remove the row")
