"""Reads any kind of file into the bodies that the API takes."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from sparelane.failure import Failure
from sparelane.files.dates import is_month_first, reads_both_ways
from sparelane.files.header import Columns
from sparelane.files.table import Rejected, Row, Table
from sparelane.files.totals import Expected, Totals

Body = dict[str, Any]


@dataclass(frozen=True)
class Record:
    row: int
    body: Body
    cells: list[str] = field(default_factory=list, compare=False, repr=False)


class Skipped(NamedTuple):
    """A sound row with nothing to charge."""

    row: int
    reason: str
    cents: int
    # The bill that the row claims to correct, if any: its external_id, and the row's version.
    corrects: Record | None = None


class Form(NamedTuple):
    """One kind of file."""

    plural: str
    columns: Columns
    # Raises a ValueError that gives the cause and the fix.
    parse: Callable[[Row], Body | Skipped]
    # The fields of a body that say which object it is.
    key: tuple[str, ...]
    # What to do about two rows for one object.
    repeat_fix: str = "keep only one"


Line = Record | Skipped | Rejected


def read_file(path: Path, form: Form) -> Iterator[Line]:
    return read_lines(Table(path, form.columns), form, Expected())


def read_lines(table: Table, form: Form, expected: Expected) -> Iterator[Line]:
    """Even the last line may raise Failure for the whole file, so send nothing until the end."""
    totals = Totals(table)
    for row in _checking_date_order(table):
        is_total = isinstance(row, Row) and totals.is_total(row)
        if not is_total:
            totals.add(row)
        if isinstance(row, Rejected):
            yield row
            continue
        try:
            if is_total:
                totals.add_total(row)
                continue
            parsed = form.parse(row)
        except ValueError as error:
            yield Rejected(row.number, str(error), row.cells)
        else:
            yield parsed if isinstance(parsed, Skipped) else Record(row.number, parsed, row.cells)
    totals.check(expected)
    if not totals.rows:
        raise Failure(f"{table.path} has a header and no {form.plural}.")


def _checking_date_order(table: Table) -> Iterator[Row | Rejected]:
    month_first, doubtful = "", False
    for row in table:
        if isinstance(row, Row) and table.columns.dates:
            # Any column shows how the export writes its dates.
            if not month_first and (cell := next(filter(is_month_first, row.cells), None)):
                month_first = f"row {row.number}: {cell!r}"
            dates = (row.values.get(name, "") for name in table.columns.dates)
            doubtful = doubtful or any(reads_both_ways(d) or is_month_first(d) for d in dates)
            if month_first and doubtful:
                raise Failure(
                    f"{table.path}, {month_first} has the month first, so the dates are in doubt. "
                    "Write dates like 2027-03-25 or 25/03/2027."
                )
        yield row


def given(**fields: Any) -> Body:
    """Leaves out what is None, which the API then chooses."""
    return {name: value for name, value in fields.items() if value is not None}
