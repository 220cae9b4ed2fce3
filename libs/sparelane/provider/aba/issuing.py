"""Puts queued lines into a file, a batch at a time, if the authority for each still holds."""

from collections.abc import Mapping, Sequence
from datetime import datetime
from functools import partial
from typing import Final, Generic

from sparelane.calendar import SYDNEY, at_hour
from sparelane.ids import new_id
from sparelane.payments.v1 import bank_files_pb2 as pb
from sparelane.payments.v1.payments_pb2 import Observation
from sparelane.provider import pauses
from sparelane.provider.aba import moves, writing
from sparelane.provider.aba.adapter import BankFiles
from sparelane.provider.aba.file import (
    ID_KINDS,
    BankFile,
    Direction,
    Line,
    State,
    name_of,
    processing_date,
    reference_of,
)
from sparelane.provider.aba.queue import clear_if_caught_up
from sparelane.provider.aba.store import FILES, IS_QUEUED, LINES, Contents, first_lines
from sparelane.provider.bank_accounts import Vault
from sparelane.provider.desk import Owner
from sparelane.provider.observe import Heard, observe
from sparelane.provider.payment import LIVE, P
from sparelane.refusal import Refusal
from sparelane.rows import replace
from sparelane.runtime.database import Tx
from sparelane.runtime.merchants import read_calendar
from sparelane.runtime.parking import frozen
from sparelane.runtime.service import Service
from sparelane.runtime.timers import BATCH_SIZE_MAX
from sparelane.runtime.validation import invalid
from sparelane.runtime.writes import Command

Commands = list[Command[pb.IssueBankFileRequest]]

# The transaction codes of a file's lines, and of its balancing record.
_CODES: Final[Mapping[Direction, tuple[int, int]]] = {
    "debit": (writing.DEBIT, writing.CREDIT),
    "credit": (writing.CREDIT, writing.DEBIT),
}


