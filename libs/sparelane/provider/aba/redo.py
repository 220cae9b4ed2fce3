"""Puts back the files that a restore has lost, so that no line in one is ever issued again."""

import sqlalchemy as sa

from sparelane.calendar import SYDNEY
from sparelane.core.v1.core_pb2 import Event
from sparelane.messages import data_of, from_message, instant
from sparelane.payments.v1 import bank_files_pb2 as pb
from sparelane.provider.aba.adapter import BankFiles
from sparelane.provider.aba.file import FOLLOWERS, LATE, BankFile, Line, bank_day, morning_after
from sparelane.provider.aba.store import FILES, LINES
from sparelane.provider.desk import Owner
from sparelane.provider.payment import P
from sparelane.provider.profiles import Providers
from sparelane.rows import replace
from sparelane.runtime.database import Tx
from sparelane.runtime.merchants import read_calendar


async def redo_files(tx: Tx, events: list[Event]) -> None:
    loaded = await FILES.by_id(tx, (event.subject_id for event in events))
    files = dict(loaded)
    for told in (data_of(event, pb.BankFile) for event in events):
        known = files.get(told.id)
        files[told.id] = from_message(
            BankFile,
            told,
            repeats=tuple(told.repeats),
            # `finish` fills in what the profile says of a file that was lost whole.
            cut_off_at=known.cut_off_at if known else instant(told.created_at),
            return_days=known.return_days if known else 0,
            work_at=tx.now if pb.BankFile.State.Name(told.state) in FOLLOWERS else None,
        )
    await FILES.save(tx, files, loaded=loaded)


async def redo_lines(owner: Owner[P], tx: Tx, events: list[Event]) -> None:
    told = [line for event in events for line in data_of(event, pb.BankLines).lines]
    payments = await owner.table.by_id(tx, (line.payment_id for line in told))
    lines = {
        each.payment_id: from_message(Line, each, subject_id=payments[each.payment_id].subject_id)
        for each in told
    }
    changes = ", ".join(f"{name} = excluded.{name}" for name in ("state", "file_id", "return_code"))
    await LINES.insert(
        tx, lines.values(), on_conflict=f"(payment_id) DO UPDATE SET {changes}, overdue_at = NULL"
    )


async def finish(owner: Owner[P], providers: Providers, tx: Tx) -> None:
    calendar = await read_calendar(tx)
    for bank in (each for each in providers.by_name.values() if isinstance(each, BankFiles)):
        await _queue_again(owner, bank, tx)
        await _close_unfinished(bank, tx)
        files = []
        for file in await FILES.select(tx, FILES.c.provider == bank.name):
            if not file.return_days:
                file = replace(file, **bank.terms_of_file(file.processing_date))
            if (late := LATE.get(file.state)) and not file.overdue_at:
                day = bank_day(calendar, file)
                file = replace(file, overdue_at=morning_after(calendar, day, late.banking_days))
            files.append(file)
        await FILES.update(tx, files)


async def _queue_again(owner: Owner[P], bank: BankFiles, tx: Tx) -> None:
    """The payments that were waiting for a file, and whose lines are gone."""
    c = owner.table.c
    has_line = sa.exists().where(LINES.c.payment_id == c.id)
    waiting = await owner.table.select(
        tx, c.provider == bank.name, c.status == "PENDING", ~has_line
    )
    await bank.queue(tx, waiting)


async def _close_unfinished(bank: BankFiles, tx: Tx) -> None:
    """A file whose end nobody heard of may be at the bank all the same. A person has to say."""
    c = LINES.c
    finished = sa.select(FILES.c.id).where(FILES.c.state != "PREPARING")
    query = sa.select(c.file_id, sa.func.count(), sa.func.sum(c.amount_cents)).where(
        c.provider == bank.name, c.file_id != "", c.file_id.not_in(finished)
    )
    filled = {
        key: (count, int(cents))
        for key, count, cents in await tx.db.execute(query.group_by(c.file_id))
    }
    theirs = (FILES.c.provider == bank.name) & (FILES.c.state == "PREPARING")
    await tx.db.execute(sa.delete(FILES.sql).where(theirs))
    today = tx.now.astimezone(SYDNEY).date()
    files = [
        BankFile(
            id=key,
            provider=bank.name,
            processing_date=today,
            issued_by="",
            created_at=tx.now,
            state="ISSUED",
            line_count=count,
            total_cents=cents,
            work_at=None,
            **bank.terms_of_file(today),
        )
        for key, (count, cents) in filled.items()
    ]
    await FILES.insert(tx, files)
