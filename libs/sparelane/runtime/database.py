"""Transactions: a change, its events and its wake-ups commit together or not at all."""

import time
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable
from contextlib import asynccontextmanager
from datetime import datetime
from functools import partial
from typing import Any, Final, TypeVar

import msgspec
from asyncpg import PostgresError
from google.protobuf.message import Message
from sqlalchemy.event import listen
from sqlalchemy.exc import DBAPIError, DisconnectionError
from sqlalchemy.ext.asyncio import AsyncConnection, AsyncEngine, create_async_engine

from sparelane.core.v1.core_pb2 import Cause, Concern
from sparelane.ids import rising_micros
from sparelane.messages import time_fields
from sparelane.runtime import counts, log, logs, metrics
from sparelane.runtime.clock import Clock, SandboxClock
from sparelane.runtime.courtesy import Courtesy
from sparelane.runtime.faults import sql_state
from sparelane.runtime.keepalive import KEEPALIVE
from sparelane.runtime.sql import raw
from sparelane.runtime.telemetry import About, Steps

T = TypeVar("T")

WAKE_CHANNEL: Final = "wake"
LOG_GREW: Final = "log"

# A deadlock, or a rival that was first to insert the same key or to close the period. The next try
# sees the rival's work.
_LOST_RACE: Final = ("40P01", "23505", "40001")
_TRIES_MAX: Final = 5
_VOUCHED: Final = "vouched"
_SPENT: Final = "seconds on these plans"
# PostgreSQL keeps a plan until its tables are next analysed, and one made for an empty table may
# use any index. Plans are made again after this much work, which bounds what a bad one can cost.
_PLAN_SECONDS: Final = 0.5

_SESSION: Final = {
    # A frozen replica must not hold its locks for ever.
    "idle_in_transaction_session_timeout": "30s",
    # Statements look rows up by key. Tables that were small when a plan was made, or whose
    # statistics lag behind a bill run, must not be scanned.
    "enable_seqscan": "off",
    "enable_hashjoin": "off",
    "enable_mergejoin": "off",
    "jit": "off",
}


class Tx:
    def __init__(self, db: AsyncConnection, now: datetime) -> None:
        self.db = db
        self.now = now
        self.woken: set[str] = set()
        self.trace = Steps()
        # For telemetry, which must not tell of a try that is rolled back.
        self.on_commit: list[Callable[[], None]] = [self.trace.end]
        # The events that it applies, if it is a consumer's.
        self.cause: Cause | None = None
        self._counted = counts.Counted()
        self._log = log.Draft()
        self._occurred_at = time_fields(now)

    def emit(self, event_type: str, data: Message, about: About) -> None:
        event = self._log.add(
            type=event_type,
            occurred_at=self._occurred_at,
            merchant_id=about.merchant_id,
            subject_id=about.subject_id,
            traceparent=self.trace.record(event_type, about),
            recorded_micros=rising_micros(),
        )
        packed = event.data
        packed.type_url = f"type.googleapis.com/{data.DESCRIPTOR.full_name}"
        packed.value = data.SerializeToString()

    def raise_case(
        self,
        kind: str,
        about_id: str,
        about: About,
        detail: str,
        cents: int,
        *,
        provider: str = "",
        cause: str = "",
    ) -> None:
        """The reconciler keeps one open case for each `kind` and `about_id`."""
        concern = Concern(
            kind=kind,
            about_id=about_id,
            detail=detail,
            amount_cents=cents,
            provider=provider or getattr(about, "provider", ""),
            cause=cause,
        )
        self.report(kind, about_id, about)
        self.emit("case.raised", concern, about)

    def report(self, trouble: str, about_id: str, about: About) -> None:
        """Logs it, and has its subject traced from here on, whatever the sampling."""
        traceparent = self.trace.insist(trouble, about)
        self.on_commit.append(partial(logs.tell, trouble, about_id, about, traceparent))

    def clear_case(self, kind: str, about_id: str, about: About) -> None:
        self.emit("case.cleared", Concern(kind=kind, about_id=about_id), about)

    def count(self, measure: metrics.Measure, provider: str, label: str) -> None:
        self._counted[measure, provider, label] += 1

    async def lock(self, names: Iterable[str]) -> None:
        """Locks things that may have no row yet. Take it after any row locks."""
        # Names share 256 locks, as PostgreSQL has room for only so many.
        await raw(self.db).execute(
            "SELECT count(pg_advisory_xact_lock(1, key)) FROM"
            " (SELECT DISTINCT hashtext(unnest($1::text[])) & 255 AS key ORDER BY 1) keys",
            list(names),
        )

    async def attempt(
        self, work: Callable[["Tx"], Awaitable[T]], *, now: datetime | None = None
    ) -> T:
        """If `work` raises, it leaves nothing behind, and the transaction can go on."""
        async with self.db.begin_nested():
            result = await work(part := Tx(self.db, now or self.now))
        part._note_cause()
        self._log.extend(part._log)
        self._counted.update(part._counted)
        self.woken |= part.woken
        self.on_commit += part.on_commit
        return result

    def _note_cause(self) -> None:
        if self.cause and self._log:
            self.cause.events = len(self._log)
            next(iter(self._log)).cause.CopyFrom(self.cause)

    async def flush(self) -> None:
        self._note_cause()
        if self._counted:
            await counts.add(self.db, self._counted, now=self.now)
            self.on_commit += (partial(metrics.add, *key, n) for key, n in self._counted.items())
        if self._log:
            self.woken.add(LOG_GREW)
        if self.woken:
            await notify(self.db, self.woken)
        # Last, as it holds up the service's other writers.
        await self._log.append_to(self.db)


