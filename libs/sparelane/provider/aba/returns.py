"""Applies the bank's returns. They are its own word, so no look-up follows."""

import hmac
from collections import Counter
from collections.abc import Sequence
from typing import Generic, NamedTuple

from sparelane.core.v1.core_pb2 import Event
from sparelane.files.direct_entry import Unreadable, account_key
from sparelane.messages import to_message
from sparelane.payments.v1 import bank_files_pb2 as pb
from sparelane.payments.v1.payments_pb2 import Observation
from sparelane.provider.aba import moves, reading
from sparelane.provider.aba.file import RETURN_REASONS, UNSTATED, Direction, Line, direction_of
from sparelane.provider.aba.store import FILES, LINES, RETURNS, Return
from sparelane.provider.bank_accounts import Vault
from sparelane.provider.desk import Owner
from sparelane.provider.observe import Heard, observe
from sparelane.provider.payment import SEALED, P, Payment
from sparelane.refusal import Refusal, not_found
from sparelane.rows import replace
from sparelane.runtime.database import Tx
from sparelane.runtime.service import Service
from sparelane.runtime.tables import any_of
from sparelane.runtime.writes import Command


class Told(NamedTuple):
    reference: str
    code: str
    # A person who types a return in gives neither.
    cents: int | None = None
    accounts: tuple[str, ...] = ()


