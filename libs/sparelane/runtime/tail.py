"""Reads a service's own log as it grows."""

from collections.abc import AsyncIterator

from sparelane.core.v1.core_pb2 import LogEntry
from sparelane.runtime import log
from sparelane.runtime.database import LOG_GREW, Database
from sparelane.runtime.session import Session

_PAGE_ENTRIES = 32


async def tail(
    database: Database, session: Session, *, after: int, follow: bool
) -> AsyncIterator[LogEntry]:
    with session.listen(LOG_GREW) as grew:
        while True:
            grew.clear()
            async with database.engine.connect() as db:
                entries = await log.read(db, after=after, limit=_PAGE_ENTRIES)
            for entry in entries:
                yield entry
                after = entry.last_sequence
            if len(entries) < _PAGE_ENTRIES:
                if not follow:
                    return
                await grew.wait()
