"""Keeps calls under the provider's rate limit, which runs on real time."""

import asyncio
import time
from collections.abc import Callable
from typing import Final

from sparelane.runtime.faults import wait

# Calls may go together if they would all be allowed within this time.
_BURST_SECONDS: Final = 0.1
# What each answered call gives back after a slow-down. At full use the rate grows 25% a second.
_RECOVERY: Final = 0.25


class RateLimit:
    """A token bucket that halves its rate when the provider asks for fewer calls."""

    def __init__(self, per_second: float, clock: Callable[[], float] = time.monotonic) -> None:
        self.per_second = self._per_second_max = per_second
        self._clock = clock
        self._tokens = 1.0
        self._filled_at = clock()
        self._turn = asyncio.Lock()
        self._given_back = asyncio.Event()
        self._slowed_at = float("-inf")
        # The calls that were let through in the second from `_counted_from`, and the one before.
        self._answered = self._answered_before = 0
        self._counted_from = clock()

    async def take(self, most: int) -> int:
        """Waits its turn for leave to make one call, and takes up to `most`."""
        async with self._turn:
            while not (taken := self.take_now(most)):
                await wait(self._given_back, (1 - self._tokens) / self.per_second)
            return taken

    def take_now(self, most: int) -> int:
        now = self._clock()
        earned = (now - self._filled_at) * self.per_second
        self._tokens = min(self._tokens + earned, max(self.per_second * _BURST_SECONDS, 1))
        self._filled_at = now
        taken = min(most, int(self._tokens))
        self._tokens -= taken
        return taken

    def give_back(self, unused: int) -> None:
        self._tokens += unused
        self._given_back.set()

    def note_answer(self, *, throttled: bool) -> None:
        now = self._clock()
        if now - self._counted_from >= 1:
            self._answered_before, self._answered, self._counted_from = self._answered, 0, now
        if not throttled:
            self._answered += 1
            self.per_second = min(self.per_second + _RECOVERY, self._per_second_max)
        # The calls that were in flight together are refused together, and count once.
        elif now - self._slowed_at >= 1:
            # The limit may be far above what was being sent, and halving it would change nothing.
            sent = max(self._answered, self._answered_before)
            self.per_second = min(max(min(sent, self.per_second) / 2, 1), self._per_second_max)
            self._tokens, self._slowed_at = 0, now
