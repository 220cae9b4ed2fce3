"""Corrections: an operator's decision on a payment whose evidence has run out.

One is stored as evidence, and goes through the same rules as the provider's word.
"""

import asyncio
from collections.abc import Sequence
from functools import partial
from typing import Any, Final, Generic, Literal, NamedTuple

from google.protobuf.message import Message

from sparelane.ids import new_id
from sparelane.messages import to_message
from sparelane.payments.v1 import corrections_pb2 as pb
from sparelane.payments.v1.payments_pb2 import Observation
from sparelane.provider import marks
from sparelane.provider.corrections import reach
from sparelane.provider.desk import Desk, Owner
from sparelane.provider.observe import Heard, observe
from sparelane.provider.payment import Kind, P
from sparelane.provider.settings import ProviderCallSettings
from sparelane.provider.store import CORRECTIONS, Correction, CorrectionState
from sparelane.reconciler.v1.cases_pb2 import GetProposedOutcomeRequest, Note
from sparelane.refusal import Refusal, not_found
from sparelane.rows import replace
from sparelane.runtime.auth import Caller
from sparelane.runtime.client import Client
from sparelane.runtime.database import Tx
from sparelane.runtime.reads import page
from sparelane.runtime.service import Service
from sparelane.runtime.writes import Command

Result = pb.Correction | Refusal

_CORRECTABLE: Final = ("UNKNOWN", "PENDING")


class _Asked(NamedTuple):
    caller: Caller
    payment_id: str
    # Empty for any.
    kind: str
    new_state: Literal["SUCCEEDED", "FAILED"]
    reason: str
    evidence: str
    proposal_id: str = ""


def serve_corrections(service: Service, owner: Owner[P], kinds: dict[Kind, type[Message]]) -> None:
    """`kinds` gives the request that corrects each kind of payment."""
    corrector = _Corrector(owner, ProviderCallSettings().correction_approval_above_cents)
    for kind, request in kinds.items():
        service.write(request, corrector.ask, prepare=partial(_read_requests, kind))
    read_proposals = partial(_read_proposals, service.client)
    service.write(pb.ApplyProposalRequest, corrector.ask, prepare=read_proposals)
    service.write(pb.ApproveCorrectionRequest, partial(corrector.decide, "APPLIED"))
    service.write(pb.CancelCorrectionRequest, partial(corrector.decide, "CANCELLED"))
    service.read(pb.ListCorrectionsRequest, _list_corrections)


async def _read_requests(kind: Kind, commands: list[Command[Any]]) -> list[_Asked | Refusal]:
    def read(request: Any, caller: Caller) -> _Asked:
        states = request.DESCRIPTOR.fields_by_name["state"].enum_type.values_by_number
        state: Any = "FAILED" if states[request.state].name == "FAILED" else "SUCCEEDED"
        return _Asked(caller, request.id, kind, state, request.reason, request.evidence)

    return [read(each.request, each.caller) for each in commands]


async def _read_proposals(
    client: Client, commands: list[Command[pb.ApplyProposalRequest]]
) -> list[_Asked | Refusal]:
    async def read(command: Command[pb.ApplyProposalRequest]) -> _Asked | Refusal:
        try:
            note = await client.call(
                GetProposedOutcomeRequest(id=command.request.proposal_id), Note
            )
        except Refusal as refusal:
            # A fault must not be stored as the answer to an idempotency key.
            if refusal.status not in ("NOT_FOUND", "FAILED_PRECONDITION"):
                raise
            return refusal
        state: Any = note.outcome
        return _Asked(command.caller, note.about_id, "", state, note.text, note.reference, note.id)

    return await asyncio.gather(*map(read, commands))


