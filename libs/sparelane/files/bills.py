"""A merchant's own file of bills."""

import re
from datetime import date
from functools import partial

from sparelane.files.amounts import check_currency, parse_dollars, parse_signed_dollars
from sparelane.files.dates import parse_date
from sparelane.files.header import Columns, shown
from sparelane.files.records import Body, Form, Record, Skipped, given
from sparelane.files.references import parse_reference, parse_text
from sparelane.files.table import Row

COLUMNS = Columns(
    required=("external_id", "customer_reference", "amount", "due_date"),
    optional=("version", "description", "mandate_id", "currency"),
    money=("amount",),
    dates=("due_date",),
    ids=("external_id", "customer_reference", "mandate_id"),
)
DESCRIPTION_LENGTH_MAX = 500


def bill_form(*, amend: bool = False) -> Form:
    fix = "keep only one" if amend else "keep only one, or raise its version"
    return Form("bills", COLUMNS, partial(_parse_bill, amend=amend), ("external_id",), fix)


def _parse_bill(row: Row, *, amend: bool) -> Body | Skipped:
    row.parse("currency", check_currency)
    external_id = row.parse("external_id", parse_reference)
    version = row.optional("version", _refuse_version if amend else _parse_version)
    if (cents := row.parse("amount", parse_signed_dollars)) <= 0:
        kind = "negative or a credit" if cents else "zero"
        reason = f"amount {shown(row.values['amount'])} is {kind}, and is never charged"
        bill = Record(row.number, given(external_id=external_id, version=version), row.cells)
        return Skipped(row.number, reason, cents, bill if amend or (version or 1) > 1 else None)
    return given(
        external_id=external_id,
        customer_reference=row.parse("customer_reference", parse_reference),
        amount_cents=row.parse("amount", parse_dollars),
        due_date=row.parse("due_date", _parse_due_date),
        version=None if amend else version or 1,
        mandate_id=row.optional("mandate_id", parse_reference),
        description=row.optional(
            "description", partial(parse_text, length_max=DESCRIPTION_LENGTH_MAX)
        ),
    )


def _parse_due_date(text: str) -> date:
    due_date = parse_date(text)
    if not 2000 <= due_date.year <= 2099:
        raise ValueError("is outside the years 2000 to 2099; correct it")
    return due_date


def _parse_version(text: str) -> int:
    match = re.fullmatch(r"0*([1-9][0-9]{0,8})(?:[.,]00?)?", text)
    if not match:
        raise ValueError("is not a whole number from 1 to 999999999; correct it or leave it empty")
    return int(match[1])


def _refuse_version(text: str) -> int:
    raise ValueError("is given, and amending numbers versions itself; use one or the other")
