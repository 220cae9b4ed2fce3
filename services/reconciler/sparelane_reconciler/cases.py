"""Opens and resolves cases as the services ask, and lists them."""

from datetime import datetime

from sparelane.calendar import DAY
from sparelane.core.v1.core_pb2 import Concern, Event
from sparelane.ids import new_id
from sparelane.messages import data_of, to_message
from sparelane.reconciler.v1 import reconciler_pb2 as pb
from sparelane.rows import replace
from sparelane.runtime.database import Tx
from sparelane.runtime.reads import page
from sparelane.runtime.tables import any_of, constant
from sparelane_reconciler.policy import owner_of
from sparelane_reconciler.store import CASES, WATCHES, Case


def _message(case: Case, next_check_at: datetime | None = None) -> pb.Case:
    bill_id = case.subject_id if case.subject_id.startswith("bill_") else ""
    return to_message(pb.Case, case, bill_id=bill_id, next_check_at=next_check_at)


async def note_concerns(tx: Tx, events: list[Event]) -> None:
    """A concern that is raised again brings its open case up to date."""
    concerns = [data_of(event, Concern) for event in events]
    theirs = any_of(CASES.c.about_id, {concern.about_id for concern in concerns})
    loaded = {c.id: c for c in await CASES.lock(tx, theirs, CASES.c.state == constant("OPEN"))}
    cases = dict(loaded)
    open_cases = {(case.kind, case.about_id): case for case in loaded.values()}
    for event, concern in zip(events, concerns, strict=True):
        name = (concern.kind, concern.about_id)
        case = open_cases.pop(name, None)
        if event.type == "case.raised":
            if case is None:
                case = _open(concern, event, now=tx.now)
                tx.emit("case.opened", _message(case), case)
            case = replace(case, detail=concern.detail, amount_cents=concern.amount_cents)
            cases[case.id] = open_cases[name] = case
        elif case:
            cases[case.id] = case = replace(case, state="RESOLVED", resolved_at=tx.now)
            tx.emit("case.resolved", _message(case), case)
    await CASES.save(tx, cases, loaded=loaded)


def _open(concern: Concern, event: Event, *, now: datetime) -> Case:
    return Case(
        id=new_id("case"),
        kind=concern.kind,
        about_id=concern.about_id,
        merchant_id=event.merchant_id,
        subject_id=event.subject_id,
        traceparent=event.traceparent,
        owner=owner_of(concern.kind),
        detail=concern.detail,
        amount_cents=concern.amount_cents,
        opened_at=now,
    )


async def list_cases(tx: Tx, request: pb.ListCasesRequest) -> pb.ListCasesResponse:
    cases, cursor = await page(tx, CASES, request, bill_id=lambda b: CASES.c.subject_id == b)
    watches = await WATCHES.by_id(tx, (case.about_id for case in cases))

    def next_check_at(case: Case) -> datetime | None:
        if case.state == "RESOLVED":
            return None
        if watch := watches.get(case.about_id):
            return watch.check_at
        # A person reviews it daily.
        return case.opened_at + DAY * ((tx.now - case.opened_at) // DAY + 1)

    data = [_message(case, next_check_at(case)) for case in cases]
    return pb.ListCasesResponse(data=data, next_cursor=cursor)
