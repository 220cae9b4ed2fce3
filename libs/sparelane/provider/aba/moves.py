"""What a person records of a file, and how its lines and their payments follow."""

from collections.abc import Iterable, Sequence
from functools import partial
from typing import Any, Generic

import sqlalchemy as sa

from sparelane.calendar import SYDNEY, Calendar
from sparelane.core.v1.core_pb2 import Event
from sparelane.messages import timestamp, to_message
from sparelane.money import dollars
from sparelane.payments.v1 import bank_files_pb2 as pb
from sparelane.payments.v1.payments_pb2 import Observation
from sparelane.provider.aba import repeats
from sparelane.provider.aba.file import (
    FOLLOWERS,
    LATE,
    MOVES,
    SAYS,
    STATEMENT,
    BankFile,
    Line,
    State,
    Trigger,
    bank_day,
    hold_ends_at,
    morning_after,
)
from sparelane.provider.aba.store import FILES, LINES, first_lines
from sparelane.provider.desk import Owner
from sparelane.provider.observe import Heard, observe
from sparelane.provider.payment import P
from sparelane.refusal import Refusal, not_found
from sparelane.rows import replace
from sparelane.runtime.auth import Caller
from sparelane.runtime.database import Tx
from sparelane.runtime.merchants import read_calendar
from sparelane.runtime.tables import any_of
from sparelane.runtime.timers import BATCH_SIZE_MAX
from sparelane.runtime.writes import Command


def file_message(file: BankFile, **given: object) -> pb.BankFile:
    return to_message(pb.BankFile, file, **given)


def tell_of_lines(tx: Tx, event_type: str, lines: Sequence[Line]) -> None:
    """So that the reconciler knows them in a statement."""
    for start in range(0, len(lines), BATCH_SIZE_MAX):
        some = lines[start : start + BATCH_SIZE_MAX]
        told = pb.BankLines(lines=[to_message(pb.BankLine, line) for line in some])
        tx.emit(event_type, told, Event(subject_id=some[0].file_id))


async def presume(
    tx: Tx, files: Iterable[BankFile], trigger: Trigger, *, person: str, evidence: str
) -> None:
    """Makes the move for each locked file that has yet to make it."""
    for file_id in [file.id for file in files if (file.state, trigger) in MOVES]:
        # One file's move may have marked the next.
        (file,) = await FILES.select(tx, FILES.c.id == file_id)
        await move(tx, file, trigger, person=person, evidence=evidence)


def wrong_state(file: BankFile) -> Refusal:
    detail = f"The file is {file.state}."
    if file.state == "LODGED":
        detail += " It can be cancelled only if the bank has refused all of it."
    return Refusal("FAILED_PRECONDITION", f"BANK_FILE_{file.state}", detail)


def arrive(tx: Tx, calendar: Calendar, file: BankFile, state: State) -> BankFile:
    """Tells of the new state, and closes the cases of the old one."""
    if file.state in LATE and not file.overdue_at:
        tx.clear_case(LATE[file.state].case, file.id, file)
    if state not in ("ISSUED", "LODGED") and (file.repeats or file.is_revived):
        tx.clear_case(repeats.CASE, file.id, file)
        file = replace(file, repeats=())
    late, day = LATE.get(state), bank_day(calendar, file)
    overdue_at = morning_after(calendar, day, late.banking_days) if late else None
    file = replace(file, state=state, overdue_at=overdue_at)
    tx.emit(f"bank_file.{state.lower()}", file_message(file, note=""), file)
    return file


async def move(tx: Tx, file: BankFile, trigger: Trigger, *, person: str, evidence: str) -> BankFile:
    """The file must be locked. It is stored, and so are the marks on any that repeat it."""
    calendar, was, state = await read_calendar(tx), file.state, MOVES[file.state, trigger]
    file = replace(file, note=f"{person}: {evidence}", work_at=tx.now, last_line=0)
    file = replace(file, refusal_by="", refusal_hands=(), refusal_evidence="")
    if file.is_revived and state == "CANCELLED":
        await repeats.unmark(tx, file)
    if state != "CANCELLED" and was != "LODGED":
        file = replace(file, lodged_by=person, lodged_at=tx.now)
    if state == "CONFIRMED":
        eligible_at = hold_ends_at(calendar, file)
        file = replace(file, confirmed_by=person, confirmed_at=tx.now, eligible_at=eligible_at)
    if state == "CANCELLED":
        file = replace(file, cancelled_by=person, cancelled_at=tx.now)
    file = arrive(tx, calendar, file, state)
    await FILES.update(tx, [file])

    repeating = await repeats.mark(tx, file) if was == "CANCELLED" else []
    if (was, state) == ("CANCELLED", "LODGED"):
        detail = "A cancelled file has reached the bank. None is issued until it is confirmed."
        if repeating:
            detail += f" These may repeat its payments: {', '.join(repeating)}."
        tx.raise_case(repeats.CASE, file.id, file, detail, file.total_cents)
    return file


