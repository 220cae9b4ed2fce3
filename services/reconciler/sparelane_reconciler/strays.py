"""The lines of providers' reports that fit no payment, until something accounts for them."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from datetime import datetime
from typing import Final, NamedTuple

from sparelane.core.v1.core_pb2 import Event
from sparelane.payments.v1.payments_pb2 import Observation
from sparelane.provider.evidence import is_accounted_for
from sparelane.provider.relay import tell_owners
from sparelane.reconciler.v1.reconciler_pb2 import ReportLine
from sparelane.reconciler.v1.statements_pb2 import ExplainLineRequest, Rebooking
from sparelane.refusal import Refusal, not_found
from sparelane.rows import replace
from sparelane.runtime.client import Client
from sparelane.runtime.database import Tx
from sparelane.runtime.tables import any_of
from sparelane_reconciler.bank.matching import rebook
from sparelane_reconciler.policy import next_morning
from sparelane_reconciler.store import STRAYS, Stray

_CASE: Final = "UNMATCHED_MONEY"
# By the owner's verdict: the case's cause, and its words.
_CAUSES: Final[Mapping[str, tuple[str, str]]] = {
    "duplicate": ("duplicate", "it has reported before"),
    "mismatch": ("mismatch", "differs from our payment"),
}
_UNKNOWN: Final = ("unknown", "fits no payment")


def stray_of(line_id: str, seen: Observation, verdict: str, *, now: datetime) -> Stray:
    # An owner gives any other verdict again, and no owner knows of a line that has no kind.
    may_fit = verdict == "unmatched" and seen.kind
    return Stray(
        id=line_id,
        reference=f"{seen.provider}/{seen.reference}",
        amount_cents=seen.net_cents,
        observation=seen.SerializeToString(),
        verdict=verdict,
        retry_at=next_morning(now) if may_fit else None,
    )


def _raise_case(tx: Tx, stray: Stray) -> None:
    seen, (cause, why) = (
        Observation.FromString(stray.observation),
        _CAUSES.get(stray.verdict, _UNKNOWN),
    )
    detail = f"The provider's report has {seen.kind or seen.code} {seen.reference!r}, which {why}."
    about = Event(subject_id=stray.id)
    tx.raise_case(
        _CASE, stray.id, about, detail, stray.amount_cents, provider=seen.provider, cause=cause
    )


async def suspend(tx: Tx, new: Sequence[Stray]) -> None:
    """One that undoes another of its reference ends that one's case, and opens none."""
    if not new:
        return
    theirs = any_of(STRAYS.c.reference, {each.reference for each in new})
    loaded = {each.id: each for each in await STRAYS.lock(tx, theirs)}
    strays, waiting = dict(loaded), defaultdict(list)
    for each in loaded.values():
        if each.account == "suspense":
            waiting[each.reference, each.amount_cents].append(each)
    for stray in new:
        told = ReportLine(
            id=stray.id,
            provider_reference=stray.reference.partition("/")[2],
            amount_cents=stray.amount_cents,
        )
        tx.emit("report.line_unmatched", told, Event(subject_id=stray.id))
        if stray.amount_cents and (opposites := waiting[stray.reference, -stray.amount_cents]):
            undone = opposites.pop()
            tx.clear_case(_CASE, undone.id, Event(subject_id=undone.id))
            for each in undone, stray:
                strays[each.id] = replace(each, account="", retry_at=None)
        else:
            strays[stray.id] = stray
            waiting[stray.reference, stray.amount_cents].append(stray)
            _raise_case(tx, stray)
    await STRAYS.save(tx, strays, loaded=loaded)


class Answer(NamedTuple):
    id: str
    is_accounted_for: bool


async def ask_again(client: Client, due: list[Stray]) -> list[Answer]:
    """A payment may have gained the line's reference since."""
    said = [Observation.FromString(each.observation) for each in due]
    told = zip(due, said, await tell_owners(client, said), strict=True)
    return [Answer(each.id, is_accounted_for(seen, verdict)) for each, seen, verdict in told]


async def note_answers(tx: Tx, answers: list[Answer]) -> None:
    loaded = await STRAYS.by_id(tx, (each.id for each in answers), lock=True)
    strays = dict(loaded)
    for line_id, is_booked in answers:
        if (stray := strays.get(line_id)) and is_booked:
            # Its payment books the money now.
            _move(tx, stray, "provider_balance")
            del strays[line_id]
        elif stray and stray.retry_at:
            strays[line_id] = replace(stray, retry_at=next_morning(tx.now))
    await STRAYS.save(tx, strays, loaded=loaded)


async def explain(tx: Tx, request: ExplainLineRequest, person: str) -> Rebooking | Refusal:
    if not (stray := (await STRAYS.by_id(tx, [request.id], lock=True)).get(request.id)):
        return not_found("line", request.id)
    if not stray.account:
        return Refusal("FAILED_PRECONDITION", "LINE_MATCHED", "Another line has undone it.")
    told = _move(tx, stray, request.account, person, request.reason)
    await STRAYS.update(tx, [replace(stray, account=request.account, postings=stray.postings + 1)])
    if request.account == "suspense":
        _raise_case(tx, stray)
    return told


def _move(tx: Tx, stray: Stray, to: str, person: str = "", reason: str = "") -> Rebooking:
    if stray.account == "suspense" != to:
        tx.clear_case(_CASE, stray.id, Event(subject_id=stray.id))
    cents, source = stray.amount_cents, stray.account or "suspense"
    legs = {source: cents, to: -cents} if cents and source != to else {}
    return rebook(tx, stray.id, stray.postings + 1, legs, person, reason)
