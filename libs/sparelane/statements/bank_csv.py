"""The CSV exports of Australian banks."""

import re
from collections.abc import Iterator
from itertools import islice
from typing import Final, TextIO

from sparelane.files.rows import SEPARATORS, OpenQuoteError, split_cells, split_rows, tidy
from sparelane.statements.csv_balances import Balances
from sparelane.statements.csv_cells import is_day, minor_or_none, read_day, read_minor
from sparelane.statements.csv_layout import (
    COLUMNS_MAX,
    CREDIT_WORDS,
    DEBIT_WORDS,
    Layout,
    Row,
    find_layout,
    read_header,
)
from sparelane.statements.currencies import parse_currency
from sparelane.statements.model import End, Line, Start, StatementError
from sparelane.statements.tally import Tally
from sparelane.statements.text import read_lines, shown

TOP_ROWS: Final = 200
ACCOUNTS_MAX: Final = 1_000
_MONEY: Final = ("amount", "debit", "credit", "balance")
_BOOKED = re.compile(
    r"posted|book(ed)?|cleared|completed?|settled|processed|success(ful)?|succeeded|paid|", re.I
)
_UNBOOKED = re.compile(
    r"pending|held|authori[sz]|declined|failed|cancell?ed|scheduled|rejected|processing", re.I
)
_PENDING_TEXT = re.compile(r"pending ?[-:]|authorisation only", re.I)
_BALANCE_ROW = re.compile(r"(opening|closing) balance:?|balance (brought|carried) forward", re.I)
_TOTAL_ROW = re.compile(r"(grand )?totals?:?", re.I)
_SUMMARY_ROW = re.compile(
    r"(grand |sub[- ]?)?totals?( (amount|debits?|credits?|deposits|withdrawals|for .*))?:?", re.I
)
_SPLIT_AMOUNT = re.compile(r"[^\d,]*\d{1,3},\d{3}\.\d\d")
_ACCOUNT_TITLE = re.compile(r"account(?! balance)\D{0,80}?([0-9][0-9 -]{4,30}[0-9])", re.I)


def read_csv(text: TextIO, tally: Tally) -> Iterator[Start | Line | End]:
    lines = list(islice(read_lines(text), TOP_ROWS))
    separator = max(SEPARATORS, key=lambda each: _rank(lines, each))
    top = list(islice(_Rows(text, separator), TOP_ROWS))
    if not (layout := find_layout(top)):
        raise StatementError(
            "this is not camt.053, camt.054, BAI2, NAI or Direct Entry, nor a CSV with a column "
            "of day-first dates and one of amounts",
            top[0][0] if top else 1,
        )
    rows = _Rows(text, separator)
    reader = _Reader(layout, top, tally)
    for number, cells in rows:
        try:
            if rows.is_unended:
                reader.check_is_whole(number, cells)
            yield from reader.take(number, cells)
        except StatementError:
            raise
        except ValueError as error:
            raise StatementError(str(error), number) from None
    yield from reader.finish()


def _rank(lines: list[str], separator: str) -> tuple[int, int]:
    """The right separator leaves dates in cells of their own."""
    rows = [next(split_cells([line], separator))[:COLUMNS_MAX] for line in lines]
    dated = sum(len(cells) > 1 and any(is_day(tidy(cell)) for cell in cells) for cells in rows)
    return dated, sum(map(len, rows))


def _is_note(layout: Layout, cells: list[str]) -> bool:
    """A line of prose under the table."""
    return layout.places["date"] == 0 and cells[0][:1].isalpha() and not is_day(cells[0])


class _Rows:
    def __init__(self, text: TextIO, separator: str) -> None:
        self._text, self._separator = text, separator
        self.is_unended = False

    def _lines(self) -> Iterator[str]:
        for line in read_lines(self._text):
            self.is_unended = not line.endswith("\n")
            yield line + "\n" if self.is_unended else line

    def __iter__(self) -> Iterator[Row]:
        try:
            for number, raw in split_rows(self._lines(), self._separator):
                if len(raw) > COLUMNS_MAX:
                    raise StatementError(f"the row has more than {COLUMNS_MAX} columns", number)
                if any(cells := [tidy(cell) for cell in raw]):
                    yield number, cells
        except OpenQuoteError as error:
            raise StatementError(
                'a quote (") is not closed; the file is damaged or cut short', error.line_number
            ) from None


