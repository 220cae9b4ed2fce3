"""An operator's brake on sending, for all merchants or for one. What it holds back waits."""

from collections.abc import Collection, Sequence
from datetime import datetime, timedelta
from functools import partial
from typing import Any, Final

import sqlalchemy as sa

from sparelane.core.v1.core_pb2 import Event
from sparelane.messages import data_of, from_message, to_message
from sparelane.payments.v1 import pauses_pb2 as pb
from sparelane.payments.v1.payments_pb2 import Observation
from sparelane.provider.authority import AUTHORITIES
from sparelane.provider.store import CALLS, Call
from sparelane.refusal import Refusal, not_found
from sparelane.rows import Row, replace
from sparelane.runtime import reads
from sparelane.runtime.database import Tx
from sparelane.runtime.merchants import settings_of
from sparelane.runtime.restore import RESTORED, RESTORES
from sparelane.runtime.service import Service
from sparelane.runtime.tables import Table, any_of
from sparelane.runtime.writes import Command

# In the place of a merchant's id.
ALL: Final = "*"
# The code of a payment that a pause has kept from being sent in time.
PAUSED: Final = "PAUSED"
_CASE: Final = "SENDING_PAUSED"
# Long enough for a payout that was under way to be reported, even over Easter.
_SUSPECT_FOR: Final = timedelta(days=7)


class Pause(Row):
    """The latest, of a merchant or of all. The audit log has the earlier ones."""

    merchant_id: str
    reason: str
    paused_by: str
    paused_at: datetime
    resumed_by: str = ""
    resumed_at: datetime | None = None


PAUSES: Final = Table("pauses", Pause, key=["merchant_id"])
_IN_FORCE: Final = PAUSES.c.resumed_at.is_(None)
_HELD: Final = (CALLS.c.due_at.is_(None), CALLS.c.claimed_by.is_(None))


async def paused(tx: Tx, merchant_ids: Collection[str]) -> set[str]:
    """Those for whom nothing may be sent. No pause begins or ends until the transaction does."""
    pauses = await PAUSES.by_id(tx, [ALL, *merchant_ids])
    found = {merchant_id for merchant_id, pause in pauses.items() if not pause.resumed_at}
    return set(merchant_ids) if ALL in found else found


def refusal() -> Refusal:
    detail = "Sending is paused, for all merchants or for one in the file. Resume it first."
    return Refusal("FAILED_PRECONDITION", "SENDING_PAUSED", detail)


async def hold(tx: Tx, calls: Sequence[Call]) -> None:
    """One for each payment: every look-up that finds nothing asks for another send."""
    if not calls:
        return
    c = CALLS.c
    firsts = {call.payment_id: replace(call, due_at=None) for call in calls}
    await tx.db.execute(sa.delete(CALLS.sql).where(*_HELD, any_of(c.payment_id, firsts)))
    await CALLS.delete(tx, [call.id for call in calls if firsts[call.payment_id].id != call.id])
    await CALLS.update(tx, firsts.values())


async def last_paused(tx: Tx, merchant_ids: Collection[str]) -> dict[str, datetime]:
    """For each that has ever been paused, the last moment at which it was."""
    pauses = await PAUSES.by_id(tx, {ALL, *merchant_ids} if merchant_ids else ())
    ends = {key: pause.resumed_at or tx.now for key, pause in pauses.items()}
    own = {key: [ends[k] for k in (key, ALL) if k in ends] for key in merchant_ids}
    return {key: max(times) for key, times in own.items() if times}


def serve_pauses(service: Service) -> None:
    """Call it once the service consumes all that it will."""
    gateway = service.consume("gateway", {})

    async def know_merchants(commands: list[Command[Any]]) -> list[Command[Any]]:
        """The brake for all must work whatever else is down."""
        if any(command.request.merchant_id for command in commands):
            await gateway.try_to_catch_up()
        return commands

    service.write(pb.PauseRequest, partial(_pause_all, service.name), prepare=know_merchants)
    service.write(pb.ResumeRequest, partial(_resume_all, service.name))
    service.read(pb.ListPausesRequest, _list)

    async def after_restore(tx: Tx, events: object = None) -> None:
        await _pause(service.name, tx, ALL, "A database has been restored.", "sparelane")

    service.on_restore.append(after_restore)
    for consumer in service.consumers:
        if consumer.producer in AUTHORITIES:
            consumer.add({(RESTORED,): after_restore})

    def figure(value: sa.ColumnElement[Any]) -> sa.ColumnElement[Any]:
        return sa.select(value).select_from(PAUSES.sql).where(_IN_FORCE).scalar_subquery()

    is_all = PAUSES.c.merchant_id == ALL
    service.figures["paused_at"] = figure(sa.func.min(PAUSES.c.paused_at))
    service.figures["paused_all"] = figure(sa.func.bool_or(is_all))
    service.figures["paused_merchants"] = figure(sa.func.count().filter(~is_all))


