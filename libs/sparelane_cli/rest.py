"""The client, for the commands that pass JSON through as it is."""

from collections.abc import AsyncIterable, AsyncIterator, Iterable
from contextlib import asynccontextmanager
from typing import Any, Final

from sparelane.batches import batches
from sparelane.client import AsyncClient, AsyncPages, Call, Retries
from sparelane_cli.errors import Failure

Json = dict[str, Any]

PAGE_SIZE: Final = 1000
# A long import should outlast a busy few minutes.
RETRIES: Final = Retries(patience_seconds=300)
# Whoever asks what is wrong wants to hear at once.
PROMPT: Final = Retries(waits_seconds=(), patience_seconds=5)


class Api(AsyncClient):
    """A call that is refused, or never answered, raises a Failure."""

    async def get(self, path: str, **query: str | int) -> Json:
        return await self.send(Call("GET", path, Json, query))

    def rows(self, path: str, **query: str) -> AsyncIterator[Json]:
        """Every row of a list."""
        first = Call("GET", path, Json, {"limit": PAGE_SIZE, **query})
        return aiter(AsyncPages[Json, Json](self.send, first))

    async def post(self, path: str, body: Json) -> Json:
        return await self.send(Call("POST", path, Json, body))

    async def upload(self, path: str, body: AsyncIterable[bytes], **query: str) -> Json:
        return await self.send(Call("POST", path, Json, query, file=body))

    async def download(self, path: str) -> bytes:
        """A whole CSV report. One that breaks off raises."""
        return await self.send(Call("GET", path, bytes))

    async def batch(self, path: str, kind: str, items: list[Json], **options: bool) -> list[Json]:
        """A result for each item, in order."""
        return (await self.post(path, {kind: items, **options}))["results"] if items else []

    async def create_all(self, kind: str, items: Iterable[Json]) -> None:
        """Creates `customers`, `mandates` or `bills` in batches, and expects no refusal."""
        for batch in batches(items):
            for result in await self.batch(f"/v1/{kind}/batch", kind, batch):
                if "error" in result:
                    raise Failure(f"One of the {kind} was refused: {result['error']['detail']}")


@asynccontextmanager
async def connect(url: str, key: str, retries: Retries = RETRIES) -> AsyncIterator[Api]:
    try:
        api = Api(url, key, retries=retries)
    except ValueError as error:
        raise Failure(str(error)) from None
    async with api:
        yield api
