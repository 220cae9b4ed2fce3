"""Lists as iteration. Nothing is asked for until it is needed, and one page is held at a time."""

from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any, Generic, TypeVar

from sparelane.client.call import Call

Item = TypeVar("Item")
Page = TypeVar("Page")


@dataclass(frozen=True)
class Pages(Generic[Item, Page]):
    _send: Callable[[Call[Page]], Page]
    _first: Call[Page]

    def __iter__(self) -> Iterator[Item]:
        for page in self.pages():
            yield from _field(page, "data")

    def pages(self) -> Iterator[Page]:
        """Each whole answer, with its `next_cursor` and any totals."""
        call: Call[Page] | None = self._first
        while call:
            yield (page := self._send(call))
            call = _after(call, page)


@dataclass(frozen=True)
class AsyncPages(Generic[Item, Page]):
    _send: Callable[[Call[Page]], Awaitable[Page]]
    _first: Call[Page]

    async def __aiter__(self) -> AsyncIterator[Item]:
        async for page in self.pages():
            for item in _field(page, "data"):
                yield item

    async def pages(self) -> AsyncIterator[Page]:
        """Each whole answer, with its `next_cursor` and any totals."""
        call: Call[Page] | None = self._first
        while call:
            yield (page := await self._send(call))
            call = _after(call, page)


def _after(call: Call[Page], page: Page) -> Call[Page] | None:
    """The cursor remembers the filters."""
    cursor = _field(page, "next_cursor")
    fields = {"cursor": cursor, "limit": call.fields.get("limit")}
    return replace(call, fields=fields) if cursor else None


def _field(page: object, name: str) -> Any:
    return page.get(name) if isinstance(page, dict) else getattr(page, name)
