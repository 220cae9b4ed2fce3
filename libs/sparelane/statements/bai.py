"""BAI2, and NAB's NAI, which is its forerunner with shorter records and two control totals.

The `bai2` package holds a whole file in memory and does not read NAI, so this reads both.
"""

import re
from collections.abc import Generator, Iterable, Iterator
from dataclasses import dataclass
from datetime import date
from typing import Final

from sparelane.statements.bai_records import Record, read_records
from sparelane.statements.currencies import parse_currency
from sparelane.statements.model import End, Line, Start, StatementError
from sparelane.statements.tally import Tally
from sparelane.statements.text import shown

_NAB: Final = "NATAAU3"
_NAMES: Final = {
    "01": "file header",
    "02": "group header",
    "03": "account header",
    "16": "transaction",
    "49": "account trailer",
    "88": "continuation",
    "98": "group trailer",
    "99": "file trailer",
}
# 920 to 999 are each bank's own, split by the standard at 960. NAB splits them at 950.
_CREDITS: Final = {*range(100, 400), *range(720, 729), *range(920, 960)}
_DEBITS: Final = {*range(400, 700), 760, *range(960, 1000)}
_NAB_CREDITS: Final = {*range(100, 400), *range(900, 950)}
_NAB_DEBITS: Final = {*range(400, 700), *range(950, 1000)}
_NOT_MONEY: Final = "890"
_REVERSALS: Final = {"252", "552"}
# Interest rates and duties, which NAI leaves out of control total B.
_NOT_IN_TOTAL_B: Final = {"965", "966", "967", "968", "969"}
# A group that withdraws an earlier one, and a test.
_UNBOOKED_STATUSES: Final = {"2", "4"}


@dataclass
class _Sums:
    """What a trailer should say."""

    records: int
    total: int = 0
    total_b: int = 0
    children: int = 0

    def add(self, child: "_Sums") -> None:
        self.records += child.records
        self.total += child.total
        self.total_b += child.total_b
        self.children += 1


@dataclass(frozen=True)
class _Group:
    day: date
    currency: str | None
    is_nab: bool
    is_booked: bool


_Part = Generator[Start | Line | End, None, _Sums]


def read_bai(lines: Iterable[str], tally: Tally) -> Iterator[Start | Line | End]:
    reader = _Reader(read_records(lines), tally)
    try:
        # Daily files are often joined into one.
        while reader.advance():
            yield from reader.file()
    except StatementError:
        raise
    except ValueError as error:
        raise StatementError(str(error), reader.record.line_number) from None


