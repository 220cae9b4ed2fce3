"""A run of due work gives way to callers, who share its event loop and may share its cores."""

import asyncio
import math
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass
from typing import Final

# Callers are busy while they send this many items in this long.
_BUSY_ITEMS: Final = 25
_BUSY_SECONDS: Final = 0.5
# A batch of this size holds the loop for a few milliseconds.
BATCH_SIZE: Final = 32
# What follows from a batch, in every service, costs many times the batch itself.
_REST_TIMES: Final = 12
_REST_SECONDS_MAX: Final = 0.3
# No caller can make a run later by more than this. A run is over once no batch is full for a while.
_RUN_SECONDS_MAX: Final = 600
_RUN_OVER_SECONDS: Final = 10


@dataclass
class Turn:
    most: int
    # The work sets this, to how many it took.
    taken: int = 0


class Courtesy:
    def __init__(self) -> None:
        self._items = 0
        self._since = self._busy_until = self._run_began = self._full_at = -math.inf

    def note_call(self, items: int) -> None:
        now = asyncio.get_running_loop().time()
        if now > self._since + _BUSY_SECONDS:
            self._items, self._since = 0, now
        self._items += items
        if self._items >= _BUSY_ITEMS:
            self._busy_until = now + _BUSY_SECONDS

    @asynccontextmanager
    async def turn(self, usual: int) -> AsyncIterator[Turn]:
        """While callers are busy a batch is small, and a rest follows one that was full."""
        clock = asyncio.get_running_loop().time
        started = clock()
        if started > self._full_at + _RUN_OVER_SECONDS:
            self._run_began = started
        gives_way = started < min(self._busy_until, self._run_began + _RUN_SECONDS_MAX)
        yield (turn := Turn(min(usual, BATCH_SIZE) if gives_way else usual))
        if turn.taken >= BATCH_SIZE:
            self._full_at = clock()
            if gives_way:
                await asyncio.sleep(min((clock() - started) * _REST_TIMES, _REST_SECONDS_MAX))
