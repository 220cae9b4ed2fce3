"""A service's event log in PostgreSQL."""

from collections.abc import Iterable, Iterator
from hashlib import sha256
from typing import Any, NamedTuple

from sqlalchemy.ext.asyncio import AsyncConnection

from sparelane.core.v1.core_pb2 import Event, Events, LogEntry
from sparelane.runtime.sql import raw

ENTRY_EVENTS_MAX = 500
# Well inside the 1 MB that NATS allows a message.
ENTRY_BYTES_MAX = 800_000

_APPEND = """
WITH head AS (
    UPDATE log_head
    SET sequence = sequence + $1, previous_digest = digest, digest = sha256(digest || sha256($2))
    WHERE run = run()
    RETURNING *
)
INSERT INTO log SELECT epoch, sequence - $1 + 1, sequence, previous_digest, digest, $2 FROM head
"""
_STANDING = """
SELECT sequence, run = run(), place != place(), coalesce(moved_at > now() - interval '1 day', false)
FROM log_head
"""


class InDoubt(ConnectionError):
    """The database has been restarted or replaced, and may have lost commits."""


class Standing(NamedTuple):
    sequence: int
    is_vouched: bool
    # It is not where it was last vouched for.
    has_moved: bool
    moved_lately: bool


class Draft:
    """Events that have yet to be appended. `add` builds one in its entry, to save a copy."""

    def __init__(self, events: Iterable[Event] = ()) -> None:
        self._entries: list[Events] = []
        self._count = 0
        self.extend(events)

    def __len__(self) -> int:
        return self._count

    def __iter__(self) -> Iterator[Event]:
        return (event for entry in self._entries for event in entry.events)

    def add(self, **fields: Any) -> Event:
        if not self._count % ENTRY_EVENTS_MAX:
            self._entries.append(Events())
            self._add = self._entries[-1].events.add
        self._count += 1
        return self._add(**fields)

    def extend(self, events: Iterable[Event]) -> None:
        for event in events:
            self.add().CopyFrom(event)

    async def append_to(self, db: AsyncConnection) -> None:
        for entry in self._entries:
            await _append(db, entry)


async def _append(db: AsyncConnection, entry: Events) -> None:
    """The head stays locked until the commit, so numbers have no gaps and follow commit order."""
    content, count = entry.SerializeToString(), len(entry.events)
    if len(content) > ENTRY_BYTES_MAX and count > 1:
        await _append(db, Events(events=entry.events[: count // 2]))
        await _append(db, Events(events=entry.events[count // 2 :]))
    elif await raw(db).execute(_APPEND, count, content) != "INSERT 0 1":
        raise InDoubt


async def read(db: AsyncConnection, *, after: int, limit: int) -> list[LogEntry]:
    rows = await raw(db).fetch(
        "SELECT epoch, first_sequence, last_sequence, previous_digest, digest, events FROM log"
        " WHERE last_sequence > $1 ORDER BY last_sequence LIMIT $2",
        after,
        limit,
    )
    return [LogEntry(**row) for row in rows]


async def head(db: AsyncConnection) -> tuple[str, int]:
    ((epoch, sequence),) = await raw(db).fetch("SELECT epoch, sequence FROM log_head")
    return epoch, sequence


async def standing(db: AsyncConnection, *, lock: bool = False) -> Standing:
    return Standing._make((await db.exec_driver_sql(_STANDING + " FOR UPDATE" * lock)).one())


async def vouch(db: AsyncConnection) -> None:
    await db.exec_driver_sql("CALL vouch()")


async def begin_epoch(db: AsyncConnection, *, shared: int) -> None:
    """The events up to `shared` keep the numbers that they had before."""
    rename = "UPDATE log_head SET epoch = split_part(epoch, '@', 1) || $1"
    await db.exec_driver_sql(rename, (f"@{shared}",))


def may_cross(epoch: str, other: str, *, at: int) -> bool:
    """Whether a reader that has come to event `at` in one epoch can go on in the other."""
    (name, _, shared), (other_name, _, other_shared) = epoch.partition("@"), other.partition("@")
    return name == other_name and at <= max(int(shared or 0), int(other_shared or 0))


def is_intact(entry: LogEntry) -> bool:
    return entry.digest == sha256(entry.previous_digest + sha256(entry.events).digest()).digest()
