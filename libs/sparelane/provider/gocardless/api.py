"""GoCardless's HTTP API. Its SDK is synchronous and re-sends by itself, so it is not used."""

from collections.abc import AsyncIterator, Mapping
from datetime import UTC, datetime
from functools import cached_property
from typing import Final, Generic, NamedTuple, TypeVar
from urllib.parse import quote

import aiohttp
import msgspec
from yarl import URL

from sparelane.provider.gocardless.objects import Error
from sparelane.provider.gocardless.options import Options
from sparelane.refusal import Refusal

T = TypeVar("T")

_VERSION: Final = "2015-07-06"
# GoCardless gives up on a request after 29 seconds.
_TIMEOUT_SECONDS: Final = 35
_PAGE_ROWS: Final = 500
# In place of an HTTP status.
NOT_SENT: Final = -1
NO_ANSWER: Final = 0


class Fault(Refusal):
    """Any outcome of a request but a readable success."""

    def __init__(self, http_status: int, word: str, body: bytes = b"", existing: str = "") -> None:
        is_passing = http_status not in (400, 422)
        super().__init__(
            "UNAVAILABLE" if is_passing else "FAILED_PRECONDITION",
            "PROVIDER_UNAVAILABLE" if is_passing else "PROVIDER_REFUSED",
            f"The call to GoCardless failed: {word}.",
        )
        self.http_status = http_status
        self.word = word
        self.body = body
        # Of a 409: what the key made first.
        self.existing = existing

    def as_unsent(self) -> "Fault":
        """For a fault on the way to a call that moves money, which was therefore not made."""
        return self if self.http_status == 429 else Fault(NOT_SENT, self.word, self.body)


class Page(NamedTuple, Generic[T]):
    rows: list[T]
    # Empty on the last.
    after: str


class _Cursors(msgspec.Struct):
    after: str | None = None


class _Meta(msgspec.Struct):
    cursors: _Cursors


def timestamp(at: datetime) -> str:
    return at.astimezone(UTC).isoformat(timespec="milliseconds").replace("+00:00", "Z")


class Api:
    """Every method raises Fault. None sends a request twice."""

    def __init__(self, options: Options) -> None:
        self._options = options
        self._url = str(options.base_url).rstrip("/")

    @cached_property
    def _http(self) -> aiohttp.ClientSession:
        return aiohttp.ClientSession(
            # The dispatcher bounds the calls. One that is SUBMITTED must not wait in a pool.
            connector=aiohttp.TCPConnector(limit=0),
            cookie_jar=aiohttp.DummyCookieJar(),
            headers={
                "Accept": "application/json",
                "Authorization": f"Bearer {self._options.access_token.get_secret_value()}",
                "GoCardless-Version": _VERSION,
            },
            timeout=aiohttp.ClientTimeout(total=_TIMEOUT_SECONDS),
        )

    async def close(self) -> None:
        await self._http.close()

    async def get(self, name: str, wanted: str, shape: type[T]) -> T:
        return _take(await self._request("GET", name, wanted), name, shape)

    async def create(self, name: str, fields: object, shape: type[T], *, key: str = "") -> T:
        """Gives what the key made first, if it has been used. GoCardless compares nothing."""
        try:
            body = await self._request("POST", name, body={name: fields}, key=key)
        except Fault as fault:
            if not fault.existing:
                raise
            try:
                return await self.get(name, fault.existing, shape)
            except Fault as second:
                # Whatever stopped this read, the key has made something.
                raise Fault(NO_ANSWER, second.word, fault.body) from None
        return _take(body, name, shape)

    async def cancel(self, name: str, wanted: str, shape: type[T]) -> T:
        body = await self._request("POST", name, wanted, "actions", "cancel", body={"data": {}})
        return _take(body, name, shape)

    async def page(
        self, name: str, query: Mapping[str, str], shape: type[T], after: str = ""
    ) -> Page[T]:
        query = {**query, "limit": str(_PAGE_ROWS), **({"after": after} if after else {})}
        body = await self._request("GET", name, query=query)
        rows = _take(body, name, list[shape])  # type: ignore[valid-type]
        return Page(rows, _take(body, "meta", _Meta).cursors.after or "")

    async def each(self, name: str, query: Mapping[str, str], shape: type[T]) -> AsyncIterator[T]:
        after = ""
        while True:
            rows, after = await self.page(name, query, shape, after)
            for row in rows:
                yield row
            if not after:
                return

    async def _request(
        self,
        method: str,
        *path: str,
        query: Mapping[str, str] | None = None,
        body: object = None,
        key: str = "",
    ) -> bytes:
        url = URL("/".join([self._url, *(quote(part, safe="") for part in path)]), encoded=True)
        headers = {"Idempotency-Key": key} if key else {}
        try:
            async with self._http.request(
                method, url, params=query, json=body, headers=headers, allow_redirects=False
            ) as response:
                answer = await response.read()
        except aiohttp.ClientConnectorError:
            raise Fault(NOT_SENT, "cannot_connect") from None
        except (aiohttp.ClientError, TimeoutError) as error:
            raise Fault(NO_ANSWER, type(error).__name__) from None
        if response.status in (200, 201):
            return answer
        raise _fault(response.status, answer)


def _take(body: bytes, name: str, shape: type[T]) -> T:
    try:
        envelope = msgspec.json.decode(body, type=dict[str, msgspec.Raw])
        # GoCardless's own clients disagree on whether an amount is a number or a string.
        return msgspec.json.decode(envelope[name], type=shape, strict=False)
    except (msgspec.DecodeError, KeyError):
        raise Fault(NO_ANSWER, "unreadable_answer", body) from None


def _fault(http_status: int, body: bytes) -> Fault:
    try:
        error = _take(body, "error", Error)
    except Fault:
        # It is not GoCardless's own word, so it cannot show that nothing was done.
        return Fault(429 if http_status == 429 else NO_ANSWER, f"http_{http_status}", body)
    for each in error.errors:
        if each.reason == "idempotent_creation_conflict":
            return Fault(409, each.reason, body, each.links.conflicting_resource_id or "")
    words = (each.reason or (each.field and f"invalid_{each.field}") for each in error.errors)
    return Fault(http_status, next(filter(None, words), error.type or f"http_{http_status}"), body)
