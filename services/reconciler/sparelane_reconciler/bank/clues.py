"""References, in a form that survives what banks do to them."""

import re
from collections.abc import Mapping
from typing import Final

from sparelane.provider.aba.file import RETURN_REASONS, UNSTATED
from sparelane_reconciler.bank.records import Line

_WORD: Final = re.compile(r"[^\W_]+")
_DIGIT: Final = re.compile(r"\d")
_WORDS_MAX: Final = 60
# Of one reference within a text, such as TOP-UP 2027-03-01.
_RUN_MAX: Final = 5
_SHORTEST: Final = 4
# A word this long needs no digit. A bank file's name has as many characters.
_LONG: Final = 12
# ISO 20022's reasons, as BECS return codes.
_ISO_CODES: Final[Mapping[str, str]] = {
    "RC01": "1",
    "MS02": "2",
    "MD01": "2",
    "AC04": "3",
    "MD07": "4",
    "AC01": "5",
    "AM04": "6",
}


def clue_of(reference: str) -> str:
    return "".join(_WORD.findall(reference.upper()))[:200]


def in_fields(line: Line) -> list[str]:
    return [clue for each in (line.reference, line.bank_reference) if (clue := clue_of(each))]


def in_text(line: Line) -> list[str]:
    """Each run of words that could be a reference. A CSV has no field for one."""
    words = _WORD.findall(f"{line.reference} {line.text}".upper())[:_WORDS_MAX]
    runs = (
        "".join(words[start:end])
        for start in range(len(words))
        for end in range(start + 1, min(start + _RUN_MAX, len(words)) + 1)
    )
    numbered = [run for run in runs if len(run) >= _SHORTEST and _DIGIT.search(run)]
    return [each[:200] for each in dict.fromkeys(numbered + [w for w in words if len(w) >= _LONG])]


def return_code(given: str, text: str) -> str:
    if code := _ISO_CODES.get(given) or (given.lstrip("0") in RETURN_REASONS and given[-1]):
        return code
    said = clue_of(text)
    return next((code for code, why in RETURN_REASONS.items() if clue_of(why) in said), UNSTATED)
