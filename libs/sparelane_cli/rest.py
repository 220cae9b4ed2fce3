"""The REST API, as the commands call it."""

import asyncio
import uuid
from collections.abc import AsyncIterable, AsyncIterator, Iterable
from contextlib import asynccontextmanager
from dataclasses import dataclass, field, replace
from typing import Any, Final
from urllib.parse import urlsplit

import aiohttp
import msgspec

from sparelane.batches import batches
from sparelane_cli.errors import Failure
from sparelane_cli.text import printable

Json = dict[str, Any]

PAGE_SIZE: Final = 1000
# Together, time for a service to restart.
RETRY_WAITS_SECONDS: Final = (0.1, 0.2, 0.5, 1, 2, 4, 8)
RETRY_AFTER_SECONDS_MAX: Final = 60
# A gateway that asks for patience is up, and gets more tries than one that does not answer.
THROTTLED_TRIES_MAX: Final = 300
# 502 and 504 come from a proxy in front of the gateway.
_RETRIED: Final = (429, 502, 503, 504)
_TIMEOUT: Final = aiohttp.ClientTimeout(sock_connect=10, sock_read=60)
_PATIENT: Final = aiohttp.ClientTimeout(sock_connect=10)


class Refused(Failure):
    def __init__(self, status: int, message: str, code: str = "") -> None:
        super().__init__(message)
        self.code = code
        self.status = status


@dataclass(frozen=True)
class Api:
    """The holder of one key. A call that is refused, or never answered, raises Failure."""

    _http: aiohttp.ClientSession
    url: str
    key: str = field(repr=False)

    def with_key(self, key: str) -> "Api":
        return replace(self, key=key)

    async def get(self, path: str, **query: str | int) -> Json:
        return await self._call("GET", path, {}, params=query)

    async def rows(self, path: str, **query: str) -> AsyncIterator[Json]:
        """Every row of a list."""
        while True:
            page = await self.get(path, limit=PAGE_SIZE, **query)
            for row in page["data"]:
                yield row
            if not page.get("next_cursor"):
                return
            query = {"cursor": page["next_cursor"]}

    async def post(self, path: str, body: Json, *, patient: bool = False) -> Json:
        """Every try carries the same key, so one whose answer was lost is not done again."""
        headers = {"Content-Type": "application/json", "Idempotency-Key": str(uuid.uuid4())}
        timeout = _PATIENT if patient else _TIMEOUT
        data = msgspec.json.encode(body)
        return await self._call("POST", path, headers, data=data, timeout=timeout)

    async def upload(self, path: str, body: AsyncIterable[bytes], **query: str) -> Json:
        """Each try iterates over `body` afresh."""
        return await self._call("POST", path, {}, data=body, params=query, timeout=_PATIENT)

    async def download(self, path: str) -> bytes:
        """A whole CSV report. One that breaks off raises."""
        content: bytes = (await self._call("GET", path, {}))["csv"]
        return content

    async def batch(self, path: str, kind: str, items: list[Json], **options: bool) -> list[Json]:
        """A result for each item, in order."""
        return (await self.post(path, {kind: items, **options}))["results"] if items else []

    async def create_all(self, kind: str, items: Iterable[Json]) -> None:
        """Creates `customers`, `mandates` or `bills` in batches, and expects no refusal."""
        for batch in batches(items):
            for result in await self.batch(f"/v1/{kind}/batch", kind, batch):
                if "error" in result:
                    raise Failure(f"One of the {kind} was refused: {result['error']['detail']}")

    async def _call(self, method: str, path: str, headers: dict[str, str], **options: Any) -> Json:
        url = self.url + path
        headers = {"Authorization": f"Bearer {self.key}", **headers}
        waits, throttled = iter(RETRY_WAITS_SECONDS), 0
        while True:
            asked_seconds = 0
            try:
                async with self._http.request(
                    method, url, headers=headers, allow_redirects=False, **options
                ) as response:
                    body = await response.read()
                is_csv = response.content_type == "text/csv"
                content: Json | None = {"csv": body} if is_csv else _decode(body)
            except (aiohttp.ClientConnectionError, aiohttp.ClientPayloadError) as error:
                cause = f"No answer from {url}: {error}"
            except aiohttp.ClientError as error:
                raise Failure(f"Cannot call {url}: {error!r}") from error
            else:
                if response.status == 200 and content is not None:
                    return content
                detail = (content or {}).get("detail", "Is that a Sparelane gateway?")
                cause = f"{url} answered {response.status}. {printable(str(detail))}"
                if response.status not in _RETRIED:
                    raise Refused(response.status, cause, (content or {}).get("code", ""))
                if (after := response.headers.get("Retry-After", "")).isdecimal():
                    asked_seconds = min(int(after), RETRY_AFTER_SECONDS_MAX)
                    if (
                        response.status == 429
                        and (throttled := throttled + 1) < THROTTLED_TRIES_MAX
                    ):
                        await asyncio.sleep(asked_seconds)
                        continue
            if (wait_seconds := next(waits, None)) is None:
                raise Failure(cause)
            await asyncio.sleep(max(wait_seconds, asked_seconds))


def _decode(body: bytes) -> Json | None:
    try:
        return msgspec.json.decode(body, type=Json)
    except (msgspec.DecodeError, UnicodeDecodeError):
        return None


@asynccontextmanager
async def connect(url: str, key: str) -> AsyncIterator[Api]:
    async with aiohttp.ClientSession(timeout=_TIMEOUT) as http:
        yield Api(http, url.rstrip("/"), key)


def check_url(url: str | None) -> None:
    if url and not _is_web_address(url):
        raise Failure(f"{url!r} is not a gateway's URL, such as http://127.0.0.1:8000.")


def _is_web_address(url: str) -> bool:
    try:
        parts = urlsplit(url)
    except ValueError:
        return False
    return parts.scheme in ("http", "https") and bool(parts.hostname) and parts.username is None
