"""Warns, ahead of time, of bill runs that their provider's rate limit would make late."""

from collections import defaultdict
from collections.abc import Iterable
from datetime import datetime, timedelta
from typing import Final

import sqlalchemy as sa

from sparelane.attempts.v1.mandates_pb2 import Cover
from sparelane.attempts.v1.setups_pb2 import Backlogs, GetBacklogsRequest
from sparelane.calendar import SYDNEY, next_hour
from sparelane.core.v1.core_pb2 import Event
from sparelane.rows import Row
from sparelane.runtime.client import Client
from sparelane.runtime.database import Tx
from sparelane.runtime.tables import Table
from sparelane_bills.capacity import Run, Shortfall, find_shortfall

# Sydney time. It is when the reconciler wakes, so that the sandbox's clock gains no step.
_DAILY_HOUR: Final = 6
# A batch that takes this much of an allowance does not wait for the daily look.
_LARGE_SECONDS: Final = 5
# One look then serves a whole import.
_SOON: Final = timedelta(minutes=10)
_WHILE_LATE: Final = timedelta(hours=1)

# By the minute, as bills at short notice each have times of their own. A retry has no cut-off.
_RUNS: Final = """
SELECT provider, date_trunc('minute', lease_at) AS starts_at, date_trunc('minute', least(
    window_ends_at, CASE WHEN cut_off_at > lease_at THEN cut_off_at END
) + interval '59 seconds') AS send_by, count(*)
FROM bills WHERE lease_at IS NOT NULL AND window_ends_at > lease_at GROUP BY 1, 2, 3
"""


class Outlook(Row):
    """There is one."""

    id: int = 1
    shortfalls: tuple[Shortfall, ...] = ()
    check_at: datetime


OUTLOOK: Final = Table("outlook", Outlook)


async def start(tx: Tx) -> None:
    await OUTLOOK.insert(
        tx, [Outlook(check_at=next_hour(_DAILY_HOUR, after=tx.now))], on_conflict="DO NOTHING"
    )


async def note_planned(tx: Tx, covers: Iterable[Cover]) -> None:
    """Takes the cover of each bill in a batch."""
    if sum(cover.sending_seconds for cover in covers) >= _LARGE_SECONDS:
        soon = tx.now + _SOON
        await tx.db.execute(
            sa.update(OUTLOOK.sql).where(OUTLOOK.c.check_at > soon).values(check_at=soon)
        )


async def ask_for_backlogs(client: Client, due: list[Outlook]) -> Backlogs:
    return await client.call(GetBacklogsRequest(), Backlogs)


async def look_ahead(tx: Tx, backlogs: Backlogs) -> None:
    (outlook,) = await OUTLOOK.lock(tx)
    before = {each.provider: each for each in outlook.shortfalls}
    runs = defaultdict(list)
    for row in await tx.db.exec_driver_sql(_RUNS):
        runs[row.provider].append(Run._make(row[1:]))

    shortfalls = []
    for backlog in backlogs.backlogs:
        name, rate = backlog.provider, backlog.charges_per_second
        # A run that has begun is no longer planned. One that was late stays so until it catches up.
        send_by = before[name].send_by if name in before else tx.now
        is_planned = any(run.send_by == send_by for run in runs[name])
        begun = Run(tx.now, tx.now if is_planned else send_by, backlog.queued)
        if late := find_shortfall(name, [begun, *runs[name]], per_second=rate, now=tx.now):
            shortfalls.append(late)
            tx.raise_case("RUN_TOO_LARGE", name, Event(subject_id=name), _explain(late, rate), 0)
    for name in before.keys() - {each.provider for each in shortfalls}:
        tx.clear_case("RUN_TOO_LARGE", name, Event(subject_id=name))
    check_at = tx.now + _WHILE_LATE if shortfalls else next_hour(_DAILY_HOUR, after=tx.now)
    await OUTLOOK.update(tx, [Outlook(shortfalls=tuple(shortfalls), check_at=check_at)])


def _explain(late: Shortfall, per_second: float) -> str:
    send_by, sent_at = (
        f"{at.astimezone(SYDNEY):%Y-%m-%d %H:%M}" for at in (late.send_by, late.sent_at)
    )
    return (
        f"At {per_second:.3g} charges a second, about {late.late_charges:,} would reach"
        f" {late.provider} late. The first run must be sent by {send_by} in Sydney, and would"
        f" end at {sent_at}. Have the limit raised, or move collect_hour or the lead days."
    )
