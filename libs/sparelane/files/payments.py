"""A file of payments that reached the merchant by another road, such as BPAY or cash."""

from sparelane.files.amounts import check_currency, parse_dollars
from sparelane.files.header import Columns
from sparelane.files.records import Body, Form
from sparelane.files.references import parse_reference
from sparelane.files.table import Row

COLUMNS = Columns(
    required=("external_id", "amount", "reference"),
    optional=("currency",),
    money=("amount",),
    ids=("external_id", "reference"),
)


def _parse_payment(row: Row) -> Body:
    row.parse("currency", check_currency)
    return {
        "external_id": row.parse("external_id", parse_reference),
        # "12.00 CR" is money received in a bank's file, and given back in a biller's.
        "amount_cents": row.parse("amount", parse_dollars),
        "reference": row.parse("reference", parse_reference),
    }


PAYMENT_FORM = Form(
    "payments",
    COLUMNS,
    _parse_payment,
    ("external_id", "reference"),
    "give each payment its own reference",
)
