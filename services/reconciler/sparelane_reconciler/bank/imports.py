"""An import's life: its parts arrive, it is read, and its lines are matched a batch at a time."""

from collections import Counter
from typing import Final

import sqlalchemy as sa

from sparelane.calendar import DAY
from sparelane.core.v1.core_pb2 import Event
from sparelane.ids import new_id
from sparelane.messages import to_message
from sparelane.reconciler.v1 import statements_pb2 as pb
from sparelane.refusal import Refusal, not_found
from sparelane.rows import replace
from sparelane.runtime.database import Tx
from sparelane.runtime.writes import Command
from sparelane.statements.text import FILE_BYTES_MAX, TOO_LARGE
from sparelane_reconciler.bank import reading, store
from sparelane_reconciler.bank.expecting import day_of
from sparelane_reconciler.bank.matching import matching, note_overdue
from sparelane_reconciler.bank.records import Part, Statement
from sparelane_reconciler.bank.store import ACCOUNTS, LINES, PARTS, STATEMENTS

_BATCH_LINES: Final = 2_000


async def upload(
    tx: Tx, commands: list[Command[pb.UploadStatementRequest]]
) -> list[pb.Statement | Refusal]:
    # One that is being read stays locked for long, and takes no more parts.
    named = await STATEMENTS.by_id(tx, (command.request.id for command in commands))
    waiting = (each.id for each in named.values() if each.state == "UPLOADING")
    loaded = await STATEMENTS.by_id(tx, waiting, lock=True)
    statements, parts = dict(loaded), []

    def add(request: pb.UploadStatementRequest, person: str) -> pb.Statement | Refusal:
        if request.id and request.id not in named:
            return not_found("statement", request.id)
        statement = statements.get(request.id) if request.id else _begin(tx, request, person)
        if not statement or statement.state != "UPLOADING" or statement.uploaded_by != person:
            detail = "The upload has ended, or is someone else's. Begin another."
            return Refusal("FAILED_PRECONDITION", "UPLOAD_ENDED", detail)
        if request.offset != statement.size_bytes:
            detail = f"offset: {statement.size_bytes} bytes have arrived."
            return Refusal("FAILED_PRECONDITION", "WRONG_OFFSET", detail)
        if (size := statement.size_bytes + len(content := request.content)) > FILE_BYTES_MAX:
            return Refusal("INVALID_ARGUMENT", "FILE_TOO_LARGE", f"content: {TOO_LARGE}.")
        if content:
            parts.append(Part(statement_id=statement.id, start=request.offset, content=content))
        statement = replace(statement, size_bytes=size)
        if request.is_last:
            statement = replace(statement, state="READING", work_at=tx.now)
        statements[statement.id] = statement
        return to_message(pb.Statement, statement)

    results = [add(command.request, command.caller.person) for command in commands]
    await STATEMENTS.save(tx, statements, loaded=loaded)
    await PARTS.insert(tx, parts)
    return results


def _begin(tx: Tx, request: pb.UploadStatementRequest, person: str) -> Statement:
    return Statement(
        id=new_id("stm"),
        uploaded_by=person,
        created_at=tx.now,
        account=request.account.strip(),
        new_account=request.new_account,
        override_reason=request.override_reason.strip(),
        work_at=tx.now + DAY,
    )


async def work(tx: Tx, due: list[Statement]) -> None:
    """One step of the oldest."""
    statement = min(due, key=lambda each: each.id)
    if statement.state == "MATCHING":
        statement = await _match(tx, statement)
    else:
        statement = await _read(tx, statement)
        await tx.db.execute(sa.delete(PARTS.sql).where(PARTS.c.statement_id == statement.id))
    await STATEMENTS.update(tx, [statement])


async def _read(tx: Tx, statement: Statement) -> Statement:
    code, detail = "UPLOAD_ABANDONED", "Its last part did not come within a day."
    if statement.state == "READING":
        try:
            return await reading.read(tx, statement)
        except Refusal as refusal:
            code, detail = refusal.code, refusal.detail.replace("\0", " ")
    return replace(statement, state="REFUSED", code=code, detail=detail, work_at=None)


async def _match(tx: Tx, statement: Statement) -> Statement:
    await store.take_turn(tx)
    # Statistics lag behind an import, and a plan that sorts would read all the rest each time.
    await tx.db.exec_driver_sql("SET LOCAL enable_bitmapscan = off")
    rest = LINES.query(store.of_statement(statement.id, statement.last_line))
    lines = await LINES.fetch(tx, rest.limit(_BATCH_LINES))
    await tx.db.exec_driver_sql("SET LOCAL enable_bitmapscan TO DEFAULT")
    if not lines:
        return await _finish(tx, statement)
    async with matching(tx, lines) as batch:
        await batch.match()
    states = Counter(batch.matcher.lines[line.id].state for line in lines)
    return replace(
        statement,
        last_line=lines[-1].id,
        matched=statement.matched + states["MATCHED"],
        suggested=statement.suggested + states["SUGGESTED"],
        unmatched=statement.unmatched + states["UNMATCHED"],
    )


async def _finish(tx: Tx, statement: Statement) -> Statement:
    """Only now does it count as evidence of what the bank lacks."""
    accounts = await ACCOUNTS.by_id(tx, statement.accounts, lock=True)
    for name, first, last in statement.periods:
        old, last = accounts[name], min(last, day_of(tx.now))
        first, last = min(first, old.first_day or first), max(last, old.last_day or last)
        accounts[name] = replace(old, first_day=first, last_day=last)
    await ACCOUNTS.update(tx, accounts.values())
    if await note_overdue(tx):
        return statement
    statement = replace(statement, state="IMPORTED", work_at=None)
    told = to_message(pb.Statement, statement, accounts=(), override_reason="")
    tx.emit("statement.imported", told, Event(subject_id=statement.id))
    return statement
