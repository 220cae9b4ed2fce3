"""Notices a database that may have lost commits, and stops its service until that is settled.

A database is vouched for in one place, and for one run of its server. Any restore, copy or failover
changes one of the two, so none needs declaring. No transaction runs until it is vouched for again.
"""

import asyncio
from datetime import datetime
from functools import partial
from typing import Final

import sqlalchemy as sa

from sparelane.core.v1 import recovery_pb2 as pb
from sparelane.core.v1.core_pb2 import Event, Events
from sparelane.ids import new_id
from sparelane.messages import instant, to_message
from sparelane.refusal import Refusal, not_found
from sparelane.rows import Row, replace
from sparelane.runtime import audit_log, contracts, log, validation
from sparelane.runtime.auth import Caller
from sparelane.runtime.clock import SandboxClock
from sparelane.runtime.consumer import CURSORS
from sparelane.runtime.database import Tx
from sparelane.runtime.faults import log as logger
from sparelane.runtime.reads import page
from sparelane.runtime.replay import Replay, witness_of
from sparelane.runtime.service import Service
from sparelane.runtime.sweeps import stopped
from sparelane.runtime.tables import Table

# Events, of the service whose restore an operator has accepted.
RESTORED: Final = "log.restored"
_ASK_SECONDS: Final = 2.0


class Restore(Row):
    id: str
    service: str
    found_at: datetime
    restored_sequence: int
    heard_sequence: int
    restored_to_at: datetime | None
    accepted_at: datetime | None = None
    accepted_by: str = ""
    missing_events: int = 0
    lost_requests: int = 0


RESTORES: Final = Table("restores", Restore)
_WAITING: Final = RESTORES.c.accepted_at.is_(None)
FOUND_AT: Final = sa.select(sa.func.min(RESTORES.c.found_at)).where(_WAITING).scalar_subquery()


