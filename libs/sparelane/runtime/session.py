"""A replica's standing connection: it hears wake-ups, shows that it lives, and may lead."""

import asyncio
import secrets
from collections import defaultdict
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from typing import Final

import asyncpg
import sqlalchemy as sa

from sparelane.runtime.database import WAKE_CHANNEL
from sparelane.runtime.faults import together, wait
from sparelane.runtime.keepalive import KEEPALIVE

_LEADER_LOCK: Final = 1
_HEARTBEAT_SECONDS: Final = 3
# A replica that stands by beats faster, as each beat is a try to take the lead.
_STANDBY_SECONDS: Final = 1
_JOINED: Final = "replicas"
# Without heartbeats PostgreSQL ends the session, so a frozen replica loses its locks.
_SESSION: Final = {"idle_session_timeout": "15s"}
# Taking a lock that is already held is harmless. Each replica holds one whose number begins with
# that bit.
_BEAT: Final = f"""
SELECT pg_try_advisory_lock({_LEADER_LOCK}), count(*) FROM pg_locks
WHERE locktype = 'advisory' AND granted AND objsubid = 1 AND classid::bigint >> 30 = 1
    AND database = (SELECT oid FROM pg_database WHERE datname = current_database())
"""


def is_abandoned(
    claimed_by: sa.ColumnElement[int], replica: int, *, in_hand: sa.ColumnElement[bool]
) -> sa.ColumnElement[bool]:
    """Whether a row's claim is one that `replica` has lost track of, or a dead replica's."""
    # Only the lock of a replica that has lost its session can be taken.
    rival_is_gone = sa.func.pg_try_advisory_xact_lock(claimed_by)
    return sa.case((claimed_by == replica, ~in_hand), else_=rival_is_gone)


class Session:
    def __init__(self, database_url: str) -> None:
        # An advisory lock of this number is held for as long as the replica lives.
        self.replica = 2**62 | secrets.randbits(62)
        self.connected = asyncio.Event()
        self._url = database_url
        self._replicas = 1
        self._listeners: defaultdict[str, set[asyncio.Event]] = defaultdict(set)

    @contextmanager
    def listen(self, name: str) -> Iterator[asyncio.Event]:
        """An event that is set when any replica commits a transaction that woke `name`."""
        woken = asyncio.Event()
        self._listeners[name].add(woken)
        try:
            yield woken
        finally:
            self._listeners[name].remove(woken)

    def count_replicas(self) -> int:
        """Those of this service that were alive at the last heartbeat."""
        return self._replicas

    def wake(self, *names: str) -> None:
        for name in names:
            for woken in self._listeners[name]:
                woken.set()

    async def run(self, lead: Callable[[], Awaitable[object]]) -> None:
        """Runs until the connection is lost. One replica at a time runs `lead`."""
        connection: asyncpg.Connection = await asyncpg.connect(
            self._url, server_settings=_SESSION, **KEEPALIVE
        )
        leading = asyncio.Event()

        async def beat() -> None:
            with self.listen(_JOINED) as news:
                # The next beat fails, and says why.
                connection.add_termination_listener(lambda _: news.set())
                while True:
                    ((leads, self._replicas),) = await connection.fetch(_BEAT)
                    self.connected.set()
                    if leads:
                        leading.set()
                    await wait(news, _HEARTBEAT_SECONDS if leads else _STANDBY_SECONDS)

        async def lead_in_turn() -> None:
            await leading.wait()
            await lead()

        try:
            await connection.execute("SELECT pg_advisory_lock($1)", self.replica)
            await connection.execute("SELECT pg_notify($1, $2)", WAKE_CHANNEL, _JOINED)
            await connection.add_listener(WAKE_CHANNEL, self._notified)
            # Wake-ups that came while there was no connection are lost.
            self.wake(*self._listeners)
            await together(beat(), lead_in_turn())
        finally:
            self.connected.clear()
            connection.terminate()

    def _notified(self, connection: object, pid: int, channel: str, names: object) -> None:
        self.wake(*str(names).split())
