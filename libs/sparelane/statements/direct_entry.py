"""Direct Entry (ABA) files and their returns, as lines.

A sign follows the transaction code, so it is the other party's: a debit is money collected.
"""

from collections.abc import Iterable, Iterator
from datetime import date

from sparelane.files.direct_entry import Entry, Header, UnreadableLine, scan
from sparelane.money import CURRENCY
from sparelane.statements.model import End, Format, Line, Start, StatementError
from sparelane.statements.tally import Tally
from sparelane.statements.text import shown


def read_direct_entry(lines: Iterable[str], tally: Tally) -> Iterator[Start | Line | End]:
    has_entries, start = False, None
    try:
        for record in scan(lines):
            if isinstance(record, Header):
                header, day, start = record, _day(record), None
                continue
            entry = record if isinstance(record, Entry) else None
            if entry:
                format: Format = "de-returns" if entry.return_code else "aba"
                if has_entries and format != tally.format:
                    raise StatementError("the file mixes payments and returns", entry.line)
                has_entries, tally.format = True, format
            if not start:
                yield (start := _start(header, entry, tally))
            if isinstance(record, Entry):
                yield _line(record, start.account, day)
                continue
            if record.fault:
                tally.fail(record.line, record.fault)
            else:
                tally.made += 1
            yield End(line_number=record.line, as_of=day)
    except UnreadableLine as error:
        raise StatementError(f"this line {error.fault}", error.line) from None


def _day(header: Header) -> date:
    text = header.text[74:80]
    try:
        return date(2000 + int(text[4:]), int(text[2:4]), int(text[:2]))
    except ValueError:
        raise StatementError(f"the date {shown(text)} is not DDMMYY", header.line) from None


def _start(header: Header, first: Entry | None, tally: Tally) -> Start:
    return Start(
        format=tally.format,
        line_number=header.line,
        # The user's own account is a payment's trace, and a return's target.
        account=first.accounts[0 if first.return_code else 1] if first else "",
        currency=CURRENCY,
        statement_id=header.text[62:74].strip(),
    )


def _line(entry: Entry, account: str, day: date) -> Line:
    return Line(
        line_number=entry.line,
        account=account,
        booking_date=day,
        amount_minor=-entry.cents if entry.is_debit else entry.cents,
        currency=CURRENCY,
        reference=entry.reference,
        text=entry.text[30:62].strip(),
        type_code=entry.text[18:20],
        return_code=entry.return_code,
    )