class Recorder(Generic[P]):
    def __init__(self, owner: Owner[P], approval_above_cents: int) -> None:
        self._payments = owner.table
        self._approval_above_cents = approval_above_cents

    async def change_files(
        self, trigger: Trigger, tx: Tx, commands: Sequence[Command[Any]]
    ) -> list[pb.BankFile | Refusal]:
        changed = [await self._change(tx, trigger, c.request, c.caller) for c in commands]
        return [each if isinstance(each, Refusal) else file_message(each) for each in changed]

    async def _change(
        self, tx: Tx, trigger: Trigger, request: Any, caller: Caller
    ) -> BankFile | Refusal:
        if not (file := (await FILES.by_id(tx, [request.id], lock=True)).get(request.id)):
            return not_found("bank_file", request.id)
        asked: Trigger = "refuse" if getattr(request, "refused_by_bank", False) else trigger
        if (file.state, asked) not in MOVES:
            return wrong_state(file)
        if asked == "confirm" and tx.now.astimezone(SYDNEY).date() < file.processing_date:
            detail = f"The bank is not to process the file until {file.processing_date}."
            return Refusal("FAILED_PRECONDITION", "BANK_FILE_NOT_DUE", detail)
        is_warned = trigger == "cancel" or getattr(request, "despite_repeats", False)
        if file.state == "ISSUED" and file.repeats and not is_warned:
            return repeats.refusal(file)
        if trigger == "cancel" and await self._is_processed(tx, file):
            detail = "A line has been paid or returned, so the bank has processed it. Confirm it."
            return Refusal("FAILED_PRECONDITION", "BANK_FILE_PROCESSED", detail)

        evidence = request.evidence
        is_large = file.total_cents > self._approval_above_cents
        if (file.state, asked) == ("LODGED", "refuse") and is_large:
            if not file.refusal_by:
                file = replace(
                    file,
                    refusal_by=caller.person,
                    refusal_hands=caller.hands,
                    refusal_evidence=evidence,
                )
                await FILES.update(tx, [file])
                return file
            if not caller.is_other_than(file.refusal_hands):
                detail = f"Someone other than {file.refusal_by} must also record the refusal."
                return Refusal("PERMISSION_DENIED", "SECOND_PERSON_REQUIRED", detail)
            evidence += f" (after {file.refusal_by}: {file.refusal_evidence})"
        return await move(tx, file, asked, person=caller.person, evidence=evidence)

    async def _is_processed(self, tx: Tx, file: BankFile) -> bool:
        line, payment = LINES.c, self._payments.c
        shown = (line.state == "RETURNED") | any_of(payment.status, ("SUCCEEDED", "RETURNED"))
        query = sa.select(line.id).where(line.file_id == file.id, payment.id == line.payment_id)
        return await tx.db.scalar(query.where(shown).limit(1)) is not None


async def follow(owner: Owner[P], tx: Tx, file: BankFile, *, holds_funds: bool) -> BankFile:
    """Brings the next batch of its lines into the file's state."""
    behind, state = FOLLOWERS[file.state]
    c = LINES.c
    rest = (c.file_id == file.id, c.id > file.last_line, any_of(c.state, behind))
    lines = await first_lines(tx, BATCH_SIZE_MAX, *rest)
    await LINES.update(tx, [replace(line, state=state) for line in lines])
    said = partial(
        Observation,
        state=SAYS[state],
        source="statement" if file.confirmed_by == STATEMENT else "operator",
        code=f"FILE_{file.state}",
        note=f"{file.id}. {file.note}",
        eligible_at=timestamp(file.eligible_at) if holds_funds and file.eligible_at else None,
    )
    # Only the lodging of a cancelled file raises a doubt, and its next move settles that.
    settles = "" if file.state == "LODGED" else "pending"
    await observe(tx, owner, [Heard(said(payment_id=e.payment_id), None, settles) for e in lines])
    if len(lines) < BATCH_SIZE_MAX:
        return replace(file, work_at=None)
    return replace(file, last_line=lines[-1].id)


async def note_overdue(tx: Tx, due: list[BankFile]) -> None:
    await FILES.update(tx, [replace(file, overdue_at=None) for file in due])
    for file in due:
        case, _, why = LATE[file.state]
        detail = f"The file of {dollars(file.total_cents)} for {file.processing_date} {why}"
        tx.raise_case(case, file.id, file, detail, file.total_cents)
