"""The two clients. They differ only in how they send and how they wait."""

import copy
import time
from typing import TYPE_CHECKING, Self, TypeVar

from sparelane.client.call import Call, check_header, check_url, request_for
from sparelane.client.methods import AsyncMethods, Methods
from sparelane.client.tries import Retries, Tries, Wait

if TYPE_CHECKING:
    from ssl import SSLContext

T = TypeVar("T")


class _KeyHolder:
    def __init__(
        self,
        url: str,
        key: str,
        *,
        retries: Retries = Retries(),  # noqa: B008  # It is frozen.
        timeout_seconds: float = 60,
        tls: "SSLContext | None" = None,
    ) -> None:
        """`timeout_seconds` is the longest silence in one try. `tls` is for a private CA."""
        self.url = check_url(url)
        self.key = check_header("The API key", key)
        self._retries = retries
        self._timeout_seconds = timeout_seconds
        self._connect(tls)

    def with_key(self, key: str) -> Self:
        """A client for another key, which shares this one's connections."""
        other = copy.copy(self)
        other.key = check_header("The API key", key)
        return other

    def _connect(self, tls: "SSLContext | None") -> None:
        raise NotImplementedError

    def _tries(self, call: Call[T]) -> Tries[T]:
        request = request_for(call, self.url, self.key, self._timeout_seconds)
        return Tries(request, call.answer, self._retries)


class Client(_KeyHolder, Methods):
    """Threads may share one."""

    def _connect(self, tls: "SSLContext | None") -> None:
        from sparelane.client.by_urllib3 import Transport

        self._transport = Transport(tls)

    def send(self, call: Call[T]) -> T:
        tries = self._tries(call)
        while True:
            result = tries.judge(self._transport.send(tries.request))
            if not isinstance(result, Wait):
                return result
            time.sleep(result.seconds)

    def close(self) -> None:
        self._transport.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()


class AsyncClient(_KeyHolder, AsyncMethods):
    """The tasks of one event loop may share one."""

    def _connect(self, tls: "SSLContext | None") -> None:
        from sparelane.client.by_aiohttp import Transport

        self._transport = Transport(tls)

    async def send(self, call: Call[T]) -> T:
        from asyncio import sleep

        tries = self._tries(call)
        while True:
            result = tries.judge(await self._transport.send(tries.request))
            if not isinstance(result, Wait):
                return result
            await sleep(result.seconds)

    async def close(self) -> None:
        await self._transport.close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *error: object) -> None:
        await self.close()
