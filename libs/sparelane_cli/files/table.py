"""Finds the header in a file, and gives the rows below it by column name."""

import re
import unicodedata
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import TypeVar

from sparelane_cli.errors import Failure
from sparelane_cli.files.sheets import HEADER_ROW_MAX, Sheet, read_sheets

T = TypeVar("T")


@dataclass(frozen=True)
class Columns:
    required: tuple[str, ...]
    optional: tuple[str, ...] = ()
    money: tuple[str, ...] = ()

    def named_by(self, cells: list[str]) -> list[str | None]:
        """The column that each cell of a header names, if any."""
        names = {_header_key(name): name for name in self.required + self.optional}
        return [names.get(_header_key(cell)) for cell in cells]

    def count_required(self, cells: list[str]) -> int:
        return len(set(self.required).intersection(self.named_by(cells)))


@dataclass(frozen=True, slots=True)
class Rejected:
    row: int
    reason: str


@dataclass(frozen=True, slots=True)
class Row:
    number: int
    values: dict[str, str]
    cells: list[str]

    def parse(self, column: str, parser: Callable[[str], T]) -> T:
        """Adds the column and the value to the parser's ValueError."""
        value = self.values.get(column, "")
        try:
            if "\0" in value:
                raise ValueError("holds a NUL character; remove it")
            return parser(value)
        except ValueError as error:
            raise ValueError(f"{column} {_shown(value)} {error}") from None


@dataclass(frozen=True)
class Table:
    """Each iteration reads the rows afresh, so a CSV is never held in memory."""

    path: Path
    columns: Columns
    sheet: Sheet
    header_row: int
    header: list[str]

    def __iter__(self) -> Iterator[Row | Rejected]:
        names = self.columns.named_by(self.header)
        places = {name: place for place, name in enumerate(names) if name}
        titles = {self.header[places[name]].strip() for name in self.columns.required}
        for number, raw in self.sheet.lines():
            cells = [_tidy(cell) for cell in raw]
            if number == self.header_row or not any(cells):
                continue
            padded = cells + [""] * (len(names) - len(cells))
            values = {name: padded[place] for name, place in places.items()}
            if number < self.header_row:
                # Sorting a sheet can move its header down, and those rows must not pass as titles.
                if all(values[name] for name in self.columns.required) and any(
                    re.search(r"\d", values.get(name, "")) for name in self.columns.money
                ):
                    yield Rejected(number, "the row is above the header; move the header up")
            elif titles.issubset(cells):
                # Joined exports repeat their header.
                if self.columns.named_by(cells) != names:
                    raise Failure(
                        f"{self.path}, row {number}: a second table starts here, with other "
                        "columns. Give each table its own file."
                    )
            elif reason := self._misalignment(cells, places):
                yield Rejected(number, reason)
            else:
                yield Row(number, values, cells)

    def _misalignment(self, cells: list[str], places: dict[str, int]) -> str | None:
        width = len(self.header)
        if self.sheet.separator == ",":
            # An unquoted 1,234.50 can spill into an empty column, and would be read as $1.
            tail = r"\d+(\.\d+)?" if len(cells) > width else r"\d{3}\.\d\d"
            for name in places.keys() & self.columns.money:
                pair = ",".join(cells[places[name] : places[name] + 2])
                if re.fullmatch(rf"[^\d,]*\d{{1,3}},{tail}", pair):
                    return (
                        f"{name} and the next cell read {_shown(pair)}, which may be one amount "
                        "split at its comma; write it with cents and no comma, like 1234.50"
                    )
        if any(cells[width:]):
            return (
                f"the row has {len(cells)} cells and the header has {width}; "
                f"put quotes around any value that holds {self.sheet.separator!r}"
            )
        return None


def open_table(path: Path, columns: Columns) -> Table:
    """Raises Failure unless exactly one sheet has a header with each required column, once."""
    tables = [
        table
        for sheet in read_sheets(path, columns.count_required)
        if (table := _likeliest_table(path, columns, sheet))
    ]
    if not tables:
        raise Failure(f"{path} is empty.")
    whole = [
        each for each in tables if columns.count_required(each.header) == len(columns.required)
    ]
    if len(whole) > 1:
        sheets = ", ".join(repr(each.sheet.name) for each in whole)
        raise Failure(f"{path} has these columns on several sheets: {sheets}. Keep only one.")
    table = max(tables, key=lambda each: columns.count_required(each.header))
    _check_header(table)
    return table


def _likeliest_table(path: Path, columns: Columns, sheet: Sheet) -> Table | None:
    filled = (line for line in sheet.lines() if any(map(str.strip, line[1])))
    top = islice(filled, HEADER_ROW_MAX)
    header = max(top, key=lambda line: columns.count_required(line[1]), default=None)
    return Table(path, columns, sheet, *header) if header else None


def _check_header(table: Table) -> None:
    required = table.columns.required
    names = [name for name in table.columns.named_by(table.header) if name]
    missing = [name for name in required if name not in names]
    where = f"{table.path}, row {table.header_row}"
    if len(missing) == len(required):
        raise Failure(
            f"{table.path} has no header in its first {HEADER_ROW_MAX} rows. "
            f"Add a row that names the columns {', '.join(required)}."
        )
    if missing:
        found = ", ".join(_shown(cell) for cell in table.header if cell)
        raise Failure(
            f"{where}: the header lacks {', '.join(missing)}. It has {found}. "
            "Add or rename a column."
        )
    if doubled := sorted({name for name in names if names.count(name) > 1}):
        raise Failure(f"{where}: the header has {', '.join(doubled)} twice. Keep only one.")


def _header_key(title: str) -> str:
    """The same for due_date, "Due Date" and DueDate, and for amount and "Amount (AUD)"."""
    return re.sub(r"[\s\ufeff_\-.:*#$()]", "", title.casefold()).removesuffix("aud")


def _tidy(cell: str) -> str:
    if not cell.isascii():
        cell = unicodedata.normalize("NFC", cell).replace("\xa0", " ").strip(" \u200b\ufeff")
    # Exports write ="007" to stop a spreadsheet from dropping the zeros.
    if cell.startswith('="') and cell.endswith('"'):
        cell = cell[2:-1]
    # An untouched cell is returned as it came, so that a DateCell stays one.
    return cell if cell == cell.strip() else cell.strip()


def _shown(value: str) -> str:
    return repr(value if len(value) <= 40 else value[:40] + "...")
