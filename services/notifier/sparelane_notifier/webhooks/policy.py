"""When a webhook is tried again, and how many are sent at once."""

import zlib
from collections.abc import Container, Mapping, Sequence
from datetime import UTC, datetime, timedelta
from email.utils import parsedate_to_datetime
from typing import Final, Literal, NamedTuple

Outcome = Literal[
    "DELIVERED",
    "REJECTED",
    "TIMED_OUT",
    "UNREACHABLE",
    "TLS_FAILED",
    "TARGET_REFUSED",
    "INTERRUPTED",
    "SKIPPED",
]

GONE: Final = 410
# The schedule that Standard Webhooks suggests: ten tries in a little over three days.
WAITS: Final = (
    timedelta(seconds=5),
    *(timedelta(minutes=minutes) for minutes in (5, 30)),
    *(timedelta(hours=hours) for hours in (2, 5, 10, 14, 20, 24)),
)
RETRY_AFTER_SECONDS_MAX: Final = 86_400

# Each of a replica's sends holds a socket, and a process often has only 1,024.
IN_FLIGHT_MAX: Final = 512
# For one endpoint. Only one that is keeping up gets the larger share.
SHARE: Final = 4
SHARE_KEEPING_UP: Final = 32
_KEEPING_UP_MS: Final = 1000


class Answer(NamedTuple):
    outcome: Outcome
    http_status: int | None = None
    duration_ms: int = 0
    retry_after_seconds: float = 0

    @property
    def keeps_up(self) -> bool:
        return self.outcome in ("DELIVERED", "SKIPPED") and self.duration_ms < _KEEPING_UP_MS


def next_try_at(answer: Answer, endpoint_id: str, *, tries: int, now: datetime) -> datetime | None:
    """`tries` counts the one that was answered."""
    if answer.outcome in ("DELIVERED", "SKIPPED") or answer.http_status == GONE:
        return None
    if answer.outcome == "INTERRUPTED":
        # The fault is ours. It earns no wait, and one more try if it spoilt the last.
        return now if tries <= len(WAITS) + 1 else None
    if tries > len(WAITS):
        return None
    # By endpoint: that spreads the load after an outage, and keeps each one's retries in batches.
    jitter = 1 + zlib.crc32(endpoint_id.encode()) % 100 / 1000
    return now + max(WAITS[tries - 1] * jitter, timedelta(seconds=answer.retry_after_seconds))


def retry_after_seconds(header: str, *, real_now: datetime) -> float:
    """Retry-After holds seconds or a date. What cannot be read asks for nothing."""
    try:
        if header.isdecimal():
            seconds = float(header)
        else:
            at = parsedate_to_datetime(header)
            seconds = (at.replace(tzinfo=at.tzinfo or UTC) - real_now).total_seconds()
    except (ValueError, OverflowError):
        return 0
    return min(max(seconds, 0), RETRY_AFTER_SECONDS_MAX)


def share_out(
    due: Sequence[str], in_flight: Mapping[str, int], keeping_up: Container[str]
) -> dict[str, int]:
    """How many more sends each endpoint may start. Those with the fewest under way come first."""
    room = IN_FLIGHT_MAX - sum(in_flight.values())
    shares = {}
    for place, endpoint_id in enumerate(sorted(due, key=lambda each: in_flight.get(each, 0))):
        own = SHARE_KEEPING_UP if endpoint_id in keeping_up else SHARE
        even = max(room // (len(due) - place), 1)
        if (share := min(own - in_flight.get(endpoint_id, 0), even, room)) > 0:
            shares[endpoint_id] = share
            room -= share
    return shares
