"""The rows below a file's header, by column name."""

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Final, TypeVar

from sparelane.failure import Failure
from sparelane.files.header import Columns, find_header, shown
from sparelane.files.rows import tidy
from sparelane.files.sheets import DateCell
from sparelane.formulas import is_guarded, unguard

T = TypeVar("T")

# What a rejects file adds, and is known by.
REJECT_COLUMNS: Final = ("rejected_row", "rejected_reason")
# What it has in the place of a secret.
HIDDEN: Final = "(hidden)"
_NUMBER: Final = re.compile(r"\D{0,3}[\d -]{4,}\D?")


@dataclass(frozen=True)
class Rejected:
    row: int
    reason: str
    cells: list[str] = field(default_factory=list, compare=False, repr=False)


@dataclass(frozen=True, slots=True)
class Row:
    number: int
    # Tidied, and only for the columns that the file has.
    values: dict[str, str]
    # As the file has them.
    cells: list[str]

    def parse(self, column: str, parser: Callable[[str], T], *, secret: bool = False) -> T:
        """Adds the column and the value to the parser's ValueError."""
        value = self.values.get(column, "")
        try:
            if "\0" in value:
                raise ValueError("holds a NUL character; remove it")
            return parser(value)
        except ValueError as error:
            named = column if secret else f"{column} {shown(value)}"
            raise ValueError(f"{named} {error}") from None

    def optional(self, column: str, parser: Callable[[str], T]) -> T | None:
        return self.parse(column, parser) if self.values.get(column) else None


class Table:
    """Raises Failure if the header is at fault. A CSV is never held in memory."""

    def __init__(self, path: Path, columns: Columns) -> None:
        self.path, self.columns = path, columns
        self._sheet, self._header_row, header = find_header(path, columns)
        self._added = {place for place, cell in enumerate(header) if cell in REJECT_COLUMNS}
        self.header = self._original(header)
        self._places = self._find(self.header)

    @property
    def unread(self) -> list[str]:
        read = self._places.values()
        return [cell for place, cell in enumerate(self.header) if place not in read and cell]

    def __iter__(self) -> Iterator[Row | Rejected]:
        titles = {tidy(self.header[self._places[name]]) for name in self.columns.required}
        for number, line in self._sheet.lines():
            raw = self._original(line)
            cells = [tidy(cell) for cell in raw]
            if number == self._header_row or not any(cells):
                continue
            padded = cells + [""] * (len(self.header) - len(cells))
            values = {name: padded[place] for name, place in self._places.items()}
            if number < self._header_row:
                if self._is_data(values):
                    yield Rejected(number, "the row is above the header; move the header up", raw)
            elif titles.issubset(cells):
                # Joined exports repeat their header.
                if self._find(raw) != self._places:
                    raise Failure(
                        f"{self.path}, row {number}: a second table starts here, with other "
                        "columns. Give each table its own file."
                    )
            elif reason := self._misalignment(cells) or self._stray_guard(values):
                yield Rejected(number, reason, raw)
            else:
                yield Row(number, values, raw)

    def as_text(self, cells: list[str]) -> list[str]:
        """An id that a workbook turned into a date must not pass for a good one in a CSV."""
        ids = {self._places.get(name) for name in self.columns.ids}
        cells = self._without_secrets(cells)
        return [
            "#VALUE!" if place in ids and isinstance(cell, DateCell) else cell
            for place, cell in enumerate(cells)
        ]

    def _without_secrets(self, cells: list[str]) -> list[str]:
        # In a row with too many cells, or too few, a secret may be that far from its column.
        shift = len(cells) - len(self.header)
        places = [self._places[name] for name in self.columns.secrets if name in self._places]
        near = {place + n for place in places for n in range(min(shift, 0), max(shift, 0) + 1)}
        return [
            HIDDEN if cell and (n in places or (n in near and _NUMBER.fullmatch(cell))) else cell
            for n, cell in enumerate(cells)
        ]

    def _find(self, cells: list[str]) -> dict[str, int]:
        return {name: places[0] for name, places in self.columns.find(cells).items()}

    def _original(self, line: list[str]) -> list[str]:
        """Undoes what writing a rejects file did."""
        if not self._added:
            return line
        return [unguard(cell) for place, cell in enumerate(line) if place not in self._added]

    def _is_data(self, values: dict[str, str]) -> bool:
        """Sorting a sheet can move its header down, and those rows must not pass as titles."""
        telling = (self.columns.money or self.columns.ids)[0]
        is_whole = all(values[name] for name in self.columns.required)
        return is_whole and bool(re.search(r"\d", values[telling]))

    def _stray_guard(self, values: dict[str, str]) -> str | None:
        for name in () if self._added else self.columns.ids:
            if is_guarded(values.get(name, "")):
                return (
                    f"{name} {shown(values[name])} begins with an apostrophe, which may only be "
                    "there for a spreadsheet; remove it, or keep it by sending the rejects file"
                )
        return None

    def _misalignment(self, cells: list[str]) -> str | None:
        width = len(self.header)
        if self._sheet.separator == ",":
            # An unquoted 1,234.50 can spill into an empty column, and would be read as $1.
            tail = r"\d+(\.\d+)?" if len(cells) > width else r"\d{3}\.\d\d"
            for name in self._places.keys() & self.columns.money:
                pair = ",".join(cells[self._places[name] : self._places[name] + 2])
                if re.fullmatch(rf"[^\d,]*\d{{1,3}},{tail}", pair):
                    return (
                        f"{name} and the next cell read {shown(pair)}, which may be one amount "
                        "split at its comma; write it with cents and no comma, like 1234.50"
                    )
        if any(cells[width:]):
            return (
                f"the row has {len(cells)} cells and the header has {width}; "
                f"put quotes around any value that holds {self._sheet.separator!r}"
            )
        return None