class Returns(Generic[P]):
    def __init__(self, service: Service, owner: Owner[P], direction: Direction) -> None:
        self._owner = owner
        self._direction = direction
        self._vault = Vault(service)
        self._digest_key = service.secret("bank returns")

    async def import_files(
        self, tx: Tx, commands: list[Command[pb.ImportReturnsRequest]]
    ) -> list[pb.ImportReturnsResponse | Refusal]:
        return [await self._import(tx, command) for command in commands]

    async def _import(
        self, tx: Tx, command: Command[pb.ImportReturnsRequest]
    ) -> pb.ImportReturnsResponse | Refusal:
        try:
            entries = reading.read_returns(command.request.content).entries
        except Unreadable as error:
            return Refusal("INVALID_ARGUMENT", "UNREADABLE_FILE", f"content: {error}")
        if len(entries) > reading.RETURNS_MAX:
            detail = (
                f"content: a request takes {reading.RETURNS_MAX} returns at most."
                " `sparelane bank-files returns` sends a longer file in parts."
            )
            return Refusal("INVALID_ARGUMENT", "TOO_MANY_RETURNS", detail)
        told = [
            Told(reference, entry.return_code, entry.cents, entry.accounts)
            for entry in entries
            if self._is_ours(reference := entry.reference.upper(), is_debit=entry.is_debit)
        ]
        outcomes = await self.hear(tx, told, command.caller.person, "A returns file.")
        return pb.ImportReturnsResponse(**Counter(outcomes), left_out=len(entries) - len(told))

    def _is_ours(self, reference: str, *, is_debit: bool) -> bool:
        return self._direction == (direction_of(reference) or ("debit" if is_debit else "credit"))

    async def return_lines(
        self, tx: Tx, commands: list[Command[pb.ReturnLineRequest]]
    ) -> list[pb.BankLine | Refusal]:
        return [await self._return(tx, each.request, each.caller.person) for each in commands]

    async def _return(
        self, tx: Tx, request: pb.ReturnLineRequest, person: str
    ) -> pb.BankLine | Refusal:
        named, code = LINES.c.reference == request.reference, str(request.return_code)
        if not (found := await LINES.select(tx, named)):
            return not_found("bank_line", request.reference)
        if not found[0].file_id or found[0].return_code not in ("", UNSTATED, code):
            detail = "The line is in no file, or has been returned with another code."
            return Refusal("FAILED_PRECONDITION", f"BANK_LINE_{found[0].state}", detail)
        await self.hear(tx, [Told(request.reference, code)], person, request.evidence)
        return to_message(pb.BankLine, (await LINES.select(tx, named))[0])

    async def hear(self, tx: Tx, told: Sequence[Told], person: str, evidence: str) -> list[str]:
        """What came of each: a field of ImportReturnsResponse."""
        named = any_of(LINES.c.reference, (each.reference for each in told)), LINES.c.file_id != ""
        # Files before lines, as everywhere.
        file_ids = {line.file_id for line in await LINES.select(tx, *named)}
        files = await FILES.by_id(tx, file_ids, lock=True)
        lines = {each.reference: each for each in await LINES.lock(tx, *named)}
        payments = await self._owner.table.by_id(tx, (e.payment_id for e in lines.values()))
        # Keyed, as a return holds account numbers.
        ids = [hmac.digest(self._digest_key, repr(t).encode(), "sha256").hex()[:32] for t in told]
        known = set(await RETURNS.by_id(tx, ids))

        outcomes, new, returned, heard = [], [], [], []
        for return_id, each in zip(ids, told, strict=True):
            line = lines.get(each.reference)
            fault = line and self._why_not(each, line, payments[line.payment_id])
            if return_id in known or (line and line.return_code and not fault):
                outcomes.append("repeated")
                continue
            if line is None or fault:
                outcome = "mismatched" if line else "unmatched"
                _raise_case(tx, return_id, each, line, fault or "is for no line of any file")
            else:
                outcome = "returned" if line.state == "CONFIRMED" else "declined"
                heard.append(Heard(_observation(each, line, outcome, f"{person}: {evidence}")))
                lines[line.reference] = replace(line, state="RETURNED", return_code=each.code)
                returned.append(lines[line.reference])
            known.add(return_id)
            outcomes.append(outcome)
            new.append(
                Return(
                    id=return_id,
                    reference=each.reference,
                    return_code=each.code,
                    amount_cents=each.cents,
                    outcome=outcome,
                    person=person,
                    created_at=tx.now,
                )
            )
        await RETURNS.insert(tx, new)
        await LINES.update(tx, returned)
        moves.tell_of_lines(tx, "bank_lines.returned", returned)
        await observe(tx, self._owner, heard)

        # Only a file that has reached the bank can have a line returned.
        shown = [files[file_id] for file_id in sorted({line.file_id for line in returned})]
        await moves.presume(tx, shown, "lodge", person=person, evidence=evidence)
        return outcomes

    def _why_not(self, told: Told, line: Line, payment: Payment) -> str:
        if told.cents not in (None, line.amount_cents):
            return f"gives {told.cents} cents, not {line.amount_cents}"
        # An erased payer's return is known by its reference and amount alone.
        if told.accounts and payment.destination.startswith(SEALED):
            account = self._vault.open(payment.destination)
            if account_key(account.bsb, account.number) not in told.accounts:
                return "gives another account"
        if told.code != UNSTATED and line.return_code not in ("", UNSTATED, told.code):
            return (
                f"follows one with code {line.return_code}, so the file may have been lodged twice"
            )
        return ""


def _observation(told: Told, line: Line, state: str, note: str) -> Observation:
    return Observation(
        payment_id=line.payment_id,
        state=state,
        source="operator" if told.cents is None else "statement",
        reference=line.reference,
        amount_cents=told.cents,
        code=RETURN_REASONS.get(told.code, "returned"),
        return_code=told.code,
        note=note,
    )


def _raise_case(tx: Tx, return_id: str, told: Told, line: Line | None, fault: str) -> None:
    detail = f"A return of {told.reference!r}, with code {told.code}, {fault}."
    about = Event(subject_id=return_id)
    if line:
        about = Event(subject_id=line.subject_id, merchant_id=line.merchant_id)
    kind = "MISMATCH" if line else "UNMATCHED_RETURN"
    tx.raise_case(kind, line.payment_id if line else return_id, about, detail, told.cents or 0)
