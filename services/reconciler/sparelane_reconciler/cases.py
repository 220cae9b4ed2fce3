"""Opens, escalates and resolves cases, as the services and the clock say."""

from sparelane.core.v1.core_pb2 import Concern, Event
from sparelane.ids import new_id
from sparelane.messages import data_of, name_of
from sparelane.payments.v1.corrections_pb2 import Correction
from sparelane.rows import replace
from sparelane.runtime.database import Tx
from sparelane.runtime.tables import any_of, constant
from sparelane_reconciler import case as rules
from sparelane_reconciler.case import Case
from sparelane_reconciler.casebook import Casebook, casebook
from sparelane_reconciler.kinds import kind_of
from sparelane_reconciler.measures import count_case
from sparelane_reconciler.policy import WATCH_CASES, next_morning
from sparelane_reconciler.store import CASES, WATCHES


async def note_concerns(tx: Tx, events: list[Event]) -> None:
    """A concern that is raised again brings its open case up to date."""
    concerns = [data_of(event, Concern) for event in events]
    theirs = any_of(CASES.c.about_id, {concern.about_id for concern in concerns})
    locked = await CASES.lock(tx, theirs, CASES.c.state == constant("OPEN"))
    open_cases = {(case.kind, case.about_id): case for case in locked}
    async with casebook(tx, locked) as book:
        for event, concern in zip(events, concerns, strict=True):
            name = (concern.kind, concern.about_id)
            case = open_cases.pop(name, None)
            if event.type == "case.cleared":
                if case:
                    book.resolve(case)
            elif case:
                open_cases[name] = book.put(rules.raise_again(case, concern, now=tx.now))
            else:
                opened = rules.open_case(new_id("case"), concern, event, now=tx.now)
                open_cases[name] = book.put(opened, "case.opened")
                count_case(tx, concern)


async def note_corrections(tx: Tx, events: list[Event]) -> None:
    """Each step of a correction is noted on the case that it answers."""
    told = [data_of(event, Correction) for event in events]
    c, kinds = CASES.c, {each.kind for each in WATCH_CASES.values()} - {"DOUBTED_OUTCOME"}
    theirs = any_of(c.about_id, {each.payment_id for each in told})
    locked = await CASES.lock(tx, theirs, any_of(c.kind, kinds))
    latest = {case.about_id: case for case in locked}
    async with casebook(tx, locked) as book:
        for event, correction in zip(events, told, strict=True):
            case = latest.get(correction.payment_id)
            if correction.state == Correction.CONTRADICTED:
                case = _reopen(book, case, correction, event)
            if case:
                state = name_of(Correction.State, correction.state)
                text = f"The correction to {correction.new_state} is {state}."
                book.note(
                    case,
                    "CORRECTION",
                    "sparelane",
                    operator=True,
                    text=text,
                    reference=correction.id,
                )


def _reopen(book: Casebook, case: Case | None, correction: Correction, event: Event) -> Case:
    """It keeps its id and notes, and starts afresh. A pending payment may have had no case."""
    concern = Concern(
        kind="CORRECTION_CONTRADICTED",
        about_id=correction.payment_id,
        detail=f"The provider contradicts this payment's correction to {correction.new_state}.",
        amount_cents=correction.amount_cents,
        provider=correction.provider,
    )
    opened = rules.open_case(case.id if case else new_id("case"), concern, event, now=book.tx.now)
    return book.put(replace(opened, assignee=case.assignee) if case else opened, "case.opened")


async def act_on_due(tx: Tx, due: list[Case]) -> None:
    watched = await WATCHES.by_id(tx, (case.about_id for case in due))
    async with casebook(tx, due) as book:
        for case in due:
            if case.check_at and case.check_at <= tx.now:
                if kind_of(case.kind).lapses_after:
                    book.resolve(case)
                    continue
                if case.about_id not in watched:
                    book.look_up(case)
                case = book.put(replace(case, check_at=next_morning(tx.now)))
            if not case.escalated_at and case.escalate_at <= tx.now:
                book.put(rules.escalate(case, now=tx.now), "case.escalated")
            else:
                book.put(case)
