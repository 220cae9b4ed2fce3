"""A service's event log in PostgreSQL."""

from collections.abc import Sequence

from sqlalchemy.ext.asyncio import AsyncConnection

from sparelane.core.v1.core_pb2 import Event, Events, LogEntry

# Keeps an entry well inside the 1 MB that NATS allows a message.
ENTRY_EVENTS_MAX = 500

_APPEND = """
WITH head AS (
    UPDATE log_head
    SET sequence = sequence + $1, previous_digest = digest, digest = sha256(digest || sha256($2))
    RETURNING *
)
INSERT INTO log SELECT epoch, sequence - $1 + 1, sequence, previous_digest, digest, $2 FROM head
"""


async def append(db: AsyncConnection, events: Sequence[Event]) -> None:
    """The head stays locked until the commit, so numbers have no gaps and follow commit order."""
    for start in range(0, len(events), ENTRY_EVENTS_MAX):
        entry = events[start : start + ENTRY_EVENTS_MAX]
        await db.exec_driver_sql(_APPEND, (len(entry), Events(events=entry).SerializeToString()))


async def read(db: AsyncConnection, *, after: int, limit: int) -> list[LogEntry]:
    rows = await db.exec_driver_sql(
        "SELECT epoch, first_sequence, last_sequence, previous_digest, digest, events FROM log"
        " WHERE last_sequence > $1 ORDER BY last_sequence LIMIT $2",
        (after, limit),
    )
    return [LogEntry(**row) for row in rows.mappings()]


async def head(db: AsyncConnection) -> tuple[str, int]:
    row = (await db.exec_driver_sql("SELECT epoch, sequence FROM log_head")).one()
    return row.epoch, row.sequence
