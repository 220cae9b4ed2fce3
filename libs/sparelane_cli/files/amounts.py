"""Dollars as people write them, to exact cents."""

import re

AMOUNT_CENTS_MAX = 9_999_999_999

_CURRENCY = r"(?:AUD ?\$?|AU?\$|\$ ?AUD?|\$A?)"
_AMOUNT = re.compile(rf"\+?{_CURRENCY}? *(?P<number>[0-9., ']*[0-9]) *{_CURRENCY}? *(?:DR)?")
_CREDIT = re.compile(r"^[^0-9]*[-\u2212\u2013(].*[0-9]|[0-9].*(?:-|CR)$|^CR\b")
_TWO_READINGS = re.compile(r"[1-9][0-9]{0,2}[.,][0-9]{3}")
# Dollars, plain or in threes; then a point, or a comma before one or two digits.
_NUMBER = re.compile(
    r"""(?P<dollars> [0-9]* | [1-9][0-9]{0,2} (?P<group>[,.'\ ]) [0-9]{3} (?:(?P=group)[0-9]{3})* )
        (?: (?!(?P=group)) (?:\.|,(?=[0-9]{1,2}$)) (?P<fraction>[0-9]+) )?""",
    re.VERBOSE,
)


def parse_dollars(text: str) -> int:
    """A positive number of cents, or a ValueError that gives the cause and the fix."""
    text = " ".join(text.split()).upper()
    if len(text) > 50:
        raise ValueError("is too long to be an amount; write it like 1234.50")
    if _CREDIT.search(text):
        raise ValueError("is negative or a credit, which is never charged; remove the row")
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
    cents = int(re.sub(r"\D", "", number["dollars"]) + fraction.ljust(2, "0"))
    if cents == 0:
        raise ValueError("is zero, so there is nothing to charge; remove the row")
    if cents > AMOUNT_CENTS_MAX:
        raise ValueError("is above the limit of $99,999,999.99; correct it or split it")
    return cents
