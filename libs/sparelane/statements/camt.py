"""ISO 20022 camt.053 statements and camt.054 notifications.

The library has separate classes for each version, so its models are `Any` here.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field
from datetime import date, datetime, timedelta, timezone
from decimal import Decimal
from enum import Enum
from typing import Any, Final, NamedTuple, TextIO
from zoneinfo import ZoneInfo

from sparelane.statements.camt_xml import Document, Part
from sparelane.statements.currencies import parse_currency, to_minor
from sparelane.statements.model import End, Format, Line, Start, StatementError, Transaction
from sparelane.statements.tally import Tally

# Not from sparelane.calendar, whose holidays are slow to load.
_SYDNEY: Final = ZoneInfo("Australia/Sydney")


class _Balance(NamedTuple):
    line_number: int
    minor: int
    currency: str
    day: date | None


@dataclass
class _Sums:
    """Credits, then debits."""

    counts: list[int] = field(default_factory=lambda: [0, 0])
    amounts: list[Decimal] = field(default_factory=lambda: [Decimal(), Decimal()])

    def add(self, entry: Any) -> None:
        is_debit = _sign(entry) < 0
        self.counts[is_debit] += 1
        self.amounts[is_debit] += entry.amt.value


def read_camt(text: TextIO, tally: Tally) -> Iterator[Start | Line | End]:
    document = Document(text)
    statement = None
    for part in document.parts():
        assert document.format
        tally.format = document.format
        statement = statement or _Statement(document.format, part.line_number, tally)
        try:
            yield from statement.take(part)
        except ValueError as error:
            raise StatementError(str(error), part.line_number) from None
        if not part.name:
            statement = None


class _Statement:
    def __init__(self, format: Format, line_number: int, tally: Tally) -> None:
        self._format, self._line_number, self._tally = format, line_number, tally
        self._parts: dict[str, Part] = {}
        self._start: Start | None = None
        # The first and the last of each type.
        self._first: dict[str, _Balance] = {}
        self._last: dict[str, _Balance] = {}
        self._booked, self._all = _Sums(), _Sums()
        self._net: dict[str | None, int] = {}

    def take(self, part: Part) -> Iterator[Start | Line | End]:
        if part.name == "Bal":
            self._add_balance(part)
        elif part.name not in ("Ntry", ""):
            self._parts[part.name] = part
        else:
            if not self._start:
                self._start = self._open()
                yield self._start
            if not part.name:
                yield self._close(part.line_number)
            elif line := self._line(part, self._start.account):
                yield line

    def _value(self, name: str) -> Any:
        return self._parts[name].value if name in self._parts else None

    def _add_balance(self, part: Part) -> None:
        kind = _code(_get(part.value, "tp", "cd_or_prtry"))
        if kind in ("OPBD", "PRCD", "CLBD", "ITBD"):
            minor, currency = _money(part.value.amt)
            # As written: the end of a day further west must not vouch for Sydney's next day.
            day = _date(_when(part.value.dt))
            self._last[kind] = _Balance(part.line_number, minor * _sign(part.value), currency, day)
            self._first.setdefault(kind, self._last[kind])

    def _open(self) -> Start:
        account = self._value("Acct")
        number = _get(account, "id", "iban") or _get(account, "id", "othr", "id")
        currency = _get(account, "ccy") or next((b.currency for b in self._first.values()), None)
        return Start(
            format=self._format,
            line_number=self._line_number,
            account=number or "",
            currency=parse_currency(currency) if currency else None,
            statement_id=self._value("Id") or "",
        )

    def _line(self, part: Part, account: str) -> Line | None:
        entry = part.value
        minor, currency = _money(entry.amt)
        sign = _sign(entry)
        self._all.add(entry)
        if not (status := _code(entry.sts)):
            raise ValueError("the entry has no status (Sts)")
        if status in ("PDNG", "INFO", "FUTR"):
            self._tally.unbooked += 1
            return None
        if status != "BOOK":
            raise ValueError("the entry's status is none of BOOK, PDNG, INFO and FUTR")
        self._booked.add(entry)
        self._net[currency] = self._net.get(currency, 0) + sign * minor
        value_date = _day(_when(entry.val_dt))
        if not (day := _day(_when(entry.bookg_dt)) or value_date or _day(self._value("CreDtTm"))):
            raise ValueError("the entry has no booking date")
        transactions = tuple(
            _transaction(each, sign) for details in entry.ntry_dtls for each in details.tx_dtls
        )
        only = (
            transactions[0] if len(transactions) == 1 else Transaction(amount_minor=0, currency="")
        )
        batch = _get(entry.ntry_dtls[0], "btch", "pmt_inf_id") if entry.ntry_dtls else None
        return Line(
            line_number=part.line_number,
            account=account,
            booking_date=day,
            value_date=value_date,
            amount_minor=sign * minor,
            currency=currency,
            bank_reference=_reference(entry.acct_svcr_ref) or only.bank_reference,
            reference=only.reference or _reference(batch),
            text=_joined(entry.addtl_ntry_inf, only.text),
            type_code=_type_code(entry.bk_tx_cd),
            return_code=only.return_code,
            is_reversal=bool(entry.rvsl_ind),
            transactions=transactions,
        )

    def _close(self, line_number: int) -> End:
        first, last = self._first, self._last
        # The pages of a long statement open and close on interim balances.
        opening = first.get("OPBD") or first.get("PRCD") or first.get("ITBD")
        closing = last.get("CLBD") or last.get("ITBD")
        if opening is closing:
            opening = None
        if opening and closing:
            currencies = {opening.currency, closing.currency, *self._net}
            if len(currencies) > 1:
                listed = ", ".join(sorted(map(str, currencies)))
                self._tally.fail(
                    closing.line_number, f"the balances and entries mix currencies: {listed}"
                )
            else:
                self._tally.amount(
                    closing.line_number,
                    "the closing balance",
                    closing.currency,
                    stated=closing.minor,
                    found=opening.minor + sum(self._net.values()),
                )
        if summary := self._parts.get("TxsSummry"):
            self._check_summary(summary)
        return End(
            line_number=line_number,
            opening_minor=opening.minor if opening else None,
            closing_minor=closing.minor if closing else None,
            as_of=closing.day if closing else None,
        )

    def _check_summary(self, summary: Part) -> None:
        # Banks differ on whether a summary counts the entries that are not booked.
        readings = [list(_figures(summary.value, sums)) for sums in (self._booked, self._all)]
        for what, stated, found in min(readings, key=lambda r: sum(a != b for _, a, b in r)):
            if stated == found:
                self._tally.made += 1
            else:
                self._tally.fail(
                    summary.line_number,
                    f"the summary's {what} is {stated:,}, and the lines give {found:,}",
                )


def _figures(summary: Any, sums: _Sums) -> Iterator[tuple[str, Decimal | int, Decimal | int]]:
    """What the summary states, beside what the entries give."""
    whole = _get(summary, "ttl_ntries")
    for what, stated, count, amount in (
        ("entries", whole, sum(sums.counts), sum(sums.amounts)),
        ("credits", _get(summary, "ttl_cdt_ntries"), sums.counts[0], sums.amounts[0]),
        ("debits", _get(summary, "ttl_dbt_ntries"), sums.counts[1], sums.amounts[1]),
    ):
        if number := _get(stated, "nb_of_ntries"):
            if not (number.isascii() and number.isdigit() and len(number) <= 15):
                raise ValueError(f"the summary's number of {what} is not a number")
            yield f"number of {what}", int(number), count
        if isinstance(total := _get(stated, "sum"), Decimal):
            yield f"sum of {what}", total, amount
    # Version 04 moved the net amount into an element of its own.
    holder = _get(whole, "ttl_net_ntry") or whole
    net = _get(holder, "amt") if holder is not whole else _get(whole, "ttl_net_ntry_amt")
    if isinstance(net, Decimal):
        found = sums.amounts[0] - sums.amounts[1]
        if holder.cdt_dbt_ind:
            yield "net amount", abs(net) * _sign(holder), found
        else:
            yield "net amount", abs(net), abs(found)


def _transaction(details: Any, entry_sign: int) -> Transaction:
    sign = _sign(details) if _get(details, "cdt_dbt_ind") else entry_sign
    minor: int | None
    currency: str | None
    try:
        minor, currency = _money(_get(details, "amt") or _get(details, "amt_dtls", "tx_amt", "amt"))
    except ValueError:
        # Only the entry's amount is booked.
        minor = currency = None
    party = _get(details, "rltd_pties", "dbtr" if sign > 0 else "cdtr")
    structured = [
        _get(each, "cdtr_ref_inf", "ref") for each in _get(details, "rmt_inf", "strd") or ()
    ]
    return Transaction(
        amount_minor=None if minor is None else sign * minor,
        currency=currency,
        bank_reference=_reference(_get(details, "refs", "acct_svcr_ref")),
        reference=_reference(_get(details, "refs", "end_to_end_id"))
        or next(filter(None, structured), ""),
        text=_joined(
            _get(party, "nm") or _get(party, "pty", "nm"),
            *_get(details, "rmt_inf", "ustrd") or (),
            *structured,
            details.addtl_tx_inf,
        ),
        return_code=_code(_get(details, "rtr_inf", "rsn")),
    )


def _get(model: Any, *path: str) -> Any:
    """None where an element is absent, from the file or from this version."""
    for name in path:
        model = getattr(model, name, None)
    return model


def _money(amount: Any) -> tuple[int, str]:
    if not isinstance(_get(amount, "value"), Decimal) or amount.value < 0:
        raise ValueError("the amount (Amt) is missing or negative")
    currency = parse_currency(amount.ccy or "")
    return to_minor(amount.value, currency), currency


def _sign(model: Any) -> int:
    if not (direction := _code(model.cdt_dbt_ind)):
        raise ValueError("nothing says whether the amount is a credit or a debit (CdtDbtInd)")
    return 1 if direction == "CRDT" else -1


def _code(model: Any) -> str:
    """Early versions have a bare code where later ones have a choice of Cd and Prtry."""
    code = _get(model, "cd") or _get(model, "prtry") or model
    code = code.value if isinstance(code, Enum) else code
    return code if isinstance(code, str) else ""


def _type_code(code: Any) -> str:
    domain, family = _get(code, "domn"), _get(code, "domn", "fmly")
    parts = (_code(domain), _code(family), _get(family, "sub_fmly_cd"))
    return "/".join(filter(None, parts)) or _code(_get(code, "prtry"))


def _when(choice: Any) -> Any:
    return _get(choice, "dt") or _get(choice, "dt_tm")


def _day(value: Any) -> date | None:
    """The day in Sydney, for a time with an offset."""
    day = _date(value)
    if not day or _get(value, "hour") is None or value.offset is None:
        return day
    try:
        zone = timezone(timedelta(minutes=value.offset))
        midnight = datetime(day.year, day.month, day.day, tzinfo=zone)
        time = midnight + timedelta(hours=value.hour, minutes=value.minute)
        return time.astimezone(_SYDNEY).date()
    except (ValueError, OverflowError):
        raise ValueError("a time is not in the calendar") from None


def _date(value: Any) -> date | None:
    """The day as the bank wrote it, in the bank's own zone."""
    if not value:
        return None
    try:
        return date(value.year, value.month, value.day)
    except (ValueError, OverflowError):
        raise ValueError("a date is not a day in the calendar") from None


def _reference(text: str | None) -> str:
    return "" if not text or text in ("NOTPROVIDED", "NONREF") else text


def _joined(*texts: str | None) -> str:
    return " ".join(" ".join(dict.fromkeys(filter(None, texts))).split())
