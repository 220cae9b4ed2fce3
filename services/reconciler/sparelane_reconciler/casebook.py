"""Cases that one transaction has locked. Writes them with their notes, incidents and events."""

from collections import Counter
from collections.abc import AsyncIterator, Iterable
from contextlib import asynccontextmanager
from datetime import datetime

import sqlalchemy as sa

from sparelane.calendar import DAY
from sparelane.core.v1.core_pb2 import Event
from sparelane.ids import new_id
from sparelane.messages import to_message
from sparelane.payments.v1.payments_pb2 import Watch
from sparelane.reconciler.v1 import cases_pb2 as pb
from sparelane.rows import replace
from sparelane.runtime.database import Tx
from sparelane.runtime.tables import any_of, any_pair
from sparelane.runtime.telemetry import trace_id
from sparelane_reconciler import case as rules
from sparelane_reconciler.case import Case, Incident
from sparelane_reconciler.kinds import kind_of
from sparelane_reconciler.store import CASES, INCIDENTS, NOTES, Note


def case_message(case: Case, look_up_at: datetime | None, *, now: datetime) -> pb.Case:
    check_at = rules.next_check_at(case, look_up_at, now=now)
    return to_message(
        pb.Case,
        case,
        next_check_at=check_at,
        trace_id=trace_id(case.traceparent),
        by_hand=kind_of(case.kind).by_hand,
    )


class Casebook:
    def __init__(self, tx: Tx, locked: Iterable[Case]) -> None:
        self.tx = tx
        self.cases = {case.id: case for case in locked}
        self.notes: list[Note] = []
        self.moves: list[tuple[str, Case]] = []

    def put(self, case: Case, event: str = "") -> Case:
        self.cases[case.id] = case = rules.timed(case)
        if event:
            self.moves.append((event, case))
        return case

    def resolve(self, case: Case) -> Case:
        return self.put(replace(case, state="RESOLVED", resolved_at=self.tx.now), "case.resolved")

    def look_up(self, case: Case) -> None:
        self.tx.emit("look_up.due", Watch(payment_id=case.about_id, reason="ASKED"), _about(case))

    def note(
        self,
        case: Case,
        kind: str,
        person: str,
        *,
        operator: bool,
        agent: bool = False,
        **content: str,
    ) -> Note:
        note = Note(
            id=new_id("note"),
            case_id=case.id,
            about_id=case.about_id,
            kind=kind,
            person=person,
            operator=operator,
            agent=agent,
            created_at=self.tx.now,
            **content,
        )
        self.notes.append(note)
        return note


def _about(case: Case) -> Event:
    """An event with no merchant reaches no feed. A security case's stay out of timelines too."""
    return Event(
        merchant_id=case.merchant_id if case.announced else "",
        subject_id=case.id if case.owner == "security" else case.subject_id,
        traceparent=case.traceparent,
    )


@asynccontextmanager
async def casebook(tx: Tx, locked: Iterable[Case]) -> AsyncIterator[Casebook]:
    book = Casebook(tx, locked)
    loaded = dict(book.cases)
    yield book
    await _group(book, loaded)
    await CASES.save(tx, book.cases, loaded=loaded)
    await NOTES.insert(tx, book.notes)
    for event, case in book.moves:
        latest = book.cases[case.id]
        told = case_message(replace(case, incident_id=latest.incident_id), None, now=tx.now)
        tx.emit(event, told, _about(latest))


async def _group(book: Casebook, loaded: dict[str, Case]) -> None:
    """Keeps the incidents' totals. A merchant's own cases are its own affair, and join none."""
    tx, c = book.tx, INCIDENTS.c
    changed = [x for x in book.cases.values() if x.owner != "merchant" and x != loaded.get(x.id)]
    if not changed:
        return
    were = [loaded[each.id] for each in changed if each.id in loaded]
    joining = [each for each in changed if not each.incident_id]
    theirs = any_of(c.id, {each.incident_id for each in were})
    alike = any_pair(c.provider, c.cause, {(each.provider, each.cause) for each in joining})
    before = {each.id: each for each in await INCIDENTS.lock(tx, theirs | (c.gathering & alike))}
    incidents = dict(before)

    await _join(book, joining, incidents)
    for sign, cases in (-1, were), (1, [book.cases[each.id] for each in changed]):
        for case in cases:
            incidents[case.incident_id] = rules.tally(incidents[case.incident_id], case, sign)
    incidents = {key: _follow(tx, before.get(key), each) for key, each in incidents.items()}
    await INCIDENTS.save(tx, incidents, loaded=before)


async def _join(book: Casebook, joining: list[Case], incidents: dict[str, Incident]) -> None:
    now, announced = book.tx.now, await _count_announced(book.tx, joining, incidents)
    gathering = {(i.provider, i.cause): i.id for i in incidents.values() if i.gathering}
    for case in joining:
        incident = incidents.get(gathering.get((case.provider, case.cause), ""))
        if incident and now - incident.last_case_at > rules.GATHERING:
            incidents[incident.id], incident = replace(incident, gathering=False), None
        incident = incident or Incident(
            id=new_id("inc"),
            provider=case.provider,
            cause=case.cause,
            opened_at=now,
            last_case_at=now,
        )
        gathering[case.provider, case.cause] = incident.id
        incidents[incident.id] = replace(incident, cases=incident.cases + 1, last_case_at=now)
        announced[incident.id, case.merchant_id] += 1
        is_announced = announced[incident.id, case.merchant_id] <= rules.ANNOUNCED_PER_DAY_MAX
        book.put(replace(case, incident_id=incident.id, announced=is_announced))


async def _count_announced(
    tx: Tx, joining: list[Case], incident_ids: Iterable[str]
) -> Counter[tuple[str, str]]:
    """By incident and merchant, over the last day."""
    c = CASES.c
    if not (pairs := {(key, case.merchant_id) for key in incident_ids for case in joining}):
        return Counter()
    lately = (
        c.announced,
        any_pair(c.incident_id, c.merchant_id, pairs),
        c.opened_at > tx.now - DAY,
    )
    rows = await tx.db.execute(sa.select(c.incident_id, c.merchant_id).where(*lately))
    return Counter((incident_id, merchant_id) for incident_id, merchant_id in rows)


def _follow(tx: Tx, before: Incident | None, incident: Incident) -> Incident:
    def tell(event: str) -> None:
        tx.emit(event, to_message(pb.Incident, incident), Event(subject_id=incident.id))

    if before is None:
        tell("incident.opened")
    if incident.escalated_at and not (before and before.escalated_at):
        tell("incident.escalated")
    if incident.state == "OPEN" and not incident.open_cases:
        incident = replace(incident, state="CLEARED", gathering=False, cleared_at=tx.now)
        tell("incident.cleared")
    return incident