class Issuer(Generic[P]):
    def __init__(
        self, service: Service, owner: Owner[P], direction: Direction, banks: Sequence[BankFiles]
    ) -> None:
        self._service = service
        self._owner = owner
        self._direction = direction
        self._banks = {b.name: (b.options, s) for b in banks if (s := b.sender(direction))}
        self._vault = Vault(service)
        self._contents = Contents(service)

    async def issue(self, tx: Tx, commands: Commands) -> list[pb.BankFile | Refusal]:
        return [
            await self._begin(tx, each.request.provider, each.caller.person) for each in commands
        ]

    async def _begin(self, tx: Tx, wanted: str, person: str) -> pb.BankFile | Refusal:
        names = [name for name in self._banks if wanted in ("", name)]
        if len(names) != 1:
            listed = ", ".join(self._banks) or "there is none"
            return invalid([f"provider: name a profile for {self._direction} files ({listed})"])
        (name,) = names
        if await pauses.paused(tx, [pauses.ALL]):
            return pauses.refusal()
        # Locked, so that a file which is being revived sees this one, or is seen here.
        once_cancelled = await FILES.lock(tx, FILES.c.cancelled_at.is_not(None))
        if revived := [file.id for file in once_cancelled if file.is_revived]:
            detail = f"File {revived[0]} was lodged though cancelled. Confirm it first."
            return Refusal("FAILED_PRECONDITION", "CANCELLED_FILE_LODGED", detail)
        if not await first_lines(tx, 1, IS_QUEUED, LINES.c.provider == name, lock=False):
            detail = f"No {self._direction} waits for a file."
            return Refusal("FAILED_PRECONDITION", "NOTHING_QUEUED", detail)

        options, sender = self._banks[name]
        day = processing_date(await read_calendar(tx), options.cut_off, now=tx.now)
        file = BankFile(
            id=new_id(ID_KINDS[self._direction]),
            provider=name,
            processing_date=day,
            cut_off_at=datetime.combine(day, options.cut_off, SYDNEY),
            return_days=options.return_days,
            issued_by=person,
            created_at=tx.now,
            work_at=tx.now,
        )
        await FILES.insert(tx, [file])
        header = writing.header(sender, name_of(file.id), file.processing_date)
        await self._contents.append(tx, file.id, [header])
        return moves.file_message(file)

    async def work(self, tx: Tx, due: list[BankFile]) -> None:
        """One batch of one file, so that no transaction grows with the file."""
        file = due[0]
        if file.state == "PREPARING":
            file = await self._fill(tx, file)
        else:
            file = await moves.follow(self._owner, tx, file, holds_funds=self._direction == "debit")
        await FILES.update(tx, [file])

    async def _fill(self, tx: Tx, file: BankFile) -> BankFile:
        options, sender = self._banks[file.provider]
        rest = (IS_QUEUED, LINES.c.provider == file.provider, LINES.c.id > file.last_line)
        lines = await first_lines(tx, BATCH_SIZE_MAX, *rest)
        payments, objections = await self._check(tx, file, lines)
        code, _ = _CODES[self._direction]
        count, cents = file.line_count, file.total_cents
        filed, withdrawn, records = list[Line](), list[Line](), list[str]()
        is_full = False
        for line in (each for each in lines if each.payment_id in payments):
            if objections.get(line.payment_id):
                withdrawn.append(replace(line, state="WITHDRAWN", overdue_at=None))
                continue
            has_room = count + options.balancing_record < options.lines_max
            if is_full := not has_room or cents + line.amount_cents > writing.CENTS_MAX:
                break
            count, cents = count + 1, cents + line.amount_cents
            filed.append(replace(line, state="FILED", file_id=file.id, overdue_at=None))
            account = self._vault.open(payments[line.payment_id].destination)
            records.append(writing.detail(sender, code, account, line.amount_cents, line.reference))

        await LINES.update(tx, filed + withdrawn)
        moves.tell_of_lines(tx, "bank_lines.filed", filed)
        said = partial(Observation, state="cancelled", source="provider_query")
        heard = [
            Heard(said(payment_id=w.payment_id, code=objections[w.payment_id])) for w in withdrawn
        ]
        await observe(tx, self._owner, heard)
        await self._contents.append(tx, file.id, records)
        file = replace(
            file,
            line_count=count,
            total_cents=cents,
            withdrawn_count=file.withdrawn_count + len(withdrawn),
            is_full=is_full,
        )
        if is_full or len(lines) < BATCH_SIZE_MAX:
            return await self._finish(tx, file)
        return replace(file, last_line=lines[-1].id)

    async def _check(
        self, tx: Tx, file: BankFile, lines: list[Line]
    ) -> tuple[dict[str, P], dict[str, str]]:
        """The payments that can be decided now, which stay locked, and why some must not go."""
        held = await frozen(tx) | await pauses.paused(tx, {line.merchant_id for line in lines})
        lines = [line for line in lines if held.isdisjoint((line.subject_id, line.merchant_id))]
        async with self._owner.desk(tx, (line.subject_id for line in lines)) as desk:
            desk.effective_at = max(tx.now, at_hour(file.processing_date, 0, SYDNEY))
            payments = [desk.payments[line.payment_id] for line in lines]
            # The others have yet to hear that they are queued.
            pending = [payment for payment in payments if payment.status == "PENDING"]
            objections = dict(await self._owner.objections(desk, pending))
        ended = [payment for payment in payments if payment.status not in LIVE]
        objections |= {payment.id: "ALREADY_DECIDED" for payment in ended}
        return {payment.id: payment for payment in pending + ended}, objections

    async def _finish(self, tx: Tx, file: BankFile) -> BankFile:
        options, sender = self._banks[file.provider]
        code, opposite = _CODES[self._direction]
        records, totals = [], {code: file.total_cents, opposite: 0}
        if options.balancing_record:
            totals[opposite] = file.total_cents
            reference = reference_of(file.id, self._direction)
            records = [writing.detail(sender, opposite, sender.account, totals[code], reference)]
        end = writing.trailer(
            credits_cents=totals[writing.CREDIT],
            debits_cents=totals[writing.DEBIT],
            count=file.line_count + len(records),
        )
        await self._contents.append(tx, file.id, [*records, end])
        await clear_if_caught_up(tx, file.provider, self._direction)
        state: State = "ISSUED" if file.line_count else "EMPTY"
        return moves.arrive(tx, await read_calendar(tx), replace(file, work_at=None), state)
