"""RuntimeService, which every process serves."""

from collections.abc import AsyncIterator
from functools import partial
from typing import Any

import sqlalchemy as sa

from sparelane.core.v1 import runtime_pb2 as pb
from sparelane.core.v1.core_pb2 import LogEntry
from sparelane.messages import instant
from sparelane.refusal import Refusal
from sparelane.runtime import archive, audit, audit_log, contracts, counts
from sparelane.runtime.auth import KEY_ENDED, Caller, tell_replicas
from sparelane.runtime.clock import SandboxClock
from sparelane.runtime.consumer import CURSORS
from sparelane.runtime.database import Tx
from sparelane.runtime.parking import PARKED
from sparelane.runtime.restore import FOUND_AT, Guard
from sparelane.runtime.service import Service
from sparelane.runtime.sql import Statement
from sparelane.runtime.tail import tail
from sparelane.runtime.unparking import serve_parked


def serve_runtime(service: Service) -> None:
    """Call it last, when all the service's timers are known."""
    cursors = sa.func.jsonb_object_agg(CURSORS.c.producer, CURSORS.c.sequence)
    figures = service.figures | {
        "head": sa.literal_column("(SELECT sequence FROM log_head)"),
        "parked_events": sa.select(sa.func.count()).select_from(PARKED.sql).scalar_subquery(),
        "cursors": sa.select(cursors).scalar_subquery(),
        "is_vouched": sa.literal_column("(SELECT run = run() FROM log_head)"),
        "restore_found_at": FOUND_AT,
    }
    # One statement, so that work passing from one table to another is seen in one of them.
    query = Statement(sa.select(*(v.label(k) for k, v in (figures | service.next_due).items())))

    database, guard = service.database, Guard(service)

    async def status(request: pb.StatusRequest) -> pb.StatusResponse:
        while True:
            # Each step of the sandbox clock asks, and a transaction would double the cost.
            async with database.engine.connect() as db:
                tx = Tx(db, await database.clock.read(db))
                row = dict(await query.row(db))
                if row.pop("is_vouched") or row["restore_found_at"]:
                    answer = read_status(tx, row)
                    await tx.flush()
                    return answer
            await guard.settle()

    def read_status(tx: Tx, row: dict[str, Any]) -> pb.StatusResponse:
        timers = {name: at for name in service.next_due if (at := row.pop(name))}
        tx.woken |= {name for name, at in timers.items() if at <= tx.now}
        positions = sorted((row.pop("cursors") or {}).items())
        return pb.StatusResponse(
            service=service.name,
            now_at=tx.now,
            next_timer_at=min(timers.values(), default=None),
            cursors=[pb.Cursor(producer=name, sequence=at) for name, at in positions],
            **row,
        )

    def read_events(caller: Caller, request: pb.ReadEventsRequest) -> AsyncIterator[LogEntry]:
        after = request.after_sequence
        entries = tail(database, service.session, after=after, follow=request.follow)
        return archive.unbroken(entries, after=after)

    async def check(tx: Tx, request: pb.AuditRequest) -> pb.AuditResponse:
        violations = await audit.check_history(tx, [table.name for table in service.history])
        for own_check in service.audits:
            violations += await own_check(tx)
        return pb.AuditResponse(violations=violations)

    async def erase(request: pb.ErasePayersRequest) -> pb.ErasePayersResponse:
        async def work(tx: Tx) -> list[pb.ErasureHold]:
            holds = [hold for eraser in service.erasers for hold in await eraser(tx, request)]
            if not request.dry_run:
                await service.memory.erase(tx, [*request.customer_ids, *request.bill_ids])
            return holds

        return pb.ErasePayersResponse(holds=await database.transact(work, keep=not request.dry_run))

    async def set_clock(request: pb.SetClockRequest) -> pb.SetClockResponse:
        clock = database.clock
        if not isinstance(clock, SandboxClock):
            raise Refusal("FAILED_PRECONDITION", "NOT_A_SANDBOX", "This service keeps real time.")
        async with database.engine.connect() as db:
            await clock.advance(db, instant(request.to))
        return pb.SetClockResponse()

    service.answer(pb.StatusRequest, status)
    service.read(pb.AuditRequest, check)
    service.answer(pb.ErasePayersRequest, erase)
    service.answer(pb.SetClockRequest, set_clock)
    service.read(pb.ReadAuditLogRequest, audit_log.read_own_part)
    service.read(pb.ReadCountsRequest, lambda tx, request: counts.read(tx.db, request))
    service.handlers[contracts.find(pb.ReadEventsRequest)] = read_events

    guard.serve()
    serve_parked(service)

    service.history += [audit_log.AUDIT_LOG, archive.RECEIPTS]
    # The gateway tells its own replicas as it ends a key.
    if service.name != "gateway":
        service.consume("gateway", {KEY_ENDED: tell_replicas})
    service.loops["keys"] = partial(service.authenticator.forget_when_told, service.session)
