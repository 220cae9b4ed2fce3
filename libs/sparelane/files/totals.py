"""Control totals: what the user expects of a file, and what its own total rows say."""

import re
from typing import NamedTuple

from sparelane.failure import Failure
from sparelane.files.amounts import parse_signed_dollars
from sparelane.files.table import Rejected, Row, Table
from sparelane.money import dollars
from sparelane.words import count

_TOTAL = re.compile(r"(grand |sub[- ]?)?totals?\b:?", re.IGNORECASE)
_COUNT = re.compile(r"([0-9][0-9,]{0,12})( [a-z]+)?", re.IGNORECASE)


class Expected(NamedTuple):
    rows: int | None = None
    cents: int | None = None


class Totals:
    """Adds up every row as the file has it, whether or not it can be imported."""

    def __init__(self, table: Table) -> None:
        self._table = table
        self._amount = next(iter(table.columns.money), "")
        self.rows = self.cents = 0
        self._unreadable_row: int | None = None
        # By unit: the sums at the last total row of any kind, and at the last that is no subtotal.
        self._at_subtotal = self._at_total = {"rows": 0, "cents": 0}
        # Total rows that only the whole file can bear out, by unit and figure.
        self._claims: dict[tuple[str, int], int] = {}

    def is_total(self, row: Row) -> bool:
        required = self._table.columns.required
        if _TOTAL.fullmatch(row.values[required[0]]):
            return True
        # A whole bill may well be for a customer called Total Tools.
        if all(row.values[name] for name in required):
            return False
        others = [row.values[name] for name in required if name != self._amount]
        if row.values.get(self._amount) and sum(map(bool, others)) <= 1:
            return not any(others) or any(map(_TOTAL.match, others))
        return any(_TOTAL.fullmatch(cell.strip()) for cell in row.cells)

    def add(self, row: Row | Rejected) -> None:
        self.rows += 1
        if isinstance(row, Rejected):
            self._unreadable_row = self._unreadable_row or row.row
        elif self._amount:
            try:
                self.cents += parse_signed_dollars(row.values[self._amount])
            except ValueError:
                self._unreadable_row = self._unreadable_row or row.number

    def add_total(self, row: Row) -> None:
        """It may cover its own section, all above it, or the whole file. ValueError if unclear."""
        unit, figure = self._claim(row)
        sums = {"rows": self.rows, "cents": self.cents}
        label = " ".join(row.cells).lower()
        starts = () if "grand" in label else (0, self._at_subtotal[unit], self._at_total[unit])
        if sums[unit] - figure not in starts:
            self._claims.setdefault((unit, figure), row.number)
        self._at_subtotal = sums
        if "sub" not in label:
            self._at_total = sums

    def _claim(self, row: Row) -> tuple[str, int]:
        if row.values.get(self._amount):
            return "cents", row.parse(self._amount, parse_signed_dollars)
        for cell in row.cells:
            if number := _COUNT.fullmatch(cell.strip()):
                return "rows", int(number[1].replace(",", ""))
        raise ValueError("the row is a total with no figure that can be checked; remove it")

    def check(self, expected: Expected) -> None:
        claims = [(f"The total in row {row}", *claim) for claim, row in self._claims.items()]
        if expected.rows is not None:
            claims.append(("--expect-count", "rows", expected.rows))
        if expected.cents is not None:
            claims.append(("--expect-total", "cents", expected.cents))
        for source, unit, figure in claims:
            if figure == (self.rows if unit == "rows" else self.cents):
                continue
            if unit == "rows":
                fault = f"is {figure:,}, and {self._table.path} has {count(self.rows, 'row')}."
            else:
                fault = f"is {dollars(figure)}, and the rows of {self._table.path} come to "
                fault += f"{dollars(self.cents)}."
                if self._unreadable_row:
                    fault += f" The amount in row {self._unreadable_row} cannot be read."
            raise Failure(f"{source} {fault} Nothing was imported.")
