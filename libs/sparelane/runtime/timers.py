"""Work that falls due: a timer is a column that holds when to act on its row."""

from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from datetime import datetime, timedelta
from functools import partial
from typing import Any, Final, Generic

import sqlalchemy as sa

from sparelane.core.v1.core_pb2 import Event
from sparelane.rows import replace
from sparelane.runtime import logs
from sparelane.runtime.database import Database, Tx
from sparelane.runtime.faults import is_transient, log, wait
from sparelane.runtime.session import Session
from sparelane.runtime.sql import Statement
from sparelane.runtime.tables import SLEEP_SECONDS_MAX, R, Table

BATCH_SIZE_MAX: Final = 500
SET_ASIDE: Final = timedelta(hours=1)
_RIVAL_SECONDS: Final = 0.05


class Due(Generic[R]):
    """Draws due rows merchant by merchant, so that one bill run starves nobody."""

    def __init__(self, table: Table[R], column: str, lane: str = "") -> None:
        """With `lane`, it serves only those rows, and their writer wakes it by that name."""
        self.table = table
        self.column = table.c[column]
        self.name = lane or f"{table.name}.{column}"
        self._own = [table.c.lane == lane] if lane else []
        earliest = sa.select(sa.func.min(self.column)).where(*self._own)
        self.earliest: sa.ColumnElement[Any] = earliest.scalar_subquery()
        self._last_merchant = ""
        self._limit = BATCH_SIZE_MAX
        self._drawn: list[R] = []
        if not lane:
            table.timers.add(column)

        query = sa.select(table.sql).where(*self._own, self.column <= sa.bindparam("now"))
        query = query.limit(sa.bindparam("most")).with_for_update(skip_locked=True, key_share=True)
        self._passes = [Statement(query.order_by(self.column))]
        if (merchant := table.c.get("merchant_id")) is not None:
            # From the merchant after the last one served, and then from the top.
            last = sa.bindparam("last", type_=sa.Text)
            query = query.order_by(merchant, self.column)
            self._passes = [Statement(query.where(c)) for c in (merchant > last, merchant <= last)]

    async def draw(self, tx: Tx, limit: int = BATCH_SIZE_MAX) -> list[R]:
        """Locks the rows, and passes over those that a rival holds."""
        limit, last = min(limit, self._limit), self._last_merchant
        rows: list[R] = []
        for each in self._passes:
            if most := limit - len(rows):
                rows += await self.table.fetch(tx, each, now=tx.now, last=last, most=most)
        self._last_merchant = getattr(rows[-1], "merchant_id", "") if rows else ""
        self._drawn = rows
        return rows

    @asynccontextmanager
    async def isolating(self, database: Database) -> AsyncIterator[None]:
        """After work on drawn rows fails, draws fewer until the bad row is alone and can wait."""
        self._drawn = []
        try:
            yield
        except Exception as error:
            if is_transient(error) or not self._drawn:
                raise
            self._limit = max(len(self._drawn) // 2, 1)
            if len(self._drawn) == 1:
                about = logs.about(_about(self._drawn[0], self.name))
                log.exception("%s: a row is set aside", self.name, extra=about)
                await database.transact(self._set_aside)
        else:
            self._limit = min(self._limit * 2, BATCH_SIZE_MAX)

    async def _set_aside(self, tx: Tx) -> None:
        key = {name: getattr(self._drawn[0], name) for name in self.table.key}
        same = (self.table.c[name] == value for name, value in key.items())
        for row in await self.table.lock(tx, *same, self.column <= tx.now):
            await self.table.update(tx, [replace(row, **{self.column.name: tx.now + SET_ASIDE})])
            name = "/".join(map(str, (self.name, *key.values())))
            detail = "This timer keeps failing, and is tried hourly. The service's log says why."
            tx.raise_case("TIMER_FAILING", name, _about(row, name), detail, 0)


def _about(row: object, name: str) -> Event:
    subject_id = getattr(row, "subject_id", name)
    return Event(subject_id=subject_id, traceparent=getattr(row, "traceparent", ""))


def sleep_seconds(database: Database, *, now: datetime, next_at: datetime | None) -> float:
    if next_at is not None and next_at <= now:
        return _RIVAL_SECONDS
    if next_at is None or database.clock.standing:
        return SLEEP_SECONDS_MAX
    return min((next_at - now).total_seconds(), SLEEP_SECONDS_MAX)


class Timer(Generic[R]):
    """Hands due rows to `handle`, which must clear or move their timers.

    With `prepare`, the locks are let go for its network calls, and `handle` gets its result.
    `pace` is awaited between batches.
    """

    def __init__(
        self,
        database: Database,
        due: Due[R],
        handle: Callable[[Tx, Any], Awaitable[None]],
        prepare: Callable[[list[R]], Awaitable[object]] | None,
    ) -> None:
        self._database = database
        self._due = due
        self._next_at = Statement(sa.select(due.earliest))
        self._handle = handle
        self._prepare = prepare

    async def run(self, session: Session, pace: Callable[[], Awaitable[None]] | None) -> None:
        with session.listen(self._due.name) as woken:
            while True:
                woken.clear()
                if seconds := await self.step():
                    await wait(woken, seconds)
                elif pace:
                    await pace()

    async def step(self) -> float:
        """Does one batch, or says how long there is nothing to do."""
        seconds = 0.0
        database = self._database
        async with database.courtesy.turn(BATCH_SIZE_MAX) as turn, self._due.isolating(database):
            rows, seconds = await database.transact(partial(self._draw, turn.most))
            turn.taken = len(rows)
            if rows and self._prepare:
                prepared = await self._prepare(rows)
                await database.transact(lambda tx: self._handle(tx, prepared))
        return seconds

    async def _draw(self, most: int, tx: Tx) -> tuple[list[R], float]:
        (next_at,) = await self._next_at.row(tx.db)
        rows = await self._due.draw(tx, most) if next_at and next_at <= tx.now else []
        if not rows:
            return [], sleep_seconds(self._database, now=tx.now, next_at=next_at)
        if not self._prepare:
            await self._handle(tx, rows)
        return rows, 0
