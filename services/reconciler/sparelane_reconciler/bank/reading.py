"""Reads an uploaded file in one transaction, so that all its lines are stored or none."""

import asyncio
import hashlib
import tempfile
from collections.abc import Iterator, Mapping
from datetime import date
from typing import BinaryIO, Final

import sqlalchemy as sa

from sparelane.money import CURRENCY
from sparelane.refusal import Refusal
from sparelane.rows import replace
from sparelane.runtime.database import Tx
from sparelane.statements.model import KINDS, End, Line, Start, StatementError, Summary
from sparelane.statements.read import read_statement
from sparelane_reconciler.bank import staging, store
from sparelane_reconciler.bank.accounts import Chooser
from sparelane_reconciler.bank.records import Statement
from sparelane_reconciler.bank.store import ACCOUNTS, PARTS

_CHUNK_LINES: Final = 5_000
# Of a file's credits and debits together, so that no sum in the books can overflow.
_CENTS_MAX: Final = 10**14
_NOT_STATEMENTS: Final[Mapping[str, str]] = {
    "instructions": "A Direct Entry file asks a bank to move money, and is no proof that it did."
    " Import the account's statement.",
    "returns": "This is a Direct Entry returns file. Apply it with `sparelane bank-files returns`.",
}


def _refusal(code: str, detail: str) -> Refusal:
    return Refusal("INVALID_ARGUMENT", code, detail)


class _Reader:
    summary: Summary

    def __init__(self, chooser: Chooser) -> None:
        self.periods: dict[str, tuple[date, date]] = {}
        self._chooser = chooser

    def chunks(self, file: BinaryIO) -> Iterator[list[tuple[object, ...]]]:
        rows, weight, number = [], 0, 0
        for item in read_statement(file):
            if isinstance(item, Summary):
                self.summary = item
            elif isinstance(item, Start):
                if why := _NOT_STATEMENTS.get(KINDS[item.format]):
                    raise _refusal("NOT_A_STATEMENT", why)
                start = item
                _check_currency(item)
            elif isinstance(item, End):
                if item.as_of and (start.account or not self.periods):
                    self._cover(start.account, item.as_of)
            else:
                _check_currency(item)
                number, weight = number + 1, weight + 1 + len(item.transactions)
                account = self._cover(item.account, item.booking_date)
                rows.append(staging.row_of(number, account, start.format, item))
                if weight >= _CHUNK_LINES:
                    yield rows
                    rows, weight = [], 0
        yield rows

    def _cover(self, number: str, day: date) -> str:
        account = self._chooser.choose(number)
        first, last = self.periods.get(account, (day, day))
        self.periods[account] = min(first, day), max(last, day)
        return account


def _check_currency(item: Start | Line) -> None:
    if item.currency not in (None, CURRENCY):
        detail = (
            f"line {item.line_number}: this is in {item.currency}, and the books in {CURRENCY}."
        )
        raise _refusal("WRONG_CURRENCY", detail)
    if isinstance(item, Line) and abs(item.amount_minor) > _CENTS_MAX:
        raise _refusal("AMOUNT_TOO_LARGE", f"line {item.line_number}: the amount is too large.")


def _check_totals(summary: Summary, statement: Statement) -> None:
    if summary.credits_minor + summary.debits_minor > _CENTS_MAX:
        raise _refusal("AMOUNT_TOO_LARGE", "The lines add up to more than the books can hold.")
    if summary.control_totals_agree is False and not statement.override_reason:
        first = summary.disagreements[0]
        detail = (
            f"The file fails its control totals. line {first.line_number}: {first.message}."
            " To import it all the same, override that with a reason."
        )
        raise _refusal("CONTROL_TOTALS_DIFFER", detail)


async def _gather(tx: Tx, statement: Statement, file: BinaryIO) -> str:
    digest, c = hashlib.sha256(), PARTS.c
    while (start := file.tell()) < statement.size_bytes:
        part = sa.select(c.content).where(c.statement_id == statement.id, c.start == start)
        file.write(content := (await tx.db.execute(part)).scalar_one())
        digest.update(content)
    return digest.hexdigest()


async def read(tx: Tx, statement: Statement) -> Statement:
    """Raises Refusal, having changed nothing."""
    await store.take_turn(tx, "importing")
    # A reader may have to go through the whole file before it gives a line.
    await tx.db.exec_driver_sql("SET LOCAL idle_in_transaction_session_timeout = '15min'")
    loaded = {account.id: account for account in await ACCOUNTS.select(tx)}
    chooser = Chooser(loaded.values(), statement.account, is_new=statement.new_account)
    reader = _Reader(chooser)
    await staging.begin(tx)
    with tempfile.TemporaryFile() as file:
        digest = await _gather(tx, statement, file)
        chunks = reader.chunks(file)
        try:
            while rows := await asyncio.to_thread(next, chunks, None):
                await staging.add(tx, rows)
        except StatementError as error:
            raise _refusal("UNREADABLE_FILE", f"{error}.") from None
    _check_totals(summary := reader.summary, statement)

    await ACCOUNTS.save(tx, chooser.accounts, loaded=loaded)
    periods = reader.periods.items() if summary.kind == "statement" else ()
    return replace(
        statement,
        state="MATCHING",
        digest=digest,
        format=summary.format,
        accounts=chooser.chosen,
        periods=tuple((account, *days) for account, days in periods),
        control_totals_agree=summary.control_totals_agree,
        entries=summary.entries,
        new_lines=await staging.keep_new(tx, statement.id, summary.format),
    )
