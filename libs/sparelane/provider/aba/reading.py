"""Reads a whole ABA file, or a bank's returns in the same layout. No error quotes the file."""

import io
from collections.abc import Sequence
from functools import reduce
from typing import Final, Literal, NamedTuple

from sparelane.files.direct_entry import AGAIN, WIDTH, Entry, Header, Totals, Unreadable, scan
from sparelane.provider.aba.writing import trailer

# More than the longest file that is written.
CHARACTERS_MAX: Final = 32_000_000
# For one request to apply them, which is one transaction.
RETURNS_MAX: Final = 2000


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


def totals_of(entries: Sequence[Entry]) -> Totals:
    return reduce(Totals.plus, entries, Totals())


def read(text: str) -> DirectEntry:
    if len(text) > CHARACTERS_MAX:
        raise Unreadable(f"It is longer than the limit of {CHARACTERS_MAX:,} characters.")
    if "\0 \0" in text[:WIDTH]:
        raise Unreadable(f"It was saved as UTF-16, and a bank's file is ASCII. {AGAIN}")
    batches: list[Batch] = []
    header, entries = "", list[Entry]()
    for record in scan(io.StringIO(text, newline=None)):
        if isinstance(record, Header):
            header, entries = record.text, []
        elif isinstance(record, Entry):
            entries.append(record)
        else:
            batches.append(Batch(header, entries, record.fault))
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
            raise Unreadable(f"{batch.fault} {AGAIN}")
    return file


def rebuild(header: str, entries: Sequence[Entry]) -> str:
    """A whole file of just those entries."""
    credits_cents, debits_cents, count = totals_of(entries)
    end = trailer(credits_cents=credits_cents, debits_cents=debits_cents, count=count)
    return "\r\n".join([header, *(entry.text for entry in entries), end])
