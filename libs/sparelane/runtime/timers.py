"""Work that falls due: a timer is a column that holds when to act on its row."""

from collections.abc import Awaitable, Callable
from datetime import datetime, timedelta
from typing import Any, Final, Generic

import sqlalchemy as sa

from sparelane.core.v1.core_pb2 import Event
from sparelane.rows import replace
from sparelane.runtime.database import Database, Tx
from sparelane.runtime.faults import is_transient, log, wait
from sparelane.runtime.session import Session
from sparelane.runtime.tables import Condition, R, Table

BATCH_SIZE_MAX: Final = 500
# A wake-up is never needed for correctness, only for speed.
SLEEP_SECONDS_MAX: Final = 30.0
_RIVAL_SECONDS: Final = 0.05
SET_ASIDE: Final = timedelta(hours=1)


class Due(Generic[R]):
    """Draws due rows merchant by merchant, so that one bill run starves nobody."""

    def __init__(self, table: Table[R], column: str) -> None:
        self.table = table
        self.column = table.c[column]
        self.name = f"{table.name}.{column}"
        self.earliest: sa.ColumnElement[Any] = sa.select(sa.func.min(self.column)).scalar_subquery()
        self._last_merchant = ""
        table.timers.append(column)

    async def draw(self, tx: Tx, limit: int, *where: Condition) -> list[R]:
        """Locks the rows, and passes over those that a rival holds."""
        query = sa.select(self.table.sql).where(self.column <= tx.now, *where).limit(limit)
        query = query.with_for_update(skip_locked=True, key_share=True)
        merchant = self.table.c.get("merchant_id")
        if merchant is None:
            return await self.table.fetch(tx, query.order_by(self.column))
        query = query.order_by(merchant, self.column)
        rows = await self.table.fetch(tx, query.where(merchant > self._last_merchant))
        if len(rows) < limit:
            from_the_top = query.where(merchant <= self._last_merchant).limit(limit - len(rows))
            rows += await self.table.fetch(tx, from_the_top)
        if rows:
            self._last_merchant = getattr(rows[-1], merchant.name)
        return rows


def sleep_seconds(database: Database, *, now: datetime, next_at: datetime | None) -> float:
    if next_at is not None and next_at <= now:
        return _RIVAL_SECONDS
    if next_at is None or database.clock.standing:
        return SLEEP_SECONDS_MAX
    return min((next_at - now).total_seconds(), SLEEP_SECONDS_MAX)


class Timer(Generic[R]):
    """Hands due rows to `handle`, which must clear or move their timers.

    With `prepare`, the locks are let go for its network calls, and `handle` gets its result.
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
        self._handle = handle
        self._prepare = prepare
        self._limit = BATCH_SIZE_MAX
        self._drawn: list[R] = []

    async def run(self, session: Session) -> None:
        with session.listen(self._due.name) as woken:
            while True:
                woken.clear()
                if seconds := await self.step():
                    await wait(woken, seconds)

    async def step(self) -> float:
        """Does one batch, or says how long there is nothing to do."""
        self._drawn = []
        try:
            seconds = await self._database.transact(self._draw)
            if self._drawn and self._prepare:
                prepared = await self._prepare(self._drawn)
                await self._database.transact(lambda tx: self._handle(tx, prepared))
        except Exception as error:
            if is_transient(error) or not self._drawn:
                raise
            # Smaller batches follow until the bad row is alone.
            self._limit = max(len(self._drawn) // 2, 1)
            if len(self._drawn) == 1:
                log.exception("%s: a row is set aside", self._due.name)
                await self._database.transact(self._set_aside)
            return 0
        self._limit = min(self._limit * 2, BATCH_SIZE_MAX)
        return seconds

    async def _draw(self, tx: Tx) -> float:
        next_at = await tx.db.scalar(sa.select(self._due.earliest))
        if next_at is not None and next_at <= tx.now:
            self._drawn = await self._due.draw(tx, self._limit)
        if not self._drawn:
            return sleep_seconds(self._database, now=tx.now, next_at=next_at)
        if not self._prepare:
            await self._handle(tx, self._drawn)
        return 0

    async def _set_aside(self, tx: Tx) -> None:
        table, column = self._due.table, self._due.column
        key = [getattr(self._drawn[0], name) for name in table.key]
        same = [table.c[name] == value for name, value in zip(table.key, key, strict=True)]
        for row in await table.lock(tx, *same, column <= tx.now):
            await table.update(tx, [replace(row, **{column.name: tx.now + SET_ASIDE})])
            about = Event(subject_id=getattr(row, "subject_id", str(key[0])))
            detail = f"The timer {self._due.name} keeps failing and is tried hourly. See the log."
            tx.raise_case("TIMER_FAILING", str(key[0]), about, detail, 0)