async def notify(db: AsyncConnection, names: Iterable[str]) -> None:
    await raw(db).execute("SELECT pg_notify($1, $2)", WAKE_CHANNEL, " ".join(names))


def connect(url: str, settings: dict[str, str], **options: object) -> AsyncEngine:
    return create_async_engine(
        "postgresql+asyncpg://",
        connect_args={
            # Whole, as only asyncpg understands its sslmode and the like.
            "dsn": url,
            "server_settings": settings,
            **KEEPALIVE,
            # A service has more statements than the default of 100, and would prepare them again.
            "prepared_statement_cache_size": 500,
            "statement_cache_size": 500,
        },
        # All are kept once opened, as a new one has to prepare every statement again.
        pool_size=12,
        max_overflow=0,
        pool_use_lifo=True,
        # Parameters hold payers' details.
        hide_parameters=True,
        json_deserializer=msgspec.json.decode,
        **options,
    )


def _replace_if_closed(connection: Any, *_: object) -> None:
    """SQLAlchemy does not see the failure of a statement that went straight to asyncpg."""
    if connection.driver_connection.is_closed():
        raise DisconnectionError


class Database:
    def __init__(self, url: str, clock: Clock) -> None:
        # Its statements each commit by themselves, unless they are inside `begin`.
        self.engine = connect(
            url, _SESSION, isolation_level="AUTOCOMMIT", skip_autocommit_rollback=True
        )
        listen(self.engine.sync_engine, "checkout", _replace_if_closed)
        self.clock = clock
        self.courtesy = Courtesy()
        # Returns once a database that is in doubt has been vouched for, and else raises.
        self.vouch: Callable[[], Awaitable[None]] | None = None
        self._checks_connections = False

    async def check_connections(self) -> None:
        """From now on a database in doubt is not read either. Its log never takes an event."""
        self._checks_connections = True

    async def now(self) -> datetime:
        """Outside a transaction. Only the sandbox's clock costs a query."""
        if not isinstance(self.clock, SandboxClock):
            return self.clock.real_time()
        async with self.engine.connect() as db:
            return await self.clock.read(db)

    @asynccontextmanager
    async def begin(self, *, keep: bool = True) -> AsyncIterator[AsyncConnection]:
        """A bare transaction. SQLAlchemy would begin one only with a statement of its own."""
        async with self.engine.connect() as db:
            driver, info, has_ended = raw(db), db.info, False
            transaction, started = driver.transaction(), time.monotonic()
            try:
                if info.get(_SPENT, 0) > _PLAN_SECONDS:
                    await driver.execute("DISCARD PLANS")
                    del info[_SPENT]
                await transaction.start()
                try:
                    yield db
                except Exception:
                    if not driver.is_closed():
                        await transaction.rollback()
                        has_ended = True
                    raise
                await (transaction.commit() if keep else transaction.rollback())
                has_ended = True
            finally:
                info[_SPENT] = info.get(_SPENT, 0) + time.monotonic() - started
                # After a cancellation, nobody knows what state the connection is in.
                if not has_ended:
                    driver.terminate()

    async def transact(
        self, work: Callable[[Tx], Awaitable[T]], *, keep: bool = True, in_doubt: bool = False
    ) -> T:
        """`work` may run more than once, and must not use the network.

        With `in_doubt` it also runs on a database that may have lost commits.
        """
        tries = 0
        while True:
            try:
                async with self.begin(keep=keep) as db:
                    # No connection outlasts its server's run, so each is checked once.
                    if self._checks_connections and not (in_doubt or db.info.get(_VOUCHED)):
                        db.info[_VOUCHED] = (await log.standing(db)).is_vouched
                        if not db.info[_VOUCHED]:
                            raise log.InDoubt
                    tx = Tx(db, await self.clock.read(db))
                    result = await work(tx)
                    if keep:
                        await tx.flush()
                for record in tx.on_commit if keep else ():
                    record()
                return result
            except log.InDoubt:
                if in_doubt or not self.vouch:
                    raise
                await self.vouch()
            except (DBAPIError, PostgresError) as error:
                tries += 1
                if sql_state(error) not in _LOST_RACE or tries == _TRIES_MAX:
                    raise