def _message(pause: Pause, **given: object) -> pb.Pause:
    return to_message(pb.Pause, pause, merchant_id=pause.merchant_id.strip(ALL), **given)


async def _lock(tx: Tx, key: str) -> Pause | None:
    """Waits for every send that has been checked and is yet to commit."""
    await tx.db.exec_driver_sql("LOCK TABLE pauses")
    pause = (await PAUSES.by_id(tx, [key])).get(key)
    return pause if pause and not pause.resumed_at else None


async def _keep(tx: Tx, pause: Pause) -> None:
    await PAUSES.delete(tx, [pause.merchant_id])
    await PAUSES.insert(tx, [pause])


async def _pause_all(
    service: str, tx: Tx, commands: list[Command[pb.PauseRequest]]
) -> list[pb.Pause | Refusal]:
    known = await settings_of(tx, (each.request.merchant_id for each in commands))
    return [
        not_found("merchant", request.merchant_id)
        if request.merchant_id and request.merchant_id not in known
        else await _pause(service, tx, request.merchant_id or ALL, request.reason, caller.person)
        for request, _, caller in commands
    ]


async def _pause(service: str, tx: Tx, key: str, reason: str, person: str) -> pb.Pause:
    """One that is in force stays as it is."""
    about = Event(subject_id=f"{service}/{key}")
    if not (pause := await _lock(tx, key)):
        pause = Pause(merchant_id=key, reason=reason, paused_by=person, paused_at=tx.now)
        await _keep(tx, pause)
        tx.emit("pause.began", _message(pause, reason=""), about)
    whom = "any merchant" if key == ALL else key
    detail = f"{service} sends nothing for {whom}, as {pause.paused_by} has paused it."
    tx.raise_case(_CASE, about.subject_id, about, detail, 0)
    return _message(pause)


async def suspect_repeats(service: str, tx: Tx, unmatched: Sequence[Observation]) -> None:
    """A payment that we do not know may be one that a restore has lost without a trace.

    Its money then counts as still owed, so its merchant is paused until it has been accounted for.
    """
    c, moved = RESTORES.c, (seen for seen in unmatched if seen.state in ("pending", "succeeded"))
    # Ours carry our id.
    if not (keys := {seen.merchant_id or ALL for seen in moved if seen.payment_id}):
        return
    if await RESTORES.select(tx, c.accepted_by != "", c.accepted_at > tx.now - _SUSPECT_FOR):
        reason = "The provider has a payment that a restore may have lost. See the UNMATCHED cases."
        for key in sorted(keys):
            await _pause(service, tx, key, reason, "sparelane")


async def _resume_all(
    service: str, tx: Tx, commands: list[Command[pb.ResumeRequest]]
) -> list[pb.Pause | Refusal]:
    results: list[pb.Pause | Refusal] = []
    for request, _, caller in commands:
        key = request.merchant_id or ALL
        if not (pause := await _lock(tx, key)):
            detail = "There is no such pause. One of all merchants ends only for all of them."
            results.append(Refusal("FAILED_PRECONDITION", "NOT_PAUSED", detail))
            continue
        await _keep(tx, pause := replace(pause, resumed_by=caller.person, resumed_at=tx.now))
        about = Event(subject_id=f"{service}/{key}")
        tx.emit("pause.ended", _message(pause, reason=""), about)
        tx.clear_case(_CASE, about.subject_id, about)
        await _release_calls(tx, key)
        results.append(_message(pause))
    return results


async def _release_calls(tx: Tx, key: str) -> None:
    """Any that another pause covers are held again as they are drawn."""
    c = CALLS.c
    held = _HELD if key == ALL else (*_HELD, c.merchant_id == key)
    released = sa.update(CALLS.sql).where(*held).values(due_at=tx.now).returning(c.lane).cte()
    tx.woken |= set(await tx.db.scalars(sa.select(released.c.lane).distinct()))


async def _list(tx: Tx, request: pb.ListPausesRequest) -> pb.ListPausesResponse:
    pauses, cursor = await reads.page(
        tx, PAUSES, request, in_force=lambda wanted: _IN_FORCE if wanted else ~_IN_FORCE
    )
    return pb.ListPausesResponse(data=map(_message, pauses), next_cursor=cursor)


async def redo(tx: Tx, events: list[Event]) -> None:
    for told in (data_of(event, pb.Pause) for event in events):
        await _keep(tx, from_message(Pause, told, merchant_id=told.merchant_id or ALL))
