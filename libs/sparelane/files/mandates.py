"""A merchant's own file of the mandates that its customers have already given."""

import hashlib
import re
from datetime import tzinfo
from functools import partial

from sparelane.files.amounts import check_currency, parse_dollars
from sparelane.files.bank_accounts import BANK_COLUMNS, parse_bank_account
from sparelane.files.dates import parse_time
from sparelane.files.header import Columns
from sparelane.files.records import Body, Form, given
from sparelane.files.references import parse_reference, parse_text
from sparelane.files.table import Row

_PROVIDER_IDS = ("provider_reference", "provider_customer_reference")
_METHOD = ("token", "last4", *BANK_COLUMNS, "provider")
_WINDOW = ("days_before_due", "days_after_due")
COLUMNS = Columns(
    required=(
        "customer_reference",
        "max_amount",
        "rail",
        "consent_date",
        "consent_evidence",
    ),
    optional=(
        *(*_METHOD, "backup_rail", *(f"backup_{name}" for name in _METHOD)),
        *("external_id", "max_monthly"),
        *(*_PROVIDER_IDS, "starts_at", "expires_at", *_WINDOW, "state", "currency"),
    ),
    money=("max_amount", "max_monthly"),
    dates=("consent_date", "starts_at", "expires_at"),
    ids=("customer_reference", "token", "backup_token", "external_id", *_PROVIDER_IDS),
    # The two are easily swapped.
    secrets=("bsb", "account_number", "backup_bsb", "backup_account_number"),
    aliases={
        "account_number": ("account_no", "bank_account", "bank_account_number", "acc_no"),
        "external_id": ("mandate_id",),
        "consent_date": ("consent_at", "consent_accepted_at", "accepted_at"),
        "consent_evidence": ("evidence",),
        "expires_at": ("expiry", "expiry_date"),
        "state": ("status",),
    },
)
EVIDENCE_LENGTH_MAX = 2000
RAILS = ("card", "becs", "payto")
STATES = ("active", "pending", "suspended", "revoked", "cancelled", "expired")


def mandate_form(zone: tzinfo) -> Form:
    """Dates and times with no zone of their own are in `zone`."""
    fix = "keep only one, or give each mandate its own external_id"
    return Form("mandates", COLUMNS, partial(_parse_mandate, zone=zone), ("external_id",), fix)


def _parse_mandate(row: Row, *, zone: tzinfo) -> Body:
    row.parse("currency", check_currency)
    customer = row.parse("customer_reference", parse_reference)
    methods = [_parse_method(row, "")]
    if any(row.values.get(f"backup_{name}") for name in ("rail", *_METHOD)):
        methods.append(_parse_method(row, "backup_"))
    parse_start = partial(parse_time, zone=zone)
    return given(
        external_id=row.optional("external_id", parse_reference)
        or _derive_id(customer, methods[0]),
        customer_reference=customer,
        max_amount_cents=row.parse("max_amount", parse_dollars),
        max_monthly_cents=row.optional("max_monthly", parse_dollars),
        methods=methods,
        consent={
            "accepted_at": row.parse("consent_date", parse_start),
            "evidence": row.parse(
                "consent_evidence", partial(parse_text, length_max=EVIDENCE_LENGTH_MAX)
            ),
        },
        starts_at=row.optional("starts_at", parse_start),
        expires_at=row.optional("expires_at", partial(parse_start, end_of_day=True)),
        state=row.optional("state", partial(_parse_choice, STATES)),
        **{name: row.optional(name, parse_reference) for name in _PROVIDER_IDS},
        **{name: row.optional(name, _parse_days) for name in _WINDOW},
    )


def _parse_method(row: Row, prefix: str) -> Body:
    method = given(
        rail=row.parse(f"{prefix}rail", partial(_parse_choice, RAILS)),
        provider=row.optional(f"{prefix}provider", parse_reference),
    )
    # A provider's export may give the bank details beside its token.
    has_details = any(row.values.get(prefix + name) for name in BANK_COLUMNS)
    if method["rail"] == "becs" and has_details and not row.values.get(f"{prefix}token"):
        return method | {"bank_account": parse_bank_account(row, prefix)}
    return method | given(
        token=row.parse(f"{prefix}token", parse_reference),
        last4=row.optional(f"{prefix}last4", _parse_last4),
    )


def _parse_last4(text: str) -> str:
    # A spreadsheet drops leading zeros, which are put back.
    if not re.fullmatch(r"[0-9]{1,4}", text):
        raise ValueError("is not the last four digits of a card or account; correct it")
    return text.zfill(4)


def _derive_id(customer: str, method: Body) -> str:
    """Leaves out the terms, so that a row with a corrected ceiling makes no second mandate."""
    account = method.get("bank_account")
    # A whole account number could be found from its digest by trying them all.
    token = account["bsb"] + account["number"][-3:] if account else method["token"]
    text = "\n".join((customer, method["rail"], token))
    return f"import-{hashlib.sha256(text.encode()).hexdigest()[:24]}"


def _parse_choice(choices: tuple[str, ...], text: str) -> str:
    if (choice := text.lower().replace(" ", "")) not in choices:
        raise ValueError(f"is not one of {', '.join(choices)}; correct it")
    return choice


def _parse_days(text: str) -> int:
    match = re.fullmatch(r"([0-9]{1,3})(?:[.,]00?)?", text)
    if not match or int(match[1]) > 365:
        raise ValueError("is not a whole number of days from 0 to 365; correct it")
    return int(match[1])
