"""The columns that a kind of file has, and the row of a file that names them."""

import re
import unicodedata
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from sparelane.failure import Failure
from sparelane.files.sheets import HEADER_ROW_MAX, Sheet, read_sheets


@dataclass(frozen=True)
class Columns:
    required: tuple[str, ...]
    optional: tuple[str, ...] = ()
    # Control totals add up the first.
    money: tuple[str, ...] = ()
    dates: tuple[str, ...] = ()
    ids: tuple[str, ...] = ()
    # No message quotes these, and a rejects file leaves them out.
    secrets: tuple[str, ...] = ()
    aliases: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    # What this file calls a column, where the user has said.
    titles: Mapping[str, str] = field(default_factory=dict)
    # Where they can say so.
    how_to_name: str = 'with --column NAME="Its title"'

    @property
    def names(self) -> tuple[str, ...]:
        return self.required + self.optional

    def find(self, cells: list[str]) -> dict[str, list[int]]:
        """Where in a header each column is named."""
        keys = [_key(cell) for cell in cells]
        found = {
            # "Invoice #" is not "Invoice", in a file that has both.
            name: _places(cells, title) or _places(keys, _key(title))
            for name, title in self.titles.items()
        }
        taken = {place for places in found.values() for place in places}
        for name in self.names:
            if name not in found:
                own = {_key(each) for each in (name, *self.aliases.get(name, ()))}
                found[name] = [n for n, key in enumerate(keys) if key in own and n not in taken]
        return {name: places for name, places in found.items() if places}

    def rank(self, cells: list[str]) -> tuple[int, int]:
        """How like a header a row is: the required columns that it names, or else its width."""
        named = len(self.find(cells).keys() & self.required)
        return named, 0 if named else sum(map(bool, cells))


class Header(NamedTuple):
    sheet: Sheet
    row: int
    cells: list[str]


def find_header(path: Path, columns: Columns) -> Header:
    """Raises Failure unless exactly one sheet has a header with each required column, once."""
    headers = []
    for sheet in read_sheets(path, columns.rank):
        filled = (Header(sheet, *line) for line in sheet.lines() if any(map(str.strip, line[1])))
        if top := list(islice(filled, HEADER_ROW_MAX)):
            headers.append(max(top, key=lambda each: columns.rank(each.cells)))
    if not headers:
        raise Failure(f"{path} is empty.")
    whole = [each for each in headers if columns.rank(each.cells)[0] == len(columns.required)]
    if len(whole) > 1:
        sheets = ", ".join(repr(each.sheet.name) for each in whole)
        raise Failure(f"{path} has these columns on several sheets: {sheets}. Keep only one.")
    header = max(headers, key=lambda each: columns.rank(each.cells))
    _check(path, columns, header)
    return header


def _check(path: Path, columns: Columns, header: Header) -> None:
    found = columns.find(header.cells)
    where, has = f"{path}, row {header.row}", listed(header.cells)
    if unknown := [name for name in columns.titles if name not in columns.names]:
        raise Failure(
            f"--column names {listed(unknown)}, and this import reads only "
            f"{', '.join(columns.names)}. {where} has {has}."
        )
    missing = [
        f"{shown(columns.titles[name])} (for {name})" if name in columns.titles else name
        for name in dict.fromkeys([*columns.required, *columns.titles])
        if name not in found
    ]
    fix = f"Add or rename a column, or name it {columns.how_to_name}."
    if not found.keys() & columns.required:
        raise Failure(
            f"{path} has no header with {', '.join(missing)} in its first {HEADER_ROW_MAX} rows. "
            f"Row {header.row} has {has}. {fix}"
        )
    if missing:
        raise Failure(f"{where}: the header lacks {', '.join(missing)}. It has {has}. {fix}")
    if doubled := sorted(name for name, places in found.items() if len(places) > 1):
        raise Failure(f"{where}: the header has {', '.join(doubled)} twice. Keep only one.")


def _places(cells: list[str], wanted: str) -> list[int]:
    return [place for place, cell in enumerate(cells) if wanted and cell == wanted]


def _key(title: str) -> str:
    """The same for due_date, "Due Date" and DueDate, and for amount and "Amount (AUD)"."""
    title = unicodedata.normalize("NFC", title).casefold()
    return re.sub(r"[\s\ufeff\u200b_\-.:*#$()']", "", title).removesuffix("aud")


def shown(value: str) -> str:
    return repr(value if len(value) <= 40 else value[:40] + "...")


def listed(cells: Iterable[str]) -> str:
    return ", ".join(shown(cell) for cell in cells if cell)
