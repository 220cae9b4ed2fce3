"""Writes the records of an ABA (Direct Entry) file: 120 ASCII characters each, then CRLF."""

import re
from collections.abc import Callable, Container
from datetime import date
from typing import Final, NamedTuple

from anyascii import anyascii

from sparelane.files import direct_entry
from sparelane.provider.bank_accounts import Details

# Both an amount and a total have ten digits.
CENTS_MAX: Final = 9_999_999_999
DEBIT: Final = direct_entry.DEBIT
CREDIT: Final = 50

_FORBIDDEN: Final = re.compile(r"[^A-Za-z0-9&',./+$!%()*#=:?\[\]_^@-]+")
# Banks refuse a blank name, and go by the number alone.
_NO_NAME: Final = "ACCOUNT HOLDER"
_ERASED: Final = Details("000000", "0", "ERASED")


class Sender(NamedTuple):
    """The Direct Entry user whose file it is."""

    bank: str
    user_id: str
    # Its name heads the file, and what cannot be delivered comes back to it.
    account: Details
    # What the other side's statement shows.
    remitter: str


def clean(text: str) -> str:
    """As near as the format's characters come."""
    return _FORBIDDEN.sub(" ", anyascii(text)).strip()


def header(sender: Sender, description: str, day: date) -> str:
    name = _text(sender.account.name, 26)
    return _record(
        f"0{'':17}01{sender.bank}{'':7}{name}{sender.user_id:0>6}{_text(description, 12)}"
        f"{day:%d%m%y}{'':40}"
    )


def detail(sender: Sender, code: int, account: Details, cents: int, reference: str) -> str:
    name = _text(clean(account.name) or _NO_NAME, 32)
    return _record(
        f"1{_account(account)} {code}{_cents(cents)}{name}{reference:18}"
        f"{_account(sender.account)}{_text(sender.remitter, 16)}{0:08}"
    )


def without_accounts(references: Container[str]) -> Callable[[str], str]:
    """Blanks the account and its name in those records. Amounts and totals stay."""

    def blank(record: str) -> str:
        if not record.startswith("1") or record[62:80].rstrip() not in references:
            return record
        return f"1{_account(_ERASED)}{record[17:30]}{_text(_ERASED.name, 32)}{record[62:]}"

    return blank


def trailer(*, credits_cents: int, debits_cents: int, count: int) -> str:
    totals = map(_cents, (abs(credits_cents - debits_cents), credits_cents, debits_cents))
    return _record(f"7999-999{'':12}{''.join(totals)}{'':24}{count:06}{'':40}")


def _text(text: str, width: int) -> str:
    return clean(text)[:width].ljust(width)


def _account(account: Details) -> str:
    return f"{account.bsb[:3]}-{account.bsb[3:]}{account.number:>9}"


def _cents(cents: int) -> str:
    if not 0 <= cents <= CENTS_MAX:
        raise ValueError(f"{cents} cents do not fit ten digits")
    return f"{cents:010}"


def _record(text: str) -> str:
    """A field that overflowed would shift every field after it."""
    if len(text) != direct_entry.WIDTH or not text.isascii():
        raise ValueError("a field does not fit its columns")
    return text + "\r\n"


def is_whole(content: str) -> bool:
    """Whether it ends with a trailer."""
    return content.rstrip("\r\n").rpartition("\n")[2].startswith("7")
