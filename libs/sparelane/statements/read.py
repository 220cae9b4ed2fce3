"""Recognises a statement's format by its content, and reads it."""

import re
from collections.abc import Iterator
from typing import BinaryIO, TextIO

from sparelane.statements.bai import read_bai
from sparelane.statements.bank_csv import read_csv
from sparelane.statements.direct_entry import read_direct_entry
from sparelane.statements.model import End, Item, Line, Start, StatementError
from sparelane.statements.tally import Tally
from sparelane.statements.text import END_MARK, open_text, read_lines

_BAI = re.compile(r"01,[^,\n]*,[^,\n]*,[0-9]{6,8},|(?:0[23]|16|88),.*/ *\n")
# A spreadsheet drops the zero of each record's code.
_RESAVED_BAI = re.compile(r'(?:1|"0?1")[,;\t].*/[",;\t]*\n\s*"?0?2"?[,;\t].*/[",;\t]*\n')
_DIRECT_ENTRY = re.compile(
    r"0[^,\n]{17}[0-9 ]{2}[A-Za-z]{3} |(?:0.*\n\s*)?[127][0-9]{3}-[0-9]{3}[^,;\t|\n]{22}"
)


def read_statement(file: BinaryIO) -> Iterator[Item]:
    """Yields `Start`, its `Line`s in the file's order and `End` for each account, then `Summary`.

    The file must be seekable. StatementError can come at any point, so keep nothing until the
    summary has arrived.
    """
    with open_text(file) as text:
        tally, items = _choose_reader(text)
        for item in items:
            if isinstance(item, Line):
                tally.add(item)
            elif isinstance(item, Start):
                tally.account_currencies.add(item.currency)
            yield item
    yield tally.summary()


def _choose_reader(text: TextIO) -> tuple[Tally, Iterator[Start | Line | End]]:
    head = text.read(4096).replace(END_MARK, "").lstrip()
    if not head:
        raise StatementError("the file is empty, or starts with nothing but blank space", 1)
    if head.startswith("<"):
        # Only XML pays for loading the ISO 20022 library.
        from sparelane.statements.camt import read_camt

        return (tally := Tally("camt.053")), read_camt(text, tally)
    if _RESAVED_BAI.match(head):
        raise StatementError(
            "this is BAI2 or NAI that a spreadsheet has saved; use the bank's file", 1
        )
    if _BAI.match(head):
        return (tally := Tally("bai2")), read_bai(read_lines(text), tally)
    if _DIRECT_ENTRY.match(head):
        return (tally := Tally("aba")), read_direct_entry(read_lines(text), tally)
    return (tally := Tally("bank-csv")), read_csv(text, tally)
