"""Reads an ABA file, or a bank's returns in the same layout. No error quotes the file."""

import re
from collections.abc import Iterable, Iterator, Sequence
from typing import Final, Literal, NamedTuple

from sparelane.money import dollars
from sparelane.provider.aba.writing import DEBIT, WIDTH, trailer

# More than the longest file that is written.
CHARACTERS_MAX: Final = 32_000_000
# For one request to apply them, which is one transaction.
RETURNS_MAX: Final = 2000

_ACCOUNT: Final = r"[0-9]{3}-[0-9]{3}.{9}"
# Only what decides money is held to its form.
_DETAIL: Final = re.compile(
    rf"[12](?P<account>{_ACCOUNT})(?P<indicator>.)(?P<code>13|5[0-7])(?P<cents>[0-9]{{10}})"
    rf".{{32}}(?P<reference>.{{18}})(?P<trace>{_ACCOUNT}).{{24}}"
)
_TRAILER: Final = re.compile(r"7999-999.{12}([0-9]{10})([0-9]{10})([0-9]{10}).{24}([0-9]{6}).{40}")
_HEADER: Final = re.compile(r"0.{17}[0-9]{2}.{54}[0-9]{6}.{40}")
# What Windows and some banks put before, between or after records.
_PADDING: Final = "\ufeff\x1a\0 \t"
_LINE: Final = re.compile(r"([^\r\n]*)(?:\r\n|\r|\n|$)")
_AGAIN: Final = "Download the file from the bank again, and do not open it in a spreadsheet."


class Unreadable(Exception):
    """Its message names the line and the cause."""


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


class Totals(NamedTuple):
    credits_cents: int
    debits_cents: int
    entries: int

    def __str__(self) -> str:
        credits, debits = dollars(self.credits_cents), dollars(self.debits_cents)
        return f"{self.entries} records, {credits} of credits and {debits} of debits"


class Batch(NamedTuple):
    header: str
    entries: list[Entry]
    # How its trailer differs from its entries, if it does.
    fault: str


class DirectEntry(NamedTuple):
    batches: list[Batch]

    @property
    def entries(self) -> list[Entry]:
        return [entry for batch in self.batches for entry in batch.entries]

    @property
    def format(self) -> Literal["aba", "de-returns"]:
        return "de-returns" if any(entry.return_code for entry in self.entries) else "aba"

    @property
    def totals_agree(self) -> bool:
        return not any(batch.fault for batch in self.batches)


def account_key(bsb: str, number: str) -> str:
    """Banks pad a number with spaces or zeros, on either side."""
    return f"{bsb.replace('-', '')} {re.sub('[ -]', '', number).lstrip('0')}"


def totals_of(entries: Sequence[Entry]) -> Totals:
    debits = sum(entry.cents for entry in entries if entry.is_debit)
    return Totals(sum(entry.cents for entry in entries) - debits, debits, len(entries))


def read(text: str) -> DirectEntry:
    if len(text) > CHARACTERS_MAX:
        raise Unreadable(f"It is longer than the limit of {CHARACTERS_MAX:,} characters.")
    if "\0 \0" in text[:WIDTH]:
        raise Unreadable(f"It was saved as UTF-16, and a bank's file is ASCII. {_AGAIN}")
    batches: list[Batch] = []
    header, entries = "", list[Entry]()
    for line, record in _records(text):
        if not header:
            if not _HEADER.fullmatch(record):
                raise Unreadable(f"Line {line} is not a Direct Entry header (type 0). {_AGAIN}")
            header, entries = record, []
        elif found := _DETAIL.fullmatch(record):
            entries.append(_entry(line, found))
        elif found := _TRAILER.fullmatch(record):
            batches.append(Batch(header, entries, _fault(line, found.groups(), entries)))
            header = ""
        else:
            raise Unreadable(
                f"Line {line} is neither a payment, a return nor the totals (types 1, 2 and 7),"
                f" or its columns have shifted. {_AGAIN}"
            )
    if header:
        raise Unreadable(f"It ends before its totals (type 7), so it was cut short. {_AGAIN}")
    if not batches:
        raise Unreadable("It is empty.")
    return DirectEntry(batches)


def read_returns(text: str) -> DirectEntry:
    """Like `read`, for a file that is to be acted on: only returns, and totals that agree."""
    file = read(text)
    for entry in file.entries:
        if not entry.return_code:
            raise Unreadable(f"Line {entry.line} is a payment (type 1), and not a return (type 2).")
    for batch in file.batches:
        if batch.fault:
            raise Unreadable(f"{batch.fault} {_AGAIN}")
    return file


def rebuild(header: str, entries: Sequence[Entry]) -> str:
    """A whole file of just those entries."""
    credits_cents, debits_cents, count = totals_of(entries)
    end = trailer(credits_cents=credits_cents, debits_cents=debits_cents, count=count)
    return "\r\n".join([header, *(entry.text for entry in entries), end])


def _records(text: str) -> Iterator[tuple[int, str]]:
    for line, found in enumerate(_LINE.finditer(text), 1):
        record = found[1].strip(_PADDING)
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
        raise Unreadable(f"Line {line} has no return code from 1 to 9 in column 18. {_AGAIN}")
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


def _fault(line: int, numbers: Iterable[str], entries: Sequence[Entry]) -> str:
    net_cents, *stated = map(int, numbers)
    if (said := Totals(*stated)) != (found := totals_of(entries)):
        return f"The totals in line {line} give {said}, and the file has {found}."
    if net_cents != abs(said.credits_cents - said.debits_cents):
        return f"The net total in line {line} is not the credits less the debits."
    return ""
