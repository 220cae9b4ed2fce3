"""Old events leave the database in segments. It lets go only of what a receipt describes."""

import hashlib
from collections.abc import AsyncIterator, Sequence
from datetime import datetime, timedelta
from typing import Final, NamedTuple

import sqlalchemy as sa

from sparelane.core.v1.core_pb2 import LogEntry
from sparelane.core.v1.runtime_pb2 import StatusResponse
from sparelane.refusal import Refusal
from sparelane.rows import Row
from sparelane.runtime import audit
from sparelane.runtime.database import Tx
from sparelane.runtime.tables import Table

# Bounds the memory and the transaction that one segment takes.
SEGMENT_BYTES: Final = 16 * 2**20


class Aging(NamedTuple):
    """A table that a migration has made `archivable`."""

    table: str
    key: str
    # SQL for whether a row may leave, given :bound.
    is_old: str
    days_min: int = 0


# The entry that ends at the bound stays, so a log is never empty and a cursor's entry is there.
LOG: Final = Aging("log", "last_sequence", "last_sequence < :bound")
# Long enough for a yearly review to look at the whole of the year before.
AUDIT_LOG: Final = Aging("audit_log", "id", "created_at < :bound", days_min=730)


class Receipt(Row):
    id: int = 0
    history: str
    first_key: str
    last_key: str
    row_count: int
    digest: bytes
    archived_at: datetime


RECEIPTS: Final = Table("archives", Receipt, serial=True)


class Segment(NamedTuple):
    receipt: Receipt
    last_key: int | str
    # A line of JSON for each row.
    lines: bytes


_MARK: Final = """
INSERT INTO log_marks SELECT $1, least(sequence, $2) FROM log_head
ON CONFLICT (marked_at) DO UPDATE SET passed = least(log_marks.passed, excluded.passed)
"""
_FORGET_MARKS: Final = """
DELETE FROM log_marks
WHERE marked_at < (SELECT max(marked_at) FROM log_marks WHERE marked_at <= $1)
"""
_PASSED: Final = "SELECT min(passed) FROM log_marks HAVING min(marked_at) <= $1"
_BRING_BACK: Final = """
WITH back AS (
    INSERT INTO log SELECT entry.*
    FROM unnest($1::text[]) line, jsonb_populate_record(NULL::log, line::jsonb) entry
    ON CONFLICT DO NOTHING RETURNING 1
)
SELECT count(*) FROM back
"""


async def passed_for(tx: Tx, name: str, statuses: Sequence[StatusResponse], keep: timedelta) -> int:
    """Notes how far the consumers are, and gives the sequence that they have been past for `keep`.

    No backup of that age or less has a cursor before it. `statuses` are those of all services.
    """
    cursors = (c.sequence for each in statuses for c in each.cursors if c.producer == name)
    await tx.db.exec_driver_sql(_MARK, (tx.now, min(cursors, default=None)))
    await tx.db.exec_driver_sql(_FORGET_MARKS, (tx.now - keep,))
    return (await tx.db.exec_driver_sql(_PASSED, (tx.now - keep,))).scalar() or 0


async def read_segment(tx: Tx, aging: Aging, bound: int | datetime) -> Segment | None:
    """The oldest rows, up to the first that must stay."""
    table, key, is_old, _ = aging
    query = f"SELECT {key}, {is_old}, to_jsonb(t)::text || chr(10) FROM {table} t ORDER BY {key}"
    keys, lines = [], bytearray()
    async with tx.db.stream(sa.text(query), {"bound": bound}) as rows:
        async for row_key, may_leave, line in rows:
            if not may_leave or len(lines) >= SEGMENT_BYTES:
                break
            keys.append(row_key)
            lines += line.encode()
    if not keys:
        return None
    # With the entry that follows, whose link is the proof of the last. `audit` sees these no more.
    if aging is LOG and (broken := await audit.broken_links(tx, entries=len(keys) + 1)):
        detail = f"The log's chain of digests breaks at event {broken[0]}, so it is left as it is."
        raise Refusal("FAILED_PRECONDITION", "HISTORY_REWRITTEN", detail)
    receipt = Receipt(
        history=table,
        first_key=str(keys[0]),
        last_key=str(keys[-1]),
        row_count=len(keys),
        digest=hashlib.sha256(lines).digest(),
        archived_at=tx.now,
    )
    return Segment(receipt, keys[-1], bytes(lines))


async def let_go(tx: Tx, aging: Aging, segment: Segment) -> None:
    """Call it once the segment is safe elsewhere."""
    await RECEIPTS.insert(tx, [segment.receipt])
    delete = f"DELETE FROM {aging.table} WHERE {aging.key} <= $1"
    await tx.db.exec_driver_sql(delete, (segment.last_key,))


async def bring_back(tx: Tx, lines: bytes) -> int:
    """Puts a segment of the log back, and says how many of its entries were gone."""
    put = await tx.db.exec_driver_sql(_BRING_BACK, (lines.decode().splitlines(),))
    return int(put.scalar_one())


async def unbroken(entries: AsyncIterator[LogEntry], *, after: int) -> AsyncIterator[LogEntry]:
    """Refuses a reader whose next event has been archived, where it would else be skipped."""
    async for entry in entries:
        if entry.first_sequence > after + 1:
            horizon = entry.first_sequence - 1
            detail = (
                f"Events up to {horizon} have been archived. Go on with after_sequence={horizon},"
                " or have an operator run `sparelane archive bring-back`."
            )
            raise Refusal("FAILED_PRECONDITION", "EVENTS_ARCHIVED", detail)
        yield entry
        after = entry.last_sequence
