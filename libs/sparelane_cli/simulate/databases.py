"""Each service's real database, behind one connection that lasts from seed to seed."""

import asyncio
import os
from collections.abc import AsyncIterator, Callable, Iterable
from contextlib import asynccontextmanager
from secrets import token_hex
from typing import Any, Final, Self
from urllib.parse import urlsplit

from sqlalchemy.ext.asyncio import AsyncConnection

from sparelane.core.v1.core_pb2 import LogEntry
from sparelane.runtime import log
from sparelane.runtime.clock import Clock
from sparelane.runtime.database import LOG_GREW, Database
from sparelane.runtime.migrate import migrate
from sparelane.runtime.sql import raw
from sparelane_cli.simulate.fate import Fate
from sparelane_cli.simulate.scheduler import Scheduler
from sparelane_cli.stack.databases import ensure_database

_TABLES: Final = """
SELECT oid::regclass::text FROM pg_class
WHERE relnamespace = 'public'::regnamespace AND relkind = 'r' AND pg_relation_size(oid) > 0
"""
_RESTART_SEQUENCES: Final = (
    "SELECT count(setval(oid::regclass, 1, false)) FROM pg_class WHERE relkind = 'S'"
)
_HAS_WRITTEN: Final = "SELECT pg_current_xact_id_if_assigned() IS NOT NULL"
_ENTRIES_MAX: Final = 1000


class Store:
    """What a handler gets as `tx.db`. Round trips are most of a seed's cost, so one transaction
    begins as the last one ends, and wake-ups are taken on their way to NOTIFY.
    """

    def __init__(self, url: str, db: AsyncConnection, driver: Any) -> None:
        self.url = url
        self.driver = driver
        self._db = db
        self._refill = ""
        self._head = 0
        self._woken: list[str] = []

    @classmethod
    async def open(cls, name: str, superuser_dsn: str) -> Self:
        own = await ensure_database(superuser_dsn, f"{name}_{os.getpid()}", password=token_hex())
        # Only a superuser can empty the tables of history.
        url = urlsplit(superuser_dsn)._replace(path=urlsplit(own).path).geturl()
        await migrate(name, url)
        engine = Database(url, Clock()).engine
        db = await engine.connect()
        store = cls(url, db, raw(db))
        # A transaction is always open, also while a busy machine keeps this process waiting.
        await store.driver.execute("SET idle_in_transaction_session_timeout = 0")
        await store._keep_first_rows()
        return store

    async def close(self) -> None:
        await self._db.close()
        await self._db.engine.dispose()

    async def _keep_first_rows(self) -> None:
        await self.driver.execute("BEGIN; UPDATE log_head SET epoch = 'simulated'")
        for (table,) in await self.driver.fetch(_TABLES):
            await self.driver.execute(f"CREATE TEMP TABLE first_{table} AS TABLE {table}")
            self._refill += f"INSERT INTO {table} TABLE first_{table};"

    async def reset(self) -> None:
        """To how the migrations left it, down to where rows will lie and which plans are made."""
        used = ", ".join(table for (table,) in await self.driver.fetch(_TABLES))
        # The triggers that guard history would refuse this.
        await self.driver.execute(
            f"SET LOCAL session_replication_role = replica; TRUNCATE {used} CASCADE;"
            f" {self._refill} {_RESTART_SEQUENCES}; COMMIT"
        )
        await self.driver.execute("VACUUM pg_class")
        await self.driver.execute("DISCARD PLANS; BEGIN")
        self._head = 0

    def __getattr__(self, name: str) -> Any:
        return getattr(self._db, name)

    async def notify(self, names: Iterable[str]) -> None:
        self._woken += names

    async def rollback(self) -> None:
        self._woken = []
        await self.driver.execute("ROLLBACK; BEGIN")

    async def commit(self) -> tuple[list[str], list[LogEntry]]:
        """Gives the transaction's wake-ups, and what it added to the log."""
        woken, self._woken, entries = self._woken, [], []
        if LOG_GREW in woken:
            entries = await log.read(self._db, after=self._head, limit=_ENTRIES_MAX)
        await self.driver.execute("COMMIT; BEGIN")
        self._head = entries[-1].last_sequence if entries else self._head
        return woken, entries


class Engine:
    """Stands in for a process's pool. A transaction waits its turn, and may meet a fault."""

    def __init__(
        self,
        name: str,
        store: Store,
        scheduler: Scheduler,
        fate: Fate,
        *,
        committed: Callable[[list[str], list[LogEntry]], None],
        crash: Callable[[], None],
    ) -> None:
        self._name = name
        self._store = store
        self._scheduler = scheduler
        self._fate = fate
        self._committed = committed
        self._crash = crash

    @asynccontextmanager
    async def begin(self, *, keep: bool = True) -> AsyncIterator[Store]:
        store = self._store
        async with self._scheduler.turn():
            try:
                yield store
                fault = await self._choose_fault() if keep else ""
                if fault == "crash_before_commit" or not keep:
                    await store.rollback()
                done = await store.commit()
            except BaseException:
                await store.rollback()
                raise
        self._committed(*done)
        if fault:
            self._fate.fire(fault, self._name)
            if fault == "commit_unanswered":
                raise ConnectionResetError("the connection was cut during COMMIT")
            self._crash()
            raise asyncio.CancelledError

    connect = begin

    async def _choose_fault(self) -> str:
        for fault in "crash_before_commit", "crash_after_commit", "commit_unanswered":
            if self._fate.tempts(fault) and await self._store.driver.fetchval(_HAS_WRITTEN):
                return fault
        return ""