class Guard:
    def __init__(self, service: Service) -> None:
        self._service = service
        self._transact = partial(service.database.transact, in_doubt=True)
        self._checking: asyncio.Task[None] | None = None
        self._peers = [name for name in service.client.targets if name != service.name]
        self._witness = witness_of(service.name)

    def serve(self) -> None:
        service = self._service
        service.database.vouch = self.vouch
        # Last, so that a service in doubt still starts, and can be asked and told.
        service.on_start.append(service.database.check_connections)
        service.answer(pb.ReadPositionRequest, lambda r: self._transact(partial(_position, r)))
        service.answer(pb.ListRestoresRequest, self._list)
        service.handlers[contracts.find(pb.AcceptRestoreRequest)] = self._accept

    async def vouch(self) -> None:
        """Returns once the database is known to have lost nothing. Callers share one check."""
        if self._checking is None or self._checking.done():
            self._checking = asyncio.create_task(self._check())
        await asyncio.shield(self._checking)

    async def settle(self) -> None:
        """Returns once the database is vouched for, or is known to wait for an operator."""
        try:
            await self.vouch()
        except Refusal as refusal:
            if refusal.code != "DATABASE_RESTORED":
                raise

    async def _check(self) -> None:
        name = self._service.name
        standing = await self._transact(lambda tx: log.standing(tx.db))
        if standing.is_vouched:
            return
        if not await self._transact(lambda tx: RESTORES.select(tx, _WAITING)):
            # The sandbox is a provider, and nobody reads its log.
            positions = (
                {} if name == "sandbox" else await self._ask_peers(all_of_them=standing.has_moved)
            )
            if await self._transact(partial(self._judge, standing, positions)):
                return
            logger.error("%s", stopped(name))
        raise Refusal("UNAVAILABLE", "DATABASE_RESTORED", stopped(name))

    async def _ask_peers(self, *, all_of_them: bool) -> dict[str, pb.Position]:
        """The witness must answer. It is what a restore is brought forward from."""
        request, positions = pb.ReadPositionRequest(producer=self._service.name), {}

        async def ask(name: str) -> None:
            needed = all_of_them or name == self._witness
            try:
                positions[name] = await self._service.client.call(
                    request, pb.Position, to=name, timeout_seconds=_ASK_SECONDS
                )
            except Refusal:
                if needed:
                    detail = (
                        f"{self._service.name} must check its database with {name}, which is down."
                    )
                    raise Refusal("UNAVAILABLE", "SERVICE_UNAVAILABLE", detail) from None

        await asyncio.gather(*map(ask, self._peers))
        return positions

    async def _judge(self, asked_for: log.Standing, peers: dict[str, pb.Position], tx: Tx) -> bool:
        """Whether the service may go on."""
        standing = await log.standing(tx.db, lock=True)
        if standing.is_vouched or await RESTORES.select(tx, _WAITING):
            # Another replica was first.
            return standing.is_vouched
        if standing != asked_for:
            raise log.InDoubt
        heard = max((each.sequence for each in peers.values()), default=0)
        if heard <= standing.sequence and not (standing.has_moved and peers):
            await log.vouch(tx.db)
            return True
        if isinstance(clock := self._service.database.clock, SandboxClock):
            await clock.advance(tx.db, max(instant(each.now_at) for each in peers.values()))
        restore = await self._note(standing, heard, tx)
        # Restored together, two databases agree on a past that the provider has left behind.
        if is_whole := heard <= standing.sequence and not peers[self._witness].has_moved:
            await self._go_on(restore.id, heard, None, tx)
        return is_whole

    async def _note(self, standing: log.Standing, heard: int, tx: Tx) -> Restore:
        entries = await log.read(tx.db, after=standing.sequence - 1, limit=1)
        last = Events.FromString(entries[0].events).events[-1] if entries else None
        restore = Restore(
            id=new_id("rst"),
            service=self._service.name,
            found_at=tx.now,
            restored_sequence=standing.sequence,
            heard_sequence=heard,
            restored_to_at=instant(last.occurred_at) if last else None,
        )
        await RESTORES.insert(tx, [restore])
        return restore

    async def _list(self, request: pb.ListRestoresRequest) -> pb.ListRestoresResponse:
        await self.settle()
        rows, cursor = await self._transact(lambda tx: page(tx, RESTORES, request))
        data = [to_message(pb.Restore, each) for each in rows]
        return pb.ListRestoresResponse(data=data, next_cursor=cursor)

    async def _accept(self, caller: Caller, request: pb.AcceptRestoreRequest) -> pb.Restore:
        if refusal := validation.check(request):
            raise refusal
        heard = max(each.sequence for each in (await self._ask_peers(all_of_them=True)).values())
        # It may outlast the call, whose repeat then waits for the lock and finds it done.
        going_on = self._transact(partial(self._go_on, request.id, heard, caller))
        return to_message(pb.Restore, await asyncio.shield(going_on))

    async def _go_on(self, restore_id: str, heard: int, caller: Caller | None, tx: Tx) -> Restore:
        """All or nothing. It uses the network, as no other transaction can be waiting for it."""
        await tx.db.exec_driver_sql("SET LOCAL idle_in_transaction_session_timeout = '10min'")
        await log.standing(tx.db, lock=True)
        if not (restore := (await RESTORES.by_id(tx, [restore_id])).get(restore_id)):
            raise not_found("restore", restore_id)
        if restore.accepted_at:
            return restore

        await log.vouch(tx.db)
        replay = Replay(self._service, tx)
        await replay.run(heard)
        restore = replace(
            restore,
            heard_sequence=heard,
            accepted_at=tx.now,
            accepted_by=caller.person if caller else "",
            missing_events=replay.missing_events,
            lost_requests=replay.lost_requests,
        )
        await RESTORES.update(tx, [restore])
        tx.woken |= self._service.next_due.keys()
        if caller:
            message, about = to_message(pb.Restore, restore), Event(subject_id=restore.id)
            tx.emit(RESTORED, message, about)
            tx.raise_case("DATABASE_RESTORED", restore.id, about, _summary(restore), 0)
            done = [(pb.AcceptRestoreRequest(id=restore.id), message)]
            entries = audit_log.entries(caller, "AcceptRestore", done, now=tx.now)
            await audit_log.AUDIT_LOG.insert(tx, list(entries))
            for stop_sending in self._service.on_restore:
                await stop_sending(tx)
        return restore


def _summary(restore: Restore) -> str:
    at = restore.restored_to_at
    to = f"{at:%Y-%m-%d %H:%M:%S} UTC" if at else "its start"
    lost = max(restore.heard_sequence - restore.restored_sequence, 0)
    return (
        f"{restore.service} was restored to {to}. Of {lost} later events, {restore.missing_events}"
        f" could not be recovered. Acknowledged requests known to be lost: {restore.lost_requests}."
        " Sending that rests on it is paused. Check the provider's records before you resume."
    )


async def _position(request: pb.ReadPositionRequest, tx: Tx) -> pb.Position:
    cursor = (await CURSORS.by_id(tx, [request.producer])).get(request.producer)
    standing = await log.standing(tx.db)
    return pb.Position(
        sequence=cursor.sequence if cursor else 0,
        has_moved=standing.has_moved or standing.moved_lately,
        now_at=tx.now,
    )
