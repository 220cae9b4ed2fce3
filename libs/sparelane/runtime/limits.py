"""How much a process takes on at once, and how often one key may call. See docs/limits.md."""

import time
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Final

from cachetools import LRUCache

from sparelane.refusal import Refusal

BODY_BYTES_MAX: Final = 4 * 2**20
# Of a batch, and of a page.
ITEMS_MAX: Final = 1000
ROOM_BYTES: Final = 64 * 2**20
# A whole rate is at least one call a second, so a key's next turn is never further off.
RETRY_AFTER_SECONDS: Final = 1

# What a call and an item count for. One key has room for 512 small calls, or some 30 full batches:
# a few seconds' work, so that what is let in is answered before its caller gives up.
CALL_BYTES: Final = 64 * 2**10
ITEM_BYTES: Final = 2**10
# The shortest item that says anything.
_WIRE_ITEM_BYTES: Final = 64
_BURST_SECONDS: Final = 5


def weigh(body_bytes: int) -> int:
    """What a call counts for, told before any work is spent on reading it."""
    return CALL_BYTES + body_bytes + ITEM_BYTES * min(body_bytes // _WIRE_ITEM_BYTES, ITEMS_MAX)


class Room:
    """Bounds the work in flight. Nothing waits for room: it is let in or refused.

    Nobody may hold more than is left free. So one holder gets half, two get a third each, and
    whoever floods a process still leaves room for the others.
    """

    def __init__(self, size_bytes: int = ROOM_BYTES) -> None:
        self._free_bytes = size_bytes
        self._held: Counter[object] = Counter()

    def has_space(self, holder: object, size_bytes: int) -> bool:
        return self._held[holder] + size_bytes <= self._free_bytes - size_bytes

    @contextmanager
    def hold(self, holder: object, size_bytes: int) -> Iterator[None]:
        if not self.has_space(holder, size_bytes):
            detail = "Too much is in flight, and nothing was done. Send it again in a moment."
            raise Refusal("RESOURCE_EXHAUSTED", "OVERLOADED", detail)
        self._held[holder] += size_bytes
        self._free_bytes -= size_bytes
        try:
            yield
        finally:
            self._free_bytes += size_bytes
            self._held[holder] -= size_bytes
            if not self._held[holder]:
                del self._held[holder]


class Rates:
    """A token bucket for each key. It goes by real time, also in a sandbox."""

    def __init__(self, calls_per_second: int, clock: Callable[[], float] = time.monotonic) -> None:
        self._rate = calls_per_second
        self._clock = clock
        # How many calls each key had left, and when.
        self._buckets: LRUCache[str, tuple[float, float]] = LRUCache(100_000)

    def take(self, key_id: str) -> None:
        now, full = self._clock(), self._rate * _BURST_SECONDS
        left, then = self._buckets.get(key_id, (full, now))
        if (left := min(left + (now - then) * self._rate, full)) < 1:
            detail = f"A key may make {self._rate} calls a second, and nothing was done. Slow down."
            raise Refusal("RESOURCE_EXHAUSTED", "RATE_LIMITED", detail)
        self._buckets[key_id] = left - 1, now
