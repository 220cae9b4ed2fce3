"""The logical records of a BAI2 or NAI file, and their fields."""

import re
from collections.abc import Iterable, Iterator
from datetime import date
from typing import Final

from sparelane.statements.currencies import AMOUNT_DIGITS_MAX
from sparelane.statements.model import StatementError
from sparelane.statements.text import LINE_CHARACTERS_MAX, shown

_CODES: Final = {"01", "02", "03", "16", "49", "88", "98", "99"}
_NEXT_RECORD = re.compile(r"(?<=/)\s*(?=(?:0[123]|49|88|9[89]),|16,[0-9]{3},)")
_FIELD = re.compile(r"([^,\n]*)[,\n]?")
# NAB writes a negative balance with its sign last.
_NUMBER = re.compile(r"([+-]?)([0-9]{1,30})|([0-9]{1,30})-")


class Record:
    """A physical record with its continuations. Each call takes the next field."""

    def __init__(self, line_number: int, code: str, parts: list[str]) -> None:
        self.line_number, self.code, self.physical_count = line_number, code, len(parts)
        self._text = "\n".join(parts)
        self._at = 0

    def __bool__(self) -> bool:
        return self._at < len(self._text)

    def field(self) -> str:
        match = _FIELD.match(self._text, self._at)
        assert match
        self._at = match.end()
        return match[1].strip()

    def rest(self) -> str:
        """Free text, in which commas and slashes mean nothing."""
        return " ".join(self._text[self._at :].split()).strip(",")

    def optional_number(self, what: str, digits_max: int = AMOUNT_DIGITS_MAX) -> int | None:
        if not (text := self.field()):
            return None
        if not (match := _NUMBER.fullmatch(text)):
            raise ValueError(f"the {what} {shown(text)} is not a whole number")
        number = -int(match[3]) if match[3] else int(text)
        if abs(number) >= 10**digits_max:
            raise ValueError(f"the {what} {text} has more than {digits_max} digits")
        return number

    def total(self, what: str) -> int:
        if not self:
            raise ValueError(f"the trailer has no {what}; the file may be cut short")
        # An account with no amounts may leave its total empty.
        return self.optional_number(what, 25) or 0

    def day(self) -> date:
        text = self.field()
        try:
            if not re.fullmatch("(20)?[0-9]{6}", text):
                raise ValueError
            return date.fromisoformat("20" + text[-6:])
        except ValueError:
            raise ValueError(f"the date {shown(text)} is not a day written as YYMMDD") from None

    def funds(self) -> date | None:
        """Takes a funds type and the fields that it adds. Gives the value date, if it has one."""
        match self.field().upper():
            case "" | "Z" | "0" | "1" | "2":
                pass
            case "V":
                value_date = self.day()
                self.field()
                return value_date
            case "S":
                for _ in range(3):
                    self.optional_number("available amount")
            case "D":
                for _ in range(self.optional_number("number of distributions", 3) or 0):
                    self.optional_number("number of days")
                    self.optional_number("available amount")
            case other:
                raise ValueError(f"the funds type {shown(other)} is none of 0, 1, 2, S, V, D and Z")
        return None


def read_records(lines: Iterable[str]) -> Iterator[Record]:
    start, code, size, is_open = 0, "", 0, False
    parts: list[str] = []
    for number, physical in _physical_records(lines):
        next_code = physical[:2]
        if next_code in _CODES and (physical[2:3] == "," or physical[:3] == "88:"):
            if next_code != "88" or not parts:
                if parts:
                    yield Record(start, code, parts)
                start, code, size, parts = number, next_code, 0, []
            parts.append(physical[3:].removesuffix("/"))
        elif code == "16" and is_open and "," not in physical[:3]:
            # A line break in a payer's text. The trailers still vouch for the money.
            parts[-1] += " " + physical.removesuffix("/")
        else:
            raise StatementError(
                f"{shown(physical)} is not a BAI2 record; the file is damaged or cut short", number
            )
        is_open = not physical.endswith("/")
        if (size := size + len(physical)) > LINE_CHARACTERS_MAX:
            raise StatementError(
                f"the record is continued past the limit of {LINE_CHARACTERS_MAX:,} characters",
                start,
            )
    if parts:
        yield Record(start, code, parts)


def _physical_records(lines: Iterable[str]) -> Iterator[tuple[int, str]]:
    is_packed = False
    for number, line in enumerate(lines, 1):
        if not (line := line.strip()):
            continue
        # Some banks put several records on a line. Only a record with no free text can show that,
        # or a payer could write a transaction into a remittance.
        if not is_packed and not line.startswith(("16,", "88,")):
            is_packed = bool(_NEXT_RECORD.search(line))
        for physical in _NEXT_RECORD.split(line) if is_packed else (line,):
            yield number, physical
