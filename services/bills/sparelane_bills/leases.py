"""Issues a lease when a bill falls due, and applies its answer and any later refund."""

import asyncio
from typing import Final

import sqlalchemy as sa

from sparelane.attempts.v1.attempts_pb2 import Answer
from sparelane.core.v1.core_pb2 import Event
from sparelane.core.v1.runtime_pb2 import StatusRequest, StatusResponse
from sparelane.messages import data_of
from sparelane.payouts.v1.payouts_pb2 import Ending
from sparelane.runtime import log
from sparelane.runtime.client import Client
from sparelane.runtime.database import Database, Tx
from sparelane.runtime.gauges import Gauge, Reading
from sparelane.runtime.tables import constant
from sparelane_bills import decide
from sparelane_bills.bill import Bill
from sparelane_bills.changes import changing
from sparelane_bills.store import BILLS

# About a second's work for `attempts`.
BACKLOG_EVENTS_MAX: Final = 4000
_BACKLOG_POLL_SECONDS: Final = 0.1

OUT: Final = Gauge("leases.out", "Bills whose lease has yet to be answered.")
AGE: Final = Gauge("leases.age", "How long ago the oldest of those leases fell due.", "s")


class Pace:
    """Keeps a bill run from filling the log, where a recall or a pay-now would queue behind it."""

    def __init__(self, database: Database, client: Client) -> None:
        self._database = database
        self._client = client
        self._applied = 0

    async def wait(self) -> None:
        async with self._database.engine.connect() as db:
            _, head = await log.head(db)
        while head - self._applied > BACKLOG_EVENTS_MAX:
            status = await self._client.call(StatusRequest(), StatusResponse, to="attempts")
            (self._applied,) = (c.sequence for c in status.cursors if c.producer == "bills")
            if head - self._applied > BACKLOG_EVENTS_MAX:
                await asyncio.sleep(_BACKLOG_POLL_SECONDS)


async def read_gauges(tx: Tx) -> Reading:
    query = sa.select(sa.func.count(), sa.func.min(BILLS.c.collect_at))
    out, oldest_at = (await tx.db.execute(query.where(BILLS.c.lease != constant("")))).one()
    return [(OUT, out, {}), (AGE, (tx.now - (oldest_at or tx.now)).total_seconds(), {})]


async def issue_leases(tx: Tx, due: list[Bill]) -> None:
    async with changing(tx, due) as changes:
        for bill in due:
            changes.add(decide.decide_due(bill, now=tx.now))


async def apply_answers(tx: Tx, events: list[Event]) -> None:
    locked = await BILLS.by_id(tx, (event.subject_id for event in events), lock=True)
    async with changing(tx, locked.values()) as changes:
        for event in events:
            rule = (
                decide.decide_answer if event.type == "lease.answered" else decide.decide_correction
            )
            changes.add(rule(changes.bills[event.subject_id], data_of(event, Answer), now=tx.now))


async def note_refunds(tx: Tx, events: list[Event]) -> None:
    refunds = [
        (event, told) for event in events if (told := data_of(event, Ending)).kind == "refund"
    ]
    locked = await BILLS.by_id(tx, (event.subject_id for event, _ in refunds), lock=True)
    async with changing(tx, locked.values()) as changes:
        for event, told in refunds:
            cents = told.amount_cents if event.type == "payment.arrived" else -told.amount_cents
            changes.add(decide.decide_refund(changes.bills[event.subject_id], cents, now=tx.now))
