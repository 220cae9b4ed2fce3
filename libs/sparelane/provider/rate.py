"""Keeps calls under the provider's rate limit, which runs on real time."""

import asyncio
import math
import time
from collections import deque
from collections.abc import Callable
from typing import Final

from sparelane.provider.adapter import Adapter
from sparelane.runtime.faults import wait

# Of the allowance. The rest is room for a burst, and for calls that bunch on their way.
_STEADY: Final = 0.95
# While calls are waiting, a claim may make up for this much time that was lost.
_CATCH_UP_SECONDS: Final = 0.5
# The provider's second, and a little for calls that take different times to reach it.
_WINDOW_SECONDS: Final = 1.03
# What a slow-down leaves of the rate.
_SLOWED: Final = 0.75
# What each answered call gives back after a slow-down. At full use the rate grows 25% a second.
_RECOVERY: Final = 0.25


def charges_per_second(adapter: Adapter) -> float:
    """What a bill run can count on."""
    calls = 2 if "charge" in adapter.prepares and not adapter.limits_each_endpoint else 1
    return adapter.calls_per_second * 0.9 / calls


class RateLimit:
    """A token bucket with this replica's share, which slows when the provider asks for less."""

    def __init__(
        self,
        allowance: float,
        replicas: Callable[[], int] = lambda: 1,
        clock: Callable[[], float] = time.monotonic,
    ) -> None:
        self._allowance = allowance
        self._replicas = replicas
        self._slowed_to = float("inf")
        self._clock = clock
        self._tokens = 1.0
        self._is_idle = True
        # When calls were allowed in the last second, and how many.
        self._recent: deque[tuple[float, int]] = deque()
        self._filled_at = clock()
        self._turn = asyncio.Lock()
        self._given_back = asyncio.Event()
        self._slowed_at = float("-inf")
        # The calls that were let through in the second from `_counted_from`, and the one before.
        self._answered = self._answered_before = 0
        self._counted_from = clock()

    @property
    def per_second(self) -> float:
        return min(self._allowance * _STEADY / self._replicas(), self._slowed_to)

    async def take(self, most: int) -> int:
        """Waits its turn for leave to make one call, and takes up to `most`."""
        async with self._turn:
            while not (taken := self.take_now(most)):
                await wait(self._given_back, max(1 - self._tokens, 0.25) / self.per_second)
            return taken

    def take_now(self, most: int) -> int:
        now = self._clock()
        earned = (now - self._filled_at) * self.per_second
        # A little over one call, so that waking late loses none of a small share.
        seconds = 1 / _STEADY - 1 if self._is_idle else _CATCH_UP_SECONDS
        burst = max(self.per_second * seconds, 1.5)
        self._tokens = min(self._tokens + earned, burst)
        self._filled_at = now
        while self._recent and self._recent[0][0] <= now - _WINDOW_SECONDS:
            self._recent.popleft()
        room = math.ceil(self.per_second) - sum(count for _, count in self._recent)
        if taken := max(min(most, int(self._tokens), room), 0):
            self._recent.append((now, taken))
            self._tokens, self._is_idle = self._tokens - taken, False
        return taken

    def give_back(self, unused: int) -> None:
        self._tokens += unused
        if unused and self._recent:
            self._is_idle = True
            at, count = self._recent.pop()
            self._recent.append((at, count - unused))
        self._given_back.set()

    def note_answer(self, *, throttled: bool) -> None:
        now = self._clock()
        if now - self._counted_from >= 1:
            self._answered_before, self._answered, self._counted_from = self._answered, 0, now
        if not throttled:
            self._answered += 1
            self._slowed_to += _RECOVERY
        # The calls that were in flight together are refused together, and count once.
        elif now - self._slowed_at >= 1:
            # The limit may be far above what was being sent, and lowering it would do nothing.
            sent = max(self._answered, self._answered_before)
            self._slowed_to = max(min(sent, self.per_second) * _SLOWED, 1)
            self._tokens, self._slowed_at = 0, now
