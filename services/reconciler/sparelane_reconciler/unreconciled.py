"""What a period leaves unreconciled, besides its uncertain payments."""

from datetime import datetime
from typing import Final

import sqlalchemy as sa

from sparelane.reconciler.v1.periods_pb2 import PeriodReport
from sparelane.runtime.database import Tx
from sparelane_reconciler.bank.expecting import day_of
from sparelane_reconciler.bank.store import STATEMENTS
from sparelane_reconciler.policy import WATCH_CASES

# A month's statement comes after its end, and so do its cases. So the bank's faults go by their own
# days, and one that also had a case at the end counts once, as it is now.
_UNRECONCILED: Final = sa.text("""
    WITH faults (about_id, is_past, kind, provider, cents) AS (
        SELECT id, false,
            CASE state WHEN 'SUGGESTED' THEN 'MATCH_SUGGESTED' ELSE 'UNMATCHED_BANK_LINE' END,
            '', rest_cents
        FROM statement_lines WHERE state IN ('UNMATCHED', 'SUGGESTED') AND booking_date < :end_day
        UNION ALL
        SELECT id, false, 'NOT_AT_BANK', provider, amount_cents - itemised_cents
        FROM expected WHERE is_overdue AND day < :end_day
        UNION ALL
        SELECT CASE WHEN kind IN ('MATCH_SUGGESTED', 'UNMATCHED_BANK_LINE', 'NOT_AT_BANK')
            THEN about_id ELSE id END, true, kind, provider, amount_cents
        FROM cases WHERE (resolved_at IS NULL OR resolved_at >= :end) AND opened_at < :end
            AND owner != 'merchant' AND kind != ALL(:listed_as_payments)
    )
    SELECT kind, provider, count(*), sum(abs(cents))
    FROM (SELECT DISTINCT ON (about_id) * FROM faults ORDER BY about_id, is_past) once
    GROUP BY kind, provider ORDER BY kind, provider
""")


async def read_unreconciled(tx: Tx, end: datetime) -> list[PeriodReport.Unreconciled]:
    kinds = [each.kind for each in WATCH_CASES.values()]
    given = {"end": end, "end_day": day_of(end), "listed_as_payments": kinds}
    return [
        PeriodReport.Unreconciled(kind=kind, provider=at, cases=n, amount_cents=int(cents))
        for kind, at, n, cents in await tx.db.execute(_UNRECONCILED, given)
    ]


async def importing(tx: Tx) -> str | None:
    """A statement whose faults are not all known yet, if there is one."""
    c = STATEMENTS.c
    busy = sa.select(c.id).where(c.work_at.is_not(None), c.state.in_(("READING", "MATCHING")))
    found: str | None = await tx.db.scalar(busy.limit(1))
    return found
