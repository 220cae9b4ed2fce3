"""What a person records of a file, and how its lines and their payments follow."""

from collections.abc import Iterable, Sequence
from functools import partial
from typing import Any, Final

from sparelane.calendar import SYDNEY, Calendar
from sparelane.core.v1.core_pb2 import Event
from sparelane.messages import timestamp, to_message
from sparelane.money import dollars
from sparelane.payments.v1 import bank_files_pb2 as pb
from sparelane.payments.v1.payments_pb2 import Observation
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
from sparelane.runtime.database import Tx
from sparelane.runtime.merchants import read_calendar
from sparelane.runtime.tables import any_of
from sparelane.runtime.timers import BATCH_SIZE_MAX
from sparelane.runtime.writes import Command

_REVIVED: Final = "CANCELLED_FILE_LODGED"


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
    calendar = await read_calendar(tx)
    behind = [file for file in files if (file.state, trigger) in MOVES]
    await FILES.update(
        tx, [move(tx, calendar, file, trigger, person=person, evidence=evidence) for file in behind]
    )


def wrong_state(file: BankFile) -> Refusal:
    detail = f"The file is {file.state}."
    if file.state == "LODGED":
        detail += " It can be cancelled only if the bank has refused all of it."
    return Refusal("FAILED_PRECONDITION", f"BANK_FILE_{file.state}", detail)


def arrive(tx: Tx, calendar: Calendar, file: BankFile, state: State) -> BankFile:
    """Tells of the new state, and closes the cases of the old one."""
    if file.state in LATE and not file.overdue_at:
        tx.clear_case(LATE[file.state].case, file.id, file)
    if file.state == "LODGED" and file.cancelled_at:
        tx.clear_case(_REVIVED, file.id, file)
    late = LATE.get(state)
    overdue_at = morning_after(calendar, bank_day(file), late.banking_days) if late else None
    file = replace(file, state=state, overdue_at=overdue_at)
    tx.emit(f"bank_file.{state.lower()}", file_message(file, note=""), file)
    if state == "LODGED" and file.cancelled_at:
        detail = "A cancelled file has reached the bank. None is issued until it is confirmed."
        tx.raise_case(_REVIVED, file.id, file, detail, file.total_cents)
    return file


def move(
    tx: Tx, calendar: Calendar, file: BankFile, trigger: Trigger, *, person: str, evidence: str
) -> BankFile:
    state = MOVES[file.state, trigger]
    file = replace(file, note=f"{person}: {evidence}", work_at=tx.now, last_line=0)
    if state == "CANCELLED":
        file = replace(file, cancelled_by=person, cancelled_at=tx.now)
    elif file.state != "LODGED":
        file = replace(file, lodged_by=person, lodged_at=tx.now)
    if state == "CONFIRMED":
        eligible_at = hold_ends_at(calendar, file)
        file = replace(file, confirmed_by=person, confirmed_at=tx.now, eligible_at=eligible_at)
    return arrive(tx, calendar, file, state)


async def change_files(
    trigger: Trigger, tx: Tx, commands: Sequence[Command[Any]]
) -> list[pb.BankFile | Refusal]:
    loaded = await FILES.by_id(tx, (command.request.id for command in commands), lock=True)
    files, calendar = dict(loaded), await read_calendar(tx)

    def change(request: Any, person: str) -> pb.BankFile | Refusal:
        if not (file := files.get(request.id)):
            return not_found("bank_file", request.id)
        asked: Trigger = "refuse" if getattr(request, "refused_by_bank", False) else trigger
        if (file.state, asked) not in MOVES:
            return wrong_state(file)
        if asked == "confirm" and tx.now.astimezone(SYDNEY).date() < file.processing_date:
            detail = f"The bank is not to process the file until {file.processing_date}."
            return Refusal("FAILED_PRECONDITION", "BANK_FILE_NOT_DUE", detail)
        files[file.id] = move(tx, calendar, file, asked, person=person, evidence=request.evidence)
        return file_message(files[file.id])

    results = [change(command.request, command.caller.person) for command in commands]
    await FILES.save(tx, files, loaded=loaded)
    return results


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
