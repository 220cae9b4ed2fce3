"""Reads the records of an ABA file, or of a bank's returns. No error quotes the file."""

import re
from collections.abc import Iterable, Iterator
from typing import Final, NamedTuple

from sparelane.money import dollars

WIDTH: Final = 120
DEBIT: Final = 13
AGAIN: Final = "Download the file from the bank again, and do not open it in a spreadsheet."

_ACCOUNT: Final = r"[0-9]{3}-[0-9]{3}.{9}"
# Only what decides money is held to its form.
_DETAIL: Final = re.compile(
    rf"[12](?P<account>{_ACCOUNT})(?P<indicator>.)(?P<code>13|5[0-7])(?P<cents>[0-9]{{10}})"
    rf".{{32}}(?P<reference>.{{18}})(?P<trace>{_ACCOUNT}).{{24}}"
)
_TRAILER: Final = re.compile(r"7999-999.{12}([0-9]{10})([0-9]{10})([0-9]{10}).{24}([0-9]{6}).{40}")
_HEADER: Final = re.compile(r"0.{17}[0-9]{2}.{54}[0-9]{6}.{40}")
# What Windows and some banks put before, between or after records.
_PADDING: Final = "\ufeff\x1a\0 \t\r\n"


class Unreadable(Exception):
    """Its message names the line and the cause."""


class UnreadableLine(Unreadable):
    def __init__(self, line: int, fault: str) -> None:
        super().__init__(f"Line {line} {fault}. {AGAIN}")
        self.line, self.fault = line, fault


class Header(NamedTuple):
    line: int
    text: str


class Entry(NamedTuple):
    line: int
    text: str
    is_debit: bool
    cents: int
    reference: str
    # The target's and the trace's, as `account_key` gives them. A return may swap the two.
    accounts: tuple[str, str]
    # Empty unless it is a return.
    return_code: str

    def __repr__(self) -> str:
        return f"Entry(line {self.line})"


class Trailer(NamedTuple):
    line: int
    # How it differs from its batch's entries, if it does.
    fault: str


class Totals(NamedTuple):
    credits_cents: int = 0
    debits_cents: int = 0
    entries: int = 0

    def plus(self, entry: Entry) -> "Totals":
        debit = entry.cents if entry.is_debit else 0
        credit = entry.cents - debit
        return Totals(self.credits_cents + credit, self.debits_cents + debit, self.entries + 1)

    def __str__(self) -> str:
        credits, debits = dollars(self.credits_cents), dollars(self.debits_cents)
        return f"{self.entries} records, {credits} of credits and {debits} of debits"


def account_key(bsb: str, number: str) -> str:
    """Banks pad a number with spaces or zeros, on either side."""
    return f"{bsb.replace('-', '')} {re.sub('[ -]', '', number).lstrip('0')}"


def scan(lines: Iterable[str]) -> Iterator[Header | Entry | Trailer]:
    """Each batch's header, entries and trailer, in that order."""
    line, totals = 0, None
    for line, record in _records(lines):
        if totals is None:
            if not _HEADER.fullmatch(record):
                raise UnreadableLine(line, "is not a Direct Entry header (type 0)")
            totals = Totals()
            yield Header(line, record)
        elif found := _DETAIL.fullmatch(record):
            entry = _entry(line, found)
            totals = totals.plus(entry)
            yield entry
        elif found := _TRAILER.fullmatch(record):
            yield Trailer(line, _fault(line, found.groups(), totals))
            totals = None
        else:
            raise UnreadableLine(
                line,
                "is neither a payment, a return nor the totals (types 1, 2 and 7),"
                " or its columns have shifted",
            )
    if totals is not None:
        raise UnreadableLine(
            line, "is the last, and the file ends before its totals (type 7), so it was cut short"
        )


def _records(lines: Iterable[str]) -> Iterator[tuple[int, str]]:
    for line, text in enumerate(lines, 1):
        record = text.strip(_PADDING)
        if not record or record.lower() == "end-of-file":
            continue
        # A mainframe ends no line.
        is_unbroken = line == 1 and _HEADER.match(record) and len(record) > WIDTH
        for start in range(0, len(record), WIDTH) if is_unbroken else [0]:
            end = start + WIDTH if is_unbroken else None
            yield line + start // WIDTH, record[start:end].ljust(WIDTH)


def _entry(line: int, found: re.Match[str]) -> Entry:
    is_return = found[0].startswith("2")
    if is_return and found["indicator"] not in "123456789":
        raise UnreadableLine(line, "has no return code from 1 to 9 in column 18")
    account, trace = (account_key(each[:7], each[7:]) for each in found.group("account", "trace"))
    return Entry(
        line=line,
        text=found[0],
        is_debit=int(found["code"]) == DEBIT,
        cents=int(found["cents"]),
        reference=found["reference"].strip(),
        accounts=(account, trace),
        return_code=found["indicator"] if is_return else "",
    )


def _fault(line: int, numbers: Iterable[str], found: Totals) -> str:
    net_cents, *stated = map(int, numbers)
    if (said := Totals(*stated)) != found:
        return f"The totals in line {line} give {said}, and the file has {found}."
    if net_cents != abs(said.credits_cents - said.debits_cents):
        return f"The net total in line {line} is not the credits less the debits."
    return ""
