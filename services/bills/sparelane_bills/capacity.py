"""Whether a profile's allowance gets its planned charges sent in time."""

from collections.abc import Iterable
from datetime import datetime, timedelta
from typing import NamedTuple

from sparelane.rows import Row


class Run(NamedTuple):
    """Charges that are planned for one time, and must be sent by another."""

    starts_at: datetime
    send_by: datetime
    charges: int


class Shortfall(Row):
    provider: str
    # The first deadline that is missed, and when its run would end.
    send_by: datetime
    sent_at: datetime
    # Of all runs.
    late_charges: int


def find_shortfall(
    provider: str, runs: Iterable[Run], *, per_second: float, now: datetime
) -> Shortfall | None:
    """Each run waits for those before it."""
    free_at, missed, late_charges = now, [], 0
    for run in sorted(runs):
        starts_at = max(run.starts_at, free_at)
        in_time = int(max((run.send_by - starts_at).total_seconds(), 0) * per_second)
        # A tiny allowance must not overflow the calendar.
        free_at = starts_at + timedelta(seconds=min(run.charges / per_second, 10**7))
        if run.charges > in_time and run.send_by > now:
            missed.append((run.send_by, free_at))
            late_charges += run.charges - in_time
    if not missed:
        return None
    send_by, sent_at = min(missed)
    return Shortfall(provider=provider, send_by=send_by, sent_at=sent_at, late_charges=late_charges)
