"""A merchant's own ids and words, which spreadsheets are apt to rewrite."""

import re

from sparelane.files.sheets import DateCell

REFERENCE_LENGTH_MAX = 200

_EXPONENT = re.compile(r"\d([.,]\d+)?E\+\d+|\d[.,]\d+E\d+", re.IGNORECASE)
_FORMULA_ERROR = re.compile(r"#(N/A|NAME\?|(DIV/0|NULL|NUM|REF|VALUE|SPILL|CALC)!|#+)")
_CONTROL = re.compile(r"[\x00-\x1f\x7f]")


def parse_reference(text: str) -> str:
    """The id as written, or a ValueError that gives the cause and the fix."""
    parse_text(text, REFERENCE_LENGTH_MAX)
    if isinstance(text, DateCell) or _EXPONENT.fullmatch(text):
        raise ValueError(
            "was turned into a date or a rounded number by a spreadsheet; "
            "format the column as text and enter it again"
        )
    if _CONTROL.search(text):
        raise ValueError("holds a line break or another control character; remove it")
    return text


def parse_text(text: str, length_max: int) -> str:
    if not text:
        raise ValueError("is empty; fill it in")
    if len(text) > length_max:
        raise ValueError(f"is longer than {length_max} characters; shorten it")
    if _FORMULA_ERROR.fullmatch(text):
        raise ValueError("is a spreadsheet error; correct the cell")
    return str(text)
