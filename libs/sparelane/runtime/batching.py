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
        # By sender, in the order of their turns, and then by answer, in the order of arrival.
        self._waiting: OrderedDict[str, OrderedDict[object, _Waiting[Item, Answer]]] = OrderedDict()
        self._worker: asyncio.Task[None] | None = None

    async def submit(self, item: Item, size: int = 1, *, sender: str = "") -> Answer:
        """Senders take turns, so a long queue of one delays another by a batch or two."""
        answer: asyncio.Future[Answer] = asyncio.get_running_loop().create_future()
        self._waiting.setdefault(sender, OrderedDict())[answer] = _Waiting(item, size, answer)
        if self._worker is None or self._worker.done():
            # A batch belongs to no one caller's trace.
            self._worker = asyncio.create_task(self._work(), context=contextvars.Context())
        try:
            return await answer
        finally:
            self._remove(sender, answer)

    def _remove(self, sender: str, answer: object) -> None:
        if own := self._waiting.get(sender):
            own.pop(answer, None)
            if not own:
                del self._waiting[sender]

    async def _work(self) -> None:
        while self._waiting:
            await self._answer(self._draw())

    def _draw(self) -> list[_Waiting[Item, Answer]]:
        batch: list[_Waiting[Item, Answer]] = []
        size = 0
        while self._waiting:
            sender, own = next(iter(self._waiting.items()))
            first = next(iter(own.values()))
            if (size := size + first.size) > BATCH_SIZE_MAX and batch:
                break
            batch.append(first)
            self._waiting.move_to_end(sender)
            self._remove(sender, first.answer)
        return batch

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
