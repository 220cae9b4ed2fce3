"""A merchant's own file of customers."""

import re

from sparelane.files.header import Columns
from sparelane.files.records import Body, Form
from sparelane.files.references import parse_reference, parse_text
from sparelane.files.table import Row

COLUMNS = Columns(required=("reference", "name"), optional=("email",), ids=("reference",))
NAME_LENGTH_MAX = 200


def _parse_customer(row: Row) -> Body:
    body = {
        "reference": row.parse("reference", parse_reference),
        "name": row.parse("name", lambda text: parse_text(text, NAME_LENGTH_MAX)),
    }
    # An empty cell says that there is no address. A file without the column says nothing.
    if "email" in row.values:
        body["email"] = row.parse("email", _parse_email)
    return body


def _parse_email(text: str) -> str:
    """The service has the last word. This names the commonest faults better than it can."""
    if text and not re.fullmatch(r"[^@\s,;<>]{1,64}@[^@\s,;<>]{1,189}", text):
        raise ValueError("is not one email address; correct it or leave it empty")
    return text


CUSTOMER_FORM = Form("customers", COLUMNS, _parse_customer, ("reference",))
