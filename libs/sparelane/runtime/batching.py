"""Joins concurrent requests into batches. There is no timer, so a lone request does not wait."""

import asyncio
import contextvars
from collections import deque
from collections.abc import Awaitable, Callable, Sequence
from typing import Final, Generic, NamedTuple, TypeVar

from sparelane.refusal import Refusal
from sparelane.runtime.faults import is_transient

Item = TypeVar("Item")
Answer = TypeVar("Answer")

BATCH_SIZE_MAX: Final = 1000
WAITING_SIZE_MAX: Final = 32_000


class _Waiting(NamedTuple, Generic[Item, Answer]):
    item: Item
    size: int
    answer: asyncio.Future[Answer]


class Batcher(Generic[Item, Answer]):
    """`run` answers each item, in order. It must leave nothing behind when it raises."""

    def __init__(self, run: Callable[[list[Item]], Awaitable[Sequence[Answer]]]) -> None:
        self._run = run
        self._waiting: deque[_Waiting[Item, Answer]] = deque()
        self._waiting_size = 0
        self._worker: asyncio.Task[None] | None = None

    async def submit(self, item: Item, size: int = 1) -> Answer:
        if self._waiting_size >= WAITING_SIZE_MAX:
            raise Refusal("RESOURCE_EXHAUSTED", "OVERLOADED", "Too much is waiting. Try again.")
        answer: asyncio.Future[Answer] = asyncio.get_running_loop().create_future()
        self._waiting.append(_Waiting(item, size, answer))
        self._waiting_size += size
        if self._worker is None or self._worker.done():
            # A batch belongs to no one caller's trace.
            self._worker = asyncio.create_task(self._work(), context=contextvars.Context())
        return await answer

    async def _work(self) -> None:
        while self._waiting:
            batch = [self._waiting.popleft()]
            size = batch[0].size
            while self._waiting and size + self._waiting[0].size <= BATCH_SIZE_MAX:
                batch.append(self._waiting.popleft())
                size += batch[-1].size
            self._waiting_size -= size
            await self._answer(batch)

    async def _answer(self, batch: list[_Waiting[Item, Answer]]) -> None:
        """Splits a batch that fails until the bad item is alone."""
        try:
            answers = await self._run([waiting.item for waiting in batch])
            for waiting, answer in zip(batch, answers, strict=True):
                if not waiting.answer.done():
                    waiting.answer.set_result(answer)
        except Exception as error:
            if len(batch) > 1 and not is_transient(error):
                await self._answer(batch[: len(batch) // 2])
                await self._answer(batch[len(batch) // 2 :])
                return
            for waiting in batch:
                if not waiting.answer.done():
                    waiting.answer.set_exception(error)
