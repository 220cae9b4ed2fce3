"""What people do with cases. None of it changes a payment or moves money."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, Final, NamedTuple

from google.protobuf.message import Message

from sparelane.core.v1.core_pb2 import INVESTIGATOR, MERCHANT
from sparelane.messages import to_message
from sparelane.reconciler.v1 import cases_pb2 as pb
from sparelane.refusal import Refusal, not_found
from sparelane.rows import replace
from sparelane.runtime.database import Tx
from sparelane.runtime.reads import get, is_owned, page
from sparelane.runtime.service import Service
from sparelane.runtime.tables import Condition
from sparelane.runtime.validation import invalid
from sparelane.runtime.writes import Command
from sparelane_reconciler.case import Case
from sparelane_reconciler.casebook import Casebook, case_message, casebook
from sparelane_reconciler.kinds import kind_of
from sparelane_reconciler.store import CASES, INCIDENTS, NOTES, WATCHES, Note, Watch


class _Task(NamedTuple):
    book: Casebook
    case: Case
    watch: Watch | None
    request: Any
    # Appends a note in the caller's name.
    note: Callable[..., Note]


_Act = Callable[[_Task], Case | Note | Refusal]


def serve_casework(service: Service) -> None:
    for request, act in _ACTS.items():
        service.write(request, partial(_work, act))
    service.read(pb.GetCaseRequest, _get_case)
    service.read(pb.ListCasesRequest, _list_cases)
    service.read(pb.ListCaseNotesRequest, _list_notes)
    service.read(pb.GetProposedOutcomeRequest, _get_proposal)
    service.read(pb.GetIncidentRequest, _get_incident)
    service.read(pb.ListIncidentsRequest, _list_incidents)


async def _work(act: _Act, tx: Tx, commands: list[Command[Any]]) -> list[Message | Refusal]:
    locked = await CASES.by_id(tx, (command.request.id for command in commands), lock=True)
    watches = await WATCHES.by_id(tx, (case.about_id for case in locked.values()))

    def work(command: Command[Any]) -> Message | Refusal:
        request, _, caller = command
        if not is_owned(case := book.cases.get(request.id), request.merchant_id):
            return not_found("case", request.id)
        if caller.role == MERCHANT and case.owner != "merchant":
            detail = f"This case is the {case.owner}'s to act on."
            return Refusal("PERMISSION_DENIED", "CASE_NOT_OWNED", detail)
        if case.state == "RESOLVED" and act is not _comment:
            return Refusal("FAILED_PRECONDITION", "CASE_RESOLVED", "The case is resolved.")
        note = partial(
            book.note,
            case,
            person=caller.person,
            operator=caller.role != MERCHANT,
            agent=caller.role == INVESTIGATOR,
        )
        done = act(_Task(book, case, watches.get(case.about_id), request, note))
        if isinstance(done, Note):
            return to_message(pb.Note, done)
        return done if isinstance(done, Refusal) else _shown(tx, done, watches)

    async with casebook(tx, locked.values()) as book:
        return [work(command) for command in commands]


def _assign(task: _Task) -> Case:
    task.note("ASSIGNMENT", text=task.request.assignee)
    return task.book.put(replace(task.case, assignee=task.request.assignee))


def _comment(task: _Task) -> Note:
    return task.note("COMMENT", text=task.request.text)


def _attach(task: _Task) -> Note | Refusal:
    asked = task.request
    if bool(asked.reference) != bool(asked.digest) or not (asked.text or asked.reference):
        return invalid(["evidence: give `text`, or a `reference` with its `digest`, or all three"])
    digest = asked.digest.lower()
    return task.note("EVIDENCE", text=asked.text, reference=asked.reference, digest=digest)


def _propose(task: _Task) -> Note | Refusal:
    asked = task.request
    if asked.outcome and not task.case.is_about_payment:
        return _not_a_payment()
    if asked.outcome and not asked.evidence:
        return invalid(["evidence: say what the outcome rests on"])
    note = task.note("PROPOSAL", text=asked.reason, reference=asked.evidence, outcome=asked.outcome)
    if note.agent and note.outcome:
        # If the provider now says the same, the rule table applies it and no person need.
        task.book.look_up(task.case)
    return note


def _look_up(task: _Task) -> Case | Refusal:
    if not task.case.is_about_payment:
        return _not_a_payment()
    task.note("LOOK_UP")
    task.book.look_up(task.case)
    return task.case


def _resolve(task: _Task) -> Case | Refusal:
    kind = kind_of(task.case.kind)
    if not kind.by_hand:
        detail = f"This case cannot be resolved by hand. {kind.meaning}"
        return Refusal("FAILED_PRECONDITION", "CASE_STILL_STANDS", detail)
    if task.watch and task.watch.reason in ("UNKNOWN", "DOUBTED"):
        detail = "The outcome of the case's payment is still uncertain."
        return Refusal("FAILED_PRECONDITION", "CASE_STILL_STANDS", detail)
    task.note("RESOLUTION", text=task.request.reason)
    return task.book.resolve(task.case)


def _not_a_payment() -> Refusal:
    detail = "The case is not about an attempt, a payout or a refund."
    return Refusal("FAILED_PRECONDITION", "CASE_HAS_NO_PAYMENT", detail)


_ACTS: Final[Mapping[type[Message], _Act]] = {
    pb.AssignCaseRequest: _assign,
    pb.CommentOnCaseRequest: _comment,
    pb.AttachCaseEvidenceRequest: _attach,
    pb.ProposeResolutionRequest: _propose,
    pb.LookUpCaseRequest: _look_up,
    pb.ResolveCaseRequest: _resolve,
}


def _shown(tx: Tx, case: Case, watches: Mapping[str, Watch]) -> pb.Case:
    watch = watches.get(case.about_id)
    return case_message(case, watch.check_at if watch else None, now=tx.now)


async def _get_case(tx: Tx, request: pb.GetCaseRequest) -> pb.Case:
    case = await get(tx, CASES, "case", request.id, request.merchant_id)
    return _shown(tx, case, await WATCHES.by_id(tx, [case.about_id]))


def _is_escalated(wanted: bool) -> Condition:
    return CASES.c.escalated_at.is_not(None) if wanted else CASES.c.escalated_at.is_(None)


async def _list_cases(tx: Tx, request: pb.ListCasesRequest) -> pb.ListCasesResponse:
    cases, cursor = await page(
        tx, CASES, request, bill_id=lambda b: CASES.c.subject_id == b, escalated=_is_escalated
    )
    watches = await WATCHES.by_id(tx, (case.about_id for case in cases))
    return pb.ListCasesResponse(data=[_shown(tx, c, watches) for c in cases], next_cursor=cursor)


async def _list_notes(tx: Tx, request: pb.ListCaseNotesRequest) -> pb.ListCaseNotesResponse:
    await get(tx, CASES, "case", request.case_id, request.merchant_id)
    notes, cursor = await page(tx, NOTES, request, merchant_id=lambda _: ~NOTES.c.operator)
    data = [to_message(pb.Note, note) for note in notes]
    return pb.ListCaseNotesResponse(data=data, next_cursor=cursor)


async def _get_proposal(tx: Tx, request: pb.GetProposedOutcomeRequest) -> pb.Note:
    note = await get(tx, NOTES, "proposal", request.id, "")
    if not note.outcome:
        detail = "The note proposes no outcome for a payment."
        raise Refusal("FAILED_PRECONDITION", "NO_OUTCOME_PROPOSED", detail)
    return to_message(pb.Note, note)


async def _get_incident(tx: Tx, request: pb.GetIncidentRequest) -> pb.Incident:
    return to_message(pb.Incident, await get(tx, INCIDENTS, "incident", request.id, ""))


async def _list_incidents(tx: Tx, request: pb.ListIncidentsRequest) -> pb.ListIncidentsResponse:
    incidents, cursor = await page(tx, INCIDENTS, request)
    data = [to_message(pb.Incident, each) for each in incidents]
    return pb.ListIncidentsResponse(data=data, next_cursor=cursor)