class _Reader:
    record: Record

    def __init__(self, records: Iterator[Record], tally: Tally) -> None:
        self._records, self._tally = records, tally
        self._is_nai = False

    def advance(self) -> bool:
        if (record := next(self._records, None)) is not None:
            self.record = record
        return record is not None

    def _has_next(self, child: str, trailer: str) -> bool:
        if not self.advance():
            raise StatementError(
                f"the file ends before its {_NAMES[trailer]} ({trailer}), so it is cut short",
                self.record.line_number + self.record.physical_count - 1,
            )
        self._expect(child, trailer)
        return self.record.code == child

    def _expect(self, *codes: str) -> None:
        if self.record.code not in codes:
            wanted = " or ".join(f"{_NAMES[code]} ({code})" for code in codes)
            raise ValueError(f"expected {wanted}, and found {_NAMES[self.record.code]}")

    def file(self) -> Iterator[Start | Line | End]:
        self._expect("01")
        sender, _, created, _, number, _, _, version = (self.record.field() for _ in range(8))
        if version.lstrip("0") not in ("", "2"):
            raise ValueError(f"the file is BAI version {shown(version)}; ask the bank for BAI2")
        self._is_nai = not version and (not sender or sender.startswith(_NAB))
        self._tally.format = "nai" if self._is_nai else "bai2"
        sums = _Sums(self.record.physical_count)
        while self._has_next("02", "99"):
            sums.add((yield from self._group(sender, f"{created}-{number}")))
        self._trailer(sums, "file", "groups")

    def _group(self, sender: str, file_id: str) -> _Part:
        record = self.record
        _, originator, status = record.field(), record.field(), record.field()
        day, _, currency = record.day(), record.field(), record.field()
        group = _Group(
            day,
            parse_currency(currency) if currency else None,
            is_nab=self._is_nai or sender.startswith(_NAB) or originator.startswith(_NAB),
            is_booked=status not in _UNBOOKED_STATUSES,
        )
        sums = _Sums(record.physical_count)
        while self._has_next("03", "98"):
            sums.add((yield from self._account(group, file_id)))
        return self._trailer(sums, "group", "accounts")

    def _account(self, group: _Group, file_id: str) -> _Part:
        record = self.record
        account, currency = record.field(), record.field()
        start = Start(
            format=self._tally.format,
            line_number=record.line_number,
            account=account,
            currency=parse_currency(currency) if currency else group.currency,
            statement_id=file_id,
        )
        sums = _Sums(record.physical_count)
        figures = self._figures(sums)
        yield start
        while self._has_next("16", "49"):
            line = self._transaction(start, group, sums)
            if line and group.is_booked:
                yield line
            else:
                self._tally.unbooked += 1
        stated = self._trailer(sums, "account", None)
        yield End(
            line_number=self.record.line_number,
            opening_minor=figures.get("010") if group.is_booked else None,
            closing_minor=figures.get("015") if group.is_booked else None,
            as_of=group.day,
        )
        return stated

    def _figures(self, sums: _Sums) -> dict[str, int]:
        """An account header's balances and summaries, by type code."""
        record, figures = self.record, {}
        while record:
            # Banks leave whole groups of fields empty, and some add a comma before the slash.
            if not (code := record.field()).strip("0"):
                continue
            _check_type_code(code)
            if (amount := record.optional_number("amount")) is not None:
                figures[code] = amount
                sums.total += amount
                sums.total_b += 0 if code in _NOT_IN_TOTAL_B else amount
            if not self._is_nai:
                record.optional_number("item count")
                record.funds()
        return figures

    def _transaction(self, start: Start, group: _Group, sums: _Sums) -> Line | None:
        record = self.record
        _check_type_code(code := record.field())
        amount = record.optional_number("amount")
        sums.records += record.physical_count
        sums.total += amount or 0
        sums.total_b += amount or 0
        is_credit = int(code) in (_NAB_CREDITS if group.is_nab else _CREDITS)
        is_debit = int(code) in (_NAB_DEBITS if group.is_nab else _DEBITS)
        if code == _NOT_MONEY or not (amount or is_credit or is_debit):
            return None
        if amount is None:
            raise ValueError("the transaction has no amount")
        if not (is_credit or is_debit):
            raise ValueError(f"the type code {code} is neither a credit nor a debit")
        if amount < 0:
            raise ValueError(
                "the amount is negative, and only the type code may give its direction"
            )
        value_date = record.funds()
        bank_reference = record.field()
        reference = "" if self._is_nai else record.field()
        return Line(
            line_number=record.line_number,
            account=start.account,
            booking_date=group.day,
            value_date=value_date,
            amount_minor=amount if is_credit else -amount,
            currency=start.currency,
            # NAB writes 0 for none.
            bank_reference=bank_reference if bank_reference.strip("0") else "",
            reference="" if reference == "NONREF" else reference,
            text=record.rest(),
            type_code=code,
            is_reversal=code in _REVERSALS,
        )

    def _trailer(self, sums: _Sums, level: str, children: str | None) -> _Sums:
        """Gives what the trailer states, so that one fault is not reported again at each level."""
        record = self.record
        sums.records += record.physical_count

        def check(what: str, found: int) -> int:
            stated = record.total(what)
            self._tally.count(
                record.line_number, f"the {level}'s {what}", stated=stated, found=found
            )
            return stated

        stated = _Sums(sums.records, check("control total", sums.total))
        if children:
            check(f"number of {children}", sums.children)
        if level == "file" or not self._is_nai:
            check("number of records", sums.records)
        if self._is_nai:
            stated.total_b = check("control total B", sums.total_b)
        return stated


def _check_type_code(code: str) -> None:
    if not re.fullmatch("[0-9]{3}", code):
        raise ValueError(f"the type code {shown(code)} is not three digits")
