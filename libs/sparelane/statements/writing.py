"""Writes statements for the sandbox and the benchmark: camt.053, and a CSV with no account."""

import csv
import io
from collections.abc import Callable, Iterable, Iterator, Mapping
from datetime import date
from typing import Final, NamedTuple
from xml.sax.saxutils import escape

from sparelane.formulas import guard
from sparelane.rows import Row

# No bank has it.
_ACCOUNT: Final = "999999000000001"


class BankEntry(Row):
    """A movement in the platform's own bank account."""

    number: int = 0
    day: date
    amount_cents: int
    reference: str = ""
    text: str = ""


class Statement(NamedTuple):
    first_day: date
    last_day: date
    opening_cents: int
    closing_cents: int
    entries: Iterable[BankEntry]


def _decimal(cents: int) -> str:
    return f"{'-' * (cents < 0)}{abs(cents) // 100}.{abs(cents) % 100:02}"


def _amount(cents: int) -> str:
    side = "DBIT" if cents < 0 else "CRDT"
    return f'<Amt Ccy="AUD">{_decimal(abs(cents))}</Amt><CdtDbtInd>{side}</CdtDbtInd>'


def _camt(statement: Statement) -> Iterator[str]:
    first, last, opening, closing, entries = statement
    made = f"<CreDtTm>{last}T00:00:00</CreDtTm>"
    yield (
        '<?xml version="1.0" encoding="UTF-8"?>\n'
        '<Document xmlns="urn:iso:std:iso:20022:tech:xsd:camt.053.001.02"><BkToCstmrStmt>\n'
        f"<GrpHdr><MsgId>{last}</MsgId>{made}</GrpHdr>\n<Stmt><Id>{first}/{last}</Id>{made}\n"
        f"<Acct><Id><Othr><Id>{_ACCOUNT}</Id></Othr></Id><Ccy>AUD</Ccy></Acct>\n"
    )
    for code, cents, day in ("OPBD", opening, first), ("CLBD", closing, last):
        kind = f"<Tp><CdOrPrtry><Cd>{code}</Cd></CdOrPrtry></Tp>"
        yield f"<Bal>{kind}{_amount(cents)}<Dt><Dt>{day}</Dt></Dt></Bal>\n"
    for entry in entries:
        sender = f"<EndToEndId>{escape(entry.reference) or 'NOTPROVIDED'}</EndToEndId>"
        text = entry.text and f"<AddtlNtryInf>{escape(entry.text)}</AddtlNtryInf>"
        yield (
            f"<Ntry>{_amount(entry.amount_cents)}<Sts>BOOK</Sts>"
            f"<BookgDt><Dt>{entry.day}</Dt></BookgDt><AcctSvcrRef>SB{entry.number}</AcctSvcrRef>"
            f"<BkTxCd/><NtryDtls><TxDtls><Refs>{sender}</Refs></TxDtls></NtryDtls>{text}</Ntry>\n"
        )
    yield "</Stmt></BkToCstmrStmt></Document>\n"


def _csv(statement: Statement) -> Iterator[str]:
    yield "Date,Amount,Description,Balance\r\n"
    balance = statement.opening_cents
    for entry in statement.entries:
        balance += entry.amount_cents
        text, row = guard(f"{entry.text} {entry.reference}".strip()), io.StringIO()
        cells = f"{entry.day:%d/%m/%Y}", _decimal(entry.amount_cents), text, _decimal(balance)
        csv.writer(row).writerow(cells)
        yield row.getvalue()


# By the file's suffix.
LAYOUTS: Final[Mapping[str, tuple[str, Callable[[Statement], Iterator[str]]]]] = {
    "xml": ("application/xml", _camt),
    "csv": ("text/csv", _csv),
}
