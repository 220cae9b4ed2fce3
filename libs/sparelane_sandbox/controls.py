"""The controls as they stand. The sandbox is one process, so it reads them from memory."""

import asyncio
import time
from collections import Counter
from functools import partial

import msgspec

from sparelane.runtime.database import Database, Tx
from sparelane_sandbox import bank, store
from sparelane_sandbox.records import Controls


async def _save(controls: Controls, tx: Tx) -> None:
    await store.save_controls(tx, controls)
    await bank.follow_controls(tx, controls)


class Panel:
    def __init__(self, database: Database) -> None:
        self.controls = Controls()
        self._database = database
        self._changing = asyncio.Lock()
        self._second = 0
        self._calls: Counter[str] = Counter()

    async def load(self) -> None:
        self.controls = await self._database.transact(store.load_controls)

    async def change(self, changes: dict[str, object]) -> None:
        async with self._changing:
            controls = msgspec.convert(msgspec.structs.asdict(self.controls) | changes, Controls)
            await self._database.transact(partial(_save, controls))
            self.controls = controls

    @property
    def calls_left(self) -> int:
        return max((self.controls.rate_limit_per_second or 0) - self._calls[""], 0)

    def admit_call(self, endpoint: str = "") -> bool:
        """Counts a call against the rate limit of the current real second."""
        if not (limit := self.controls.rate_limit_per_second):
            return True
        if (second := int(time.monotonic())) != self._second:
            self._second, self._calls = second, Counter()
        self._calls[endpoint] += 1
        return self._calls[endpoint] <= limit
