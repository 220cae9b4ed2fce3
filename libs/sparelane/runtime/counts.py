"""Counts by the hour, so that a measure over any range reads no history."""

from collections import Counter
from datetime import UTC, datetime
from typing import Final

from sqlalchemy.ext.asyncio import AsyncConnection

from sparelane.core.v1.runtime_pb2 import Counts, ReadCountsRequest
from sparelane.messages import instant
from sparelane.runtime.metrics import Measure
from sparelane.runtime.sql import raw

# By measure, provider and label.
Counted = Counter[tuple[Measure, str, str]]

_ADD: Final = """
INSERT INTO counts SELECT $1, * FROM unnest($2::text[], $3::text[], $4::text[], $5::bigint[])
ON CONFLICT (hour_at, measure, provider, label) DO UPDATE SET total = counts.total + excluded.total
"""
_SUM: Final = """
SELECT measure, provider, label, sum(total)::bigint AS total FROM counts
WHERE hour_at >= $1 AND hour_at < $2 GROUP BY 1, 2, 3
"""


def hour_of(time: datetime) -> datetime:
    return time.astimezone(UTC).replace(minute=0, second=0, microsecond=0)


async def add(db: AsyncConnection, counted: Counted, *, now: datetime) -> None:
    """In key order, so that rivals queue instead of deadlocking."""
    rows = sorted((*key, count) for key, count in counted.items())
    await raw(db).execute(_ADD, hour_of(now), *zip(*rows, strict=True))


async def read(db: AsyncConnection, request: ReadCountsRequest) -> Counts:
    rows = await db.exec_driver_sql(_SUM, (instant(request.since), instant(request.before)))
    return Counts(counts=[Counts.Count(**row) for row in rows.mappings()])
