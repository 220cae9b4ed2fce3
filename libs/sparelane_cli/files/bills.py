"""A merchant's own file of bills."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import date
from pathlib import Path

from sparelane_cli.errors import Failure
from sparelane_cli.files.amounts import parse_dollars
from sparelane_cli.files.dates import is_month_first, parse_date, reads_both_ways
from sparelane_cli.files.references import parse_reference
from sparelane_cli.files.table import Columns, Rejected, Row, Table, open_table

__all__ = ["BillRow", "Rejected", "read_bills"]

COLUMNS = Columns(
    required=("external_id", "customer_reference", "amount", "due_date"),
    optional=("version", "description", "currency"),
    money=("amount",),
)
DESCRIPTION_LENGTH_MAX = 500

_TOTAL = re.compile(r"(grand |sub[- ]?)?totals?\b:?", re.IGNORECASE)


@dataclass(frozen=True, slots=True)
class BillRow:
    row: int
    external_id: str
    customer_reference: str
    amount_cents: int
    due_date: date
    version: int
    description: str


def read_bills(path: Path) -> Iterator[BillRow | Rejected]:
    """Each row in order. The call itself raises Failure if the file as a whole is at fault."""
    table = open_table(path, COLUMNS)
    _check_whole_file(table)
    return (_read_bill(row) if isinstance(row, Row) else row for row in table)


def _check_whole_file(table: Table) -> None:
    """Reads to the end, so that a fault on the last line is found before any bill is sent."""
    is_empty = True
    month_first = doubtful = None
    for row in table:
        is_empty = False
        if isinstance(row, Rejected):
            continue
        due_date = row.values["due_date"]
        # Any column shows how the export writes its dates.
        if not month_first and (cell := next(filter(is_month_first, row.cells), None)):
            month_first = f"row {row.number}: {cell!r}"
        doubtful = doubtful or reads_both_ways(due_date) or is_month_first(due_date)
        if month_first and doubtful:
            raise Failure(
                f"{table.path}, {month_first} has the month first, so the due dates are in doubt. "
                "Write dates like 2027-03-25 or 25/03/2027."
            )
    if is_empty:
        raise Failure(f"{table.path} has a header and no bills.")


def _read_bill(row: Row) -> BillRow | Rejected:
    if _is_total(row):
        return Rejected(row.number, "the row is a total, which is never charged; remove it")
    try:
        row.parse("currency", _check_currency)
        return BillRow(
            row=row.number,
            external_id=row.parse("external_id", parse_reference),
            customer_reference=row.parse("customer_reference", parse_reference),
            amount_cents=row.parse("amount", parse_dollars),
            due_date=row.parse("due_date", _parse_due_date),
            version=row.parse("version", _parse_version),
            description=row.parse("description", _parse_description),
        )
    except ValueError as error:
        return Rejected(row.number, str(error))


def _is_total(row: Row) -> bool:
    if _TOTAL.fullmatch(row.values["external_id"]):
        return True
    # A whole bill may well be for a customer called Total Tools.
    is_whole = all(row.values[name] for name in COLUMNS.required)
    return not is_whole and any(map(_TOTAL.fullmatch, row.cells))


def _check_currency(text: str) -> None:
    if text.upper() not in ("", "AUD", "A$", "AU$"):
        raise ValueError("is not AUD, the only currency collected; remove the row")


def _parse_due_date(text: str) -> date:
    due_date = parse_date(text)
    if not 2000 <= due_date.year <= 2099:
        raise ValueError("is outside the years 2000 to 2099; correct it")
    return due_date


def _parse_version(text: str) -> int:
    match = re.fullmatch(r"0*([1-9][0-9]{0,8})(?:[.,]00?)?", text or "1")
    if not match:
        raise ValueError("is not a whole number from 1 to 999999999; correct it or leave it empty")
    return int(match[1])


def _parse_description(text: str) -> str:
    if len(text) > DESCRIPTION_LENGTH_MAX:
        raise ValueError(f"is longer than {DESCRIPTION_LENGTH_MAX} characters; shorten it")
    return str(text)