class _Reader:
    def __init__(self, layout: Layout, top: list[Row], tally: Tally) -> None:
        self._layout, self._tally = layout, tally
        self._sample = [row for row in top if is_day(layout.cell(row[1], "date"))]
        titles = " ".join(" ".join(cells) for number, cells in top if number < layout.line_number)
        named = _ACCOUNT_TITLE.search(titles)
        self._account = named[1] if named else ""
        self._money = [layout.places[each] for each in _MONEY if each in layout.places]
        self._balances: dict[tuple[str, str | None], Balances] = {}
        self._current: Balances | None = None
        self._width = min((len(cells) for _, cells in self._sample), default=0)
        self._last_number = layout.line_number
        self._net = self._net_at_total = 0

    def check_is_whole(self, number: int, cells: list[str]) -> None:
        """A CSV has no trailer, so a last line with no ending is judged by the rows above it."""
        others = [row for at, row in self._sample if at != number]
        if number <= self._layout.line_number or _is_note(self._layout, cells):
            return
        last = len(cells) - 1
        above = [row[last] for row in others if last < len(row) and row[last]]
        lost_cents = (
            last in self._money
            and any(above)
            and all(re.search(r"\.\d\d$", cell) for cell in above)
            and not re.search(r"\.\d\d$", cells[last])
            and (cells[last] or len(above) == len(others))
        )
        if lost_cents or len(cells) < min(map(len, others), default=len(self._layout.header or ())):
            raise ValueError("the last row is not whole, so the file is cut short")

    def take(self, number: int, cells: list[str]) -> Iterator[Start | Line | End]:
        layout = self._layout
        day = layout.cell(cells, "date")
        if is_day(day):
            if number >= layout.line_number or not layout.header:
                yield from self._take_dated(number, cells)
            elif self._has_money(cells):
                raise ValueError("the row is above the header; move the header up")
        elif number > layout.line_number:
            if cells != layout.header:
                self._take_undated(number, cells)
        elif not layout.header and not self._is_title(cells):
            self._take_undated(number, cells)

    def _is_title(self, cells: list[str]) -> bool:
        """Without a header, a damaged first row must not pass for one."""
        if re.match("account|(current |available )?balance", cells[0], re.I):
            return True
        has_number = any(minor_or_none(cell) is not None for cell in cells)
        starts_like_data = bool(re.match(r"\W*[0-9]", "".join(cells)))
        return not starts_like_data and not (has_number and len(cells) >= self._width)

    def _has_money(self, cells: list[str]) -> bool:
        return any(minor_or_none(cells[at]) is not None for at in self._money if at < len(cells))

    def _take_undated(self, number: int, cells: list[str]) -> None:
        layout, currency = self._layout, self._layout.currency
        if any(map(_TOTAL_ROW.fullmatch, cells)):
            if (stated := self._amount(cells, currency, is_total=True)) is not None:
                found = self._sum_for(stated)
                self._tally.amount(number, "the total", currency, stated=stated, found=found)
            self._net_at_total = self._net
        elif any(map(_BALANCE_ROW.fullmatch, cells)) or self._is_pending(cells):
            self._tally.unbooked += 1
        elif read_header(number, cells):
            raise ValueError("a second table starts here, with other columns; split the file")
        elif any(re.search("[0-9]", cells[at]) for at in self._money if at < len(cells)) or (
            layout.cell(cells, "date")[:1].isdigit()
        ):
            read_day(layout.cell(cells, "date"))
        # What is left is a note, with neither a date nor an amount.

    def _sum_for(self, total: int) -> int:
        """A total is of the rows since the last one, or of them all."""
        return total if total == self._net - self._net_at_total else self._net

    def _is_dated_total(self, cells: list[str]) -> bool:
        """A row with a balance is judged by that, and one with other words is a payment."""
        texts = [cells[at] for at in self._layout.texts if at < len(cells) and cells[at]]
        return (
            not self._layout.cell(cells, "balance")
            and any(map(_SUMMARY_ROW.fullmatch, cells))
            and all(map(_SUMMARY_ROW.fullmatch, texts))
        )

    def _take_dated_total(self, cells: list[str], currency: str | None) -> None:
        stated = self._amount(cells, currency, is_total=True)
        if stated is not None and stated != self._sum_for(stated):
            raise ValueError(
                "the row is named as a total, and is not the sum of the rows above it; remove "
                "it, or describe it otherwise if it is a payment"
            )
        self._tally.made += stated is not None
        self._net_at_total = self._net

    def _take_dated(self, number: int, cells: list[str]) -> Iterator[Start | Line | End]:
        layout = self._layout
        self._check_shape(cells)
        if self._is_pending(cells):
            self._tally.unbooked += 1
            return
        if not _BOOKED.fullmatch(status := layout.cell(cells, "status")):
            raise ValueError(
                f"the status {shown(status)} does not say whether the row is booked; make it "
                "Posted or Pending"
            )
        stated = layout.cell(cells, "currency")
        currency = parse_currency(stated) if stated else layout.currency
        if self._is_dated_total(cells):
            self._take_dated_total(cells, currency)
            return
        day = read_day(layout.cell(cells, "date"))
        amount = self._amount(cells, currency)
        stated = layout.cell(cells, "balance")
        balance = read_minor(stated, currency) if stated else None
        texts = [cells[place] for place in layout.texts if place < len(cells)]
        if amount is None and balance is None:
            raise ValueError("the row has neither an amount nor a balance")
        if any(map(_BALANCE_ROW.fullmatch, texts)) and balance in (None, amount):
            amount, balance = None, amount
        account = f"{layout.cell(cells, 'bsb')} {layout.cell(cells, 'account')}".strip()
        account = account or self._account
        if (balances := self._balances.get((account, currency))) is None:
            if len(self._balances) >= ACCOUNTS_MAX:
                raise ValueError(f"the file has more than {ACCOUNTS_MAX:,} accounts")
            balances = self._balances[account, currency] = Balances(currency)
        if balances is not self._current:
            if self._current:
                yield self._current.end(self._last_number)
            self._current = balances
            balances.start()
            yield Start(format="bank-csv", line_number=number, account=account, currency=currency)
        balances.add(number, day, amount or 0, balance)
        self._last_number = number
        if amount is None:
            self._tally.unbooked += 1
            return
        self._net += amount
        value_date = layout.cell(cells, "value_date")
        yield Line(
            line_number=number,
            account=account,
            booking_date=day,
            value_date=read_day(value_date) if value_date else None,
            amount_minor=amount,
            currency=currency,
            bank_reference=layout.cell(cells, "bank_reference"),
            reference=layout.cell(cells, "reference"),
            text=" ".join(" ".join(dict.fromkeys(texts)).split()),
            type_code=layout.cell(cells, "type"),
            balance_minor=balance,
        )

    def _check_shape(self, cells: list[str]) -> None:
        header = self._layout.header
        if header and any(cells[len(header) :]):
            raise ValueError(
                f"the row has {len(cells)} cells and the header has {len(header)}; a value that "
                "holds the separator needs quotes"
            )
        for at in self._money:
            # An unquoted 1,234.50 would be read as 1.
            may_spill = len(cells) > self._width or at + 1 not in self._money
            if (
                may_spill
                and len(pair := cells[at : at + 2]) == 2
                and _SPLIT_AMOUNT.fullmatch(",".join(pair))
            ):
                raise ValueError("an amount seems to be split at its comma; it needs quotes")

    def _is_pending(self, cells: list[str]) -> bool:
        layout = self._layout
        if "status" in layout.places and _UNBOOKED.match(layout.cell(cells, "status")):
            return True
        if layout.cell(cells, "balance"):
            return False
        if "settled" in layout.places and not layout.cell(cells, "settled"):
            return is_day(layout.cell(cells, "date"))
        if layout.cell(cells, "date").lower() == "pending":
            return True
        # A payer can write such words too, so they count only where the balance is left out.
        return "balance" in layout.places and any(
            _PENDING_TEXT.match(cells[at]) for at in layout.texts[:1] if at < len(cells)
        )

    def _amount(
        self, cells: list[str], currency: str | None, *, is_total: bool = False
    ) -> int | None:
        layout = self._layout
        if "amount" in layout.places:
            if not (text := layout.cell(cells, "amount")):
                return None
            amount = read_minor(text, currency)
            if is_total:
                return amount
            if "side" not in layout.places:
                is_debit = layout.cell(cells, "type").lower() in DEBIT_WORDS
                if layout.is_unsigned and is_debit and amount > 0:
                    raise ValueError(
                        "the amounts have no sign, and the types above this debit do not give one"
                    )
                return amount
            if (side := layout.cell(cells, "side").lower()) not in DEBIT_WORDS | CREDIT_WORDS:
                raise ValueError(
                    f"the amounts have no sign, and {shown(side)} is neither debit nor credit"
                )
            return -abs(amount) if side in DEBIT_WORDS else amount
        debit, credit = layout.cell(cells, "debit"), layout.cell(cells, "credit")
        if not (debit or credit):
            return None
        out = read_minor(debit, currency) * layout.debit_sign if debit else 0
        into = read_minor(credit, currency) if credit else 0
        if out and into and not is_total:
            raise ValueError("the row has both a debit and a credit")
        return into + out

    def finish(self) -> Iterator[End]:
        if self._current:
            yield self._current.end(self._last_number)
        for balances in self._balances.values():
            self._tally.include(balances.checks)
