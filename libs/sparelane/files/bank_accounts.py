"""Bank details in a file. A spreadsheet drops leading zeros, which are part of a number."""

import re
from typing import Final

from sparelane.files.references import REFERENCE_LENGTH_MAX, parse_text
from sparelane.files.sheets import DateCell, NumberCell
from sparelane.files.table import HIDDEN, Row

BANK_COLUMNS: Final = ("bsb", "account_number", "account_name")
_AS_TEXT: Final = "format bsb and account_number as text, and enter them again"


def parse_bank_account(row: Row, prefix: str) -> dict[str, str]:
    return {
        "bsb": row.parse(f"{prefix}bsb", _parse_bsb, secret=True),
        "number": row.parse(f"{prefix}account_number", _parse_number, secret=True),
        "name": row.parse(f"{prefix}account_name", lambda t: parse_text(t, REFERENCE_LENGTH_MAX)),
    }


def _parse_bsb(text: str) -> str:
    if text == HIDDEN:
        raise ValueError(
            "was left out of the rejects file; correct the first file, and import that"
        )
    if re.fullmatch(r"[0-9]{5}", text):
        # This zero could be put back. How many the account's number has lost is unknown.
        raise ValueError(f"has lost its leading zero, as the account's number may have; {_AS_TEXT}")
    if not re.fullmatch(r"[0-9]{3}[- ]?[0-9]{3}", text):
        raise ValueError("is not six digits, such as 062-000; correct it")
    return text[:3] + text[-3:]


def _parse_number(text: str) -> str:
    digits = re.sub("[ -]", "", text)
    # Nine digits leave no room for a lost zero.
    if isinstance(text, DateCell) or (isinstance(text, NumberCell) and len(digits) < 9):
        raise ValueError(f"is stored as a number or date, so may have lost zeros; {_AS_TEXT}")
    if not re.fullmatch(r"[0-9]{4,9}", digits):
        raise ValueError("is not 4 to 9 digits; correct it")
    return digits
