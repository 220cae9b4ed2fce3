"""One signed POST to a server that is not trusted."""

import asyncio
import socket
import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from datetime import UTC, datetime
from functools import lru_cache, partial
from ipaddress import ip_address
from typing import Any, Final

import aiohttp
from aiohttp.abc import AbstractResolver, ResolveResult
from standardwebhooks import Webhook
from yarl import URL

from sparelane_notifier.webhooks.policy import IN_FLIGHT_MAX, Answer, Outcome, retry_after_seconds
from sparelane_notifier.webhooks.targets import check_url, is_public

TIMEOUT_SECONDS: Final = 15.0
# A body is read only so that the connection can be used again.
_BODY_BYTES_MAX: Final = 4096
_BODY_SECONDS: Final = 0.5
# Many servers hang up on an idle connection after five.
_KEEP_ALIVE_SECONDS: Final = 4


class _NotPublic(OSError):
    pass


def _public_socket(found: tuple[Any, ...]) -> socket.socket:
    """Sees the very address that is connected to, so a name cannot change its answer between."""
    family, kind, protocol, _, address = found
    if not is_public(ip_address(address[0])):
        raise _NotPublic("not a public address")
    return socket.socket(family, kind, protocol)


class _Resolver(AbstractResolver):
    """The event loop looks up only a few names at once, so a slow one would delay others."""

    def __init__(self) -> None:
        self._threads = ThreadPoolExecutor(IN_FLIGHT_MAX)

    async def resolve(
        self, host: str, port: int = 0, family: socket.AddressFamily = socket.AF_UNSPEC
    ) -> list[ResolveResult]:
        look_up = partial(socket.getaddrinfo, host, port, family, socket.SOCK_STREAM)
        found = await asyncio.get_running_loop().run_in_executor(self._threads, look_up)
        return [
            ResolveResult(
                hostname=host,
                host=str(address[0]),
                port=port,
                family=its_family,
                proto=protocol,
                flags=socket.AI_NUMERICHOST | socket.AI_NUMERICSERV,
            )
            for its_family, _, protocol, _, address in found
        ]

    async def close(self) -> None:
        self._threads.shutdown(wait=False, cancel_futures=True)


@lru_cache(4096)
def _allowed(url: str, sandbox: bool) -> URL | None:
    """An endpoint may date from when this database was a sandbox's."""
    return None if check_url(url, sandbox=sandbox) else URL(url)


class Courier:
    def __init__(self, *, sandbox: bool) -> None:
        self._sandbox = sandbox
        self._resolver = _Resolver()
        connector = aiohttp.TCPConnector(
            # The sender bounds what is in flight. Here a slow endpoint would make others queue.
            limit=0,
            keepalive_timeout=_KEEP_ALIVE_SECONDS,
            resolver=self._resolver,
            socket_factory=None if sandbox else _public_socket,
        )
        self._http = aiohttp.ClientSession(
            connector=connector,
            timeout=aiohttp.ClientTimeout(total=TIMEOUT_SECONDS),
            cookie_jar=aiohttp.DummyCookieJar(),
            auto_decompress=False,
            # A proxy would choose the address itself.
            trust_env=False,
        )

    async def close(self) -> None:
        await self._http.close()
        await self._resolver.close()

    async def post(
        self, url: str, event_id: str, body: bytes, signers: Sequence[Webhook]
    ) -> Answer:
        if (target := _allowed(url, self._sandbox)) is None:
            return Answer("TARGET_REFUSED")
        started, real_now = time.monotonic(), datetime.now(UTC)
        headers = {
            "Content-Type": "application/json",
            "User-Agent": "Sparelane",
            "webhook-id": event_id,
            "webhook-timestamp": str(int(real_now.timestamp())),
            "webhook-signature": " ".join(each.sign(event_id, real_now, body) for each in signers),
        }
        status, wait_seconds = None, 0.0
        outcome: Outcome
        try:
            request = self._http.post(target, data=body, headers=headers, allow_redirects=False)
            async with request as response:
                await _skim(response.content)
            status = response.status
            outcome = "DELIVERED" if 200 <= status < 300 else "REJECTED"
            if asked := response.headers.get("Retry-After"):
                wait_seconds = retry_after_seconds(asked, real_now=real_now)
        except TimeoutError:
            outcome = "TIMED_OUT"
        except aiohttp.ClientSSLError:
            outcome = "TLS_FAILED"
        # A name that cannot be encoded for the resolver is a ValueError.
        except (aiohttp.ClientError, OSError, ValueError) as error:
            outcome = "TARGET_REFUSED" if isinstance(error.__cause__, _NotPublic) else "UNREACHABLE"
        return Answer(outcome, status, int((time.monotonic() - started) * 1000), wait_seconds)


async def _skim(body: aiohttp.StreamReader) -> None:
    """The status stands, whatever becomes of the body."""
    if not body.is_eof():
        with suppress(Exception):
            async with asyncio.timeout(_BODY_SECONDS):
                await body.readexactly(_BODY_BYTES_MAX)
