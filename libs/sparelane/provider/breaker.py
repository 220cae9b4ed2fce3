"""Stops sends to a provider that is not answering, and tries one now and then."""

from collections.abc import Iterable
from datetime import datetime, timedelta
from typing import Final

from sparelane.rows import Row, replace

# A lost answer may be one payment's fault, and a throttled call is the rate limit's to deal with.
# This many in a row are the provider's.
STRIKES_MAX: Final = 50
FIRST_WAIT: Final = timedelta(seconds=30)
LONGEST_WAIT: Final = timedelta(hours=1)
# About an hour's worth.
PROBES_BEFORE_CASE: Final = 6


class Breaker(Row):
    provider: str
    strikes: int = 0
    probes: int = 0
    # Set while it is open.
    retry_at: datetime | None = None


def after_sends(
    breaker: Breaker, answers: Iterable[str], *, now: datetime, strikes_max: int = STRIKES_MAX
) -> Breaker:
    for said in answers:
        if said not in ("no_answer", "throttled", "unavailable"):
            breaker = Breaker(provider=breaker.provider)
        elif breaker.retry_at is None:
            trips = said == "unavailable" or breaker.strikes + 1 >= strikes_max
            retry_at = now + FIRST_WAIT if trips else None
            breaker = replace(breaker, strikes=breaker.strikes + 1, retry_at=retry_at)
    return breaker


def after_probe(breaker: Breaker, *, now: datetime) -> Breaker:
    """It stays open, for twice as long, unless the probe is answered."""
    wait = min(FIRST_WAIT * 2 ** min(breaker.probes + 1, 16), LONGEST_WAIT)
    return replace(breaker, probes=breaker.probes + 1, retry_at=now + wait)