class _Corrector(Generic[P]):
    def __init__(self, owner: Owner[P], approval_above_cents: int) -> None:
        self._owner = owner
        self._approval_above_cents = approval_above_cents

    async def ask(self, tx: Tx, batch: list[_Asked | Refusal]) -> list[Result]:
        ids = (each.payment_id for each in batch if isinstance(each, _Asked))
        payments = await self._owner.table.by_id(tx, ids)
        async with self._owner.desk(tx, (each.subject_id for each in payments.values())) as desk:
            made: dict[str, Correction] = {}
            results = [a if isinstance(a, Refusal) else self._make(desk, a, made) for a in batch]
        await CORRECTIONS.insert(tx, made.values())
        return await self._apply(tx, results)

    def _make(
        self, desk: Desk[P], asked: _Asked, made: dict[str, Correction]
    ) -> Correction | Refusal:
        payment, now = desk.payments.get(asked.payment_id), desk.tx.now
        if payment is None or asked.kind not in ("", payment.kind):
            noun = {"charge": "attempt", "": "payment"}.get(asked.kind, asked.kind)
            return not_found(noun, asked.payment_id)
        if payment.status not in _CORRECTABLE:
            detail = f"It is {payment.status}. Only an unknown or pending payment can be corrected."
            return Refusal("FAILED_PRECONDITION", "PAYMENT_NOT_UNCERTAIN", detail)
        if payment.id in made or marks.NEEDS_APPROVAL in dict(payment.marks):
            detail = "The payment has a correction under way. Approve or cancel that."
            return Refusal("FAILED_PRECONDITION", "CORRECTION_IN_PROGRESS", detail)
        correction = Correction(
            id=new_id("cor"),
            payment_id=payment.id,
            kind=payment.kind,
            merchant_id=payment.merchant_id,
            subject_id=payment.subject_id,
            traceparent=payment.traceparent,
            provider=payment.provider,
            amount_cents=payment.amount_cents,
            previous_state=payment.status,
            new_state=asked.new_state,
            reason=asked.reason,
            evidence=asked.evidence,
            proposal_id=asked.proposal_id,
            operator=asked.caller.person,
            hands=asked.caller.hands,
            approval_above_cents=self._approval_above_cents,
            created_at=now,
            changed_at=now,
        )
        if correction.needs_approval:
            desk.put(marks.mark(payment, marks.NEEDS_APPROVAL, correction.id))
        state: CorrectionState = "WAITING" if correction.needs_approval else "APPLIED"
        made[payment.id] = reach(desk.tx, correction, state)
        return made[payment.id]

    async def decide(
        self, state: CorrectionState, tx: Tx, commands: list[Command[Any]]
    ) -> list[Result]:
        ids = [command.request.id for command in commands]
        subjects = [each.subject_id for each in (await CORRECTIONS.by_id(tx, ids)).values()]
        async with self._owner.desk(tx, subjects) as desk:
            # Their payments' locks guard them.
            loaded = await CORRECTIONS.by_id(tx, ids)
            corrections = dict(loaded)
            results = [_decide(desk, corrections, each, state) for each in commands]
        await CORRECTIONS.save(tx, corrections, loaded=loaded)
        return await self._apply(tx, results)

    async def _apply(self, tx: Tx, results: Sequence[Correction | Refusal]) -> list[Result]:
        applied = (c for c in results if isinstance(c, Correction) and c.state == "APPLIED")
        await observe(tx, self._owner, [Heard(_observation(each)) for each in applied])
        return [c if isinstance(c, Refusal) else to_message(pb.Correction, c) for c in results]


def _decide(
    desk: Desk[P], corrections: dict[str, Correction], command: Command[Any], state: CorrectionState
) -> Correction | Refusal:
    if (correction := corrections.get(command.request.id)) is None:
        return not_found("correction", command.request.id)
    if correction.state != "WAITING":
        detail = f"The correction is {correction.state}."
        return Refusal("FAILED_PRECONDITION", "CORRECTION_NOT_WAITING", detail)
    if state == "APPLIED" and not command.caller.is_other_than(correction.hands):
        detail = "Someone other than who asked for the correction must approve it."
        return Refusal("PERMISSION_DENIED", "SECOND_PERSON_REQUIRED", detail)
    desk.put(marks.unmark(desk.payments[correction.payment_id], marks.NEEDS_APPROVAL))
    decided = reach(desk.tx, replace(correction, decided_by=command.caller.person), state)
    corrections[decided.id] = decided
    return decided


def _observation(c: Correction) -> Observation:
    people = f"{c.operator}, approved by {c.decided_by}" if c.decided_by else c.operator
    return Observation(
        payment_id=c.payment_id,
        state="cancelled" if c.new_state == "FAILED" else "succeeded",
        source="operator",
        code="operator_decision",
        note=f"{c.id} by {people}: {c.reason} Evidence: {c.evidence}",
    )


async def _list_corrections(
    tx: Tx, request: pb.ListCorrectionsRequest
) -> pb.ListCorrectionsResponse:
    corrections, cursor = await page(tx, CORRECTIONS, request)
    data = [to_message(pb.Correction, each) for each in corrections]
    return pb.ListCorrectionsResponse(data=data, next_cursor=cursor)
