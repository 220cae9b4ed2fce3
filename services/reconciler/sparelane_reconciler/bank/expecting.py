"""Notes what the bank should show, and matches it if the statement came first."""

from collections.abc import Collection
from datetime import date, datetime
from typing import Final

from sparelane.calendar import SYDNEY, Calendar
from sparelane.core.v1.core_pb2 import Event
from sparelane.ledger.v1.ledger_pb2 import BankPostings
from sparelane.messages import data_of, instant, optional_instant
from sparelane.payments.v1.bank_files_pb2 import BankFile, BankLine, BankLines
from sparelane.payments.v1.corrections_pb2 import Correction
from sparelane.provider.aba.file import Direction, name_of, reference_of
from sparelane.rows import replace
from sparelane.runtime.database import Tx
from sparelane.runtime.tables import any_of
from sparelane_reconciler.bank import store
from sparelane_reconciler.bank.clues import clue_of
from sparelane_reconciler.bank.matcher import return_of
from sparelane_reconciler.bank.matching import matching, no_longer_overdue, note_overdue
from sparelane_reconciler.bank.records import Expected
from sparelane_reconciler.bank.store import EXPECTED

# Direct Entry takes one or two.
_BANKING_DAYS: Final = 3


def day_of(at: datetime) -> date:
    return at.astimezone(SYDNEY).date()


def due_day(day: date) -> date:
    return Calendar().add_banking_days(day, _BANKING_DAYS)


async def expect(tx: Tx, items: Collection[Expected]) -> None:
    if items:
        await store.take_turn(tx)
        await EXPECTED.insert(tx, items, on_conflict="DO NOTHING")
        await _look_back(tx, items)


async def _look_back(tx: Tx, items: Collection[Expected]) -> None:
    named = {clue for item in items for clue in (item.clue, item.other_clue) if clue}
    if lines := await store.lines_by_clue(tx, named) + await store.lines_by_amount(tx, items):
        async with matching(tx, sorted(lines, key=lambda line: line.id)) as work:
            await work.match()
    while await note_overdue(tx, any_of(EXPECTED.c.id, (item.id for item in items))):
        pass


async def note_postings(tx: Tx, events: list[Event]) -> None:
    """Top-ups, funding and adjustments."""
    items: list[Expected] = []
    for event in events:
        day = day_of(instant(event.occurred_at))
        due = due_day(day)
        items += (
            Expected(
                id=each.id,
                kind=each.kind,
                amount_cents=each.amount_cents,
                reference=each.reference,
                clue=clue_of(each.reference),
                day=day,
                due_day=due,
            )
            for each in data_of(event, BankPostings).postings
        )
    await expect(tx, items)


async def note_bank_files(direction: Direction, tx: Tx, events: list[Event]) -> None:
    await store.take_turn(tx)
    sign, returned = 1 if direction == "debit" else -1, list[BankLine]()
    for event in events:
        day = day_of(instant(event.occurred_at))
        if event.type == "bank_lines.filed":
            lines = data_of(event, BankLines).lines
            await expect(tx, [_of_line(line, sign, day) for line in lines])
        elif event.type == "bank_lines.returned":
            returned += data_of(event, BankLines).lines
        elif (file := data_of(event, BankFile)).total_cents:
            await _follow_file(tx, file, direction, sign)
    # Declined or taken back, the ledger has neither; and the bank shows both.
    booked = await _book(tx, [line.reference for line in returned])
    today = day_of(tx.now)
    await expect(tx, [replace(return_of(e, today), due_day=due_day(today)) for e in booked])


async def note_corrections(tx: Tx, events: list[Event]) -> None:
    """A payout or refund that an operator says has arrived has left the ledger's `bank`."""
    told = [data_of(event, Correction) for event in events]
    await store.take_turn(tx)
    await _book(
        tx, [reference_of(e.payment_id, "credit") for e in told if e.new_state == "SUCCEEDED"]
    )


async def _book(tx: Tx, references: list[str]) -> list[Expected]:
    items = [replace(e, is_booked=True) for e in (await EXPECTED.by_id(tx, references)).values()]
    await EXPECTED.update(tx, items)
    return items


def _of_line(line: BankLine, sign: int, day: date) -> Expected:
    return Expected(
        id=line.reference,
        kind="file_line",
        amount_cents=sign * line.amount_cents,
        reference=line.reference,
        clue=line.reference,
        day=day,
        provider=line.provider,
        file_id=line.file_id,
        is_booked=False,
    )


async def _follow_file(tx: Tx, file: BankFile, direction: Direction, sign: int) -> None:
    day = date.fromisoformat(file.processing_date)
    if lodged_at := optional_instant(file, "lodged_at"):
        day = max(day, day_of(lodged_at))
    loaded = await EXPECTED.by_id(tx, [file.id])
    item = loaded.get(file.id) or Expected(
        id=file.id,
        kind="file",
        amount_cents=sign * file.total_cents,
        reference=name_of(file.id),
        clue=name_of(file.id),
        # That of its balancing record.
        other_clue=reference_of(file.id, direction),
        day=day,
        provider=file.provider,
        file_id=file.id,
    )
    due = due_day(day) if file.state in (BankFile.LODGED, BankFile.CONFIRMED) else None
    item = replace(item, due_day=due, is_booked=file.state == BankFile.CONFIRMED)
    await EXPECTED.save(tx, {item.id: item if due else no_longer_overdue(tx, item)}, loaded=loaded)
    await _look_back(tx, [item])
