"""Joins concurrent requests into batches. There is no timer, so a lone request does not wait."""

import asyncio
import contextvars
from collections import OrderedDict
from collections.abc import Awaitable, Callable, Sequence
from typing import Final, Generic, NamedTuple, TypeVar

from sparelane.runtime.faults import is_transient
from sparelane.runtime.limits import ITEMS_MAX

Item = TypeVar("Item")
Answer = TypeVar("Answer")

BATCH_SIZE_MAX: Final = ITEMS_MAX


class _Waiting(NamedTuple, Generic[Item, Answer]):
    item: Item
    size: int
    answer: asyncio.Future[Answer]


class Batcher(Generic[Item, Answer]):
    """`run` answers each item, in order. It must leave nothing behind when it raises.

    An item waits only while its caller does, so whatever bounds the calls bounds the queue.
    """

    def __init__(self, run: Callable[[list[Item]], Awaitable[Sequence[Answer]]]) -> None:
        self._run = run
        self._waiting: OrderedDict[object, _Waiting[Item, Answer]] = OrderedDict()
        self._worker: asyncio.Task[None] | None = None

    async def submit(self, item: Item, size: int = 1) -> Answer:
        answer: asyncio.Future[Answer] = asyncio.get_running_loop().create_future()
        self._waiting[answer] = _Waiting(item, size, answer)
        if self._worker is None or self._worker.done():
            # A batch belongs to no one caller's trace.
            self._worker = asyncio.create_task(self._work(), context=contextvars.Context())
        try:
            return await answer
        finally:
            self._waiting.pop(answer, None)

    async def _work(self) -> None:
        while self._waiting:
            batch: list[_Waiting[Item, Answer]] = []
            size = 0
            for waiting in self._waiting.values():
                if (size := size + waiting.size) > BATCH_SIZE_MAX and batch:
                    break
                batch.append(waiting)
            for waiting in batch:
                del self._waiting[waiting.answer]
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
