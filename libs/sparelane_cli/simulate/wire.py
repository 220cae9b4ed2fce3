"""Stands in for HTTP between the adapters, the sandbox provider and the gateway."""

import asyncio
import re
from collections.abc import Coroutine, Generator, Mapping
from contextlib import suppress
from datetime import datetime, timedelta
from functools import partial, partialmethod
from typing import Any, Final, NamedTuple, Self

import aiohttp
import msgspec
from multidict import CIMultiDict
from yarl import URL

from sparelane_cli.simulate.cluster import Cluster
from sparelane_cli.simulate.process import Process, Unanswered

_PAYMENT_ID: Final = re.compile(r"(?:att|po|ref)_[0-9a-f]{24}(?:_[0-9]+)?")
_UNFENCED: Final = tuple(f"/stripe/v1/{name}" for name in ("refunds", "transfers", "payouts"))
_LINGERS_MAX: Final = timedelta(hours=1)
# Payouts and refunds are few beside charges, and should meet faults as often.
_MONEY_OUT_WEIGHT: Final = 4


class Request(NamedTuple):
    method: str
    url: URL
    headers: Mapping[str, str]
    body: bytes

    @property
    def payment_ids(self) -> list[str]:
        text = f"{self.headers.get('idempotency-key', '')} {self.body.decode()}"
        return list(dict.fromkeys(_PAYMENT_ID.findall(text)))

    def can_arrive(self, late: timedelta) -> bool:
        """Nothing fences money out at Stripe, so the adapter counts on a request not lingering."""
        return late <= _LINGERS_MAX or not self.url.path.startswith(_UNFENCED)

    def __str__(self) -> str:
        return " ".join((self.method, self.url.path, *self.payment_ids))


class Response:
    def __init__(self, status: int, headers: CIMultiDict[str], body: bytes) -> None:
        self.status = status
        self.headers = headers
        self.content = self
        self._body = body

    async def read(self) -> bytes:
        if len(self._body) < int(self.headers.get("content-length", 0)):
            raise aiohttp.ClientPayloadError("The answer broke off.")
        return self._body


class _Unreachable(aiohttp.ClientConnectorError):
    def __init__(self) -> None:
        OSError.__init__(self)

    def __str__(self) -> str:
        return "Cannot connect."


class Wire:
    """A URL's host names the service."""

    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        self._scheduler = cluster.scheduler
        self._fate = cluster.fate
        # When a request that arrived late had left, by its payment and its arrival.
        self.left_at: dict[tuple[str, datetime], datetime] = {}

    async def send(self, request: Request) -> Response:
        sender = self._scheduler.owner
        if not isinstance(sender, Process):
            return await self._deliver(request, self._fate.now)
        if sender.name == "sandbox":
            return await self._send_webhook(request)
        return await self._ask_provider(sender, request)

    async def _ask_provider(self, sender: Process, request: Request) -> Response:
        fate, left_at = self._fate, self._fate.now
        weight = _MONEY_OUT_WEIGHT if sender.name == "payouts" else 1
        strikes = partial(fate.strikes, who=sender.name, about=str(request), weight=weight)
        is_current = self._cluster.current.get(sender.name) is sender
        if request.method == "POST" and is_current and strikes("dispatcher_paused"):
            self._cluster.freeze(sender)
        await self._scheduler.thawed()
        if strikes("provider_request_lost") or not request.can_arrive(fate.now - left_at):
            raise TimeoutError
        if strikes("provider_request_delayed"):
            self._hold(partial(self._deliver_unheard, request, left_at))
            raise TimeoutError
        if strikes("provider_request_repeated"):
            self._hold(partial(self._deliver_unheard, request, left_at))
        response = await self._deliver(request, left_at)
        if strikes("provider_answer_lost"):
            raise aiohttp.ServerDisconnectedError
        if strikes("provider_answer_delayed"):
            await asyncio.sleep(fate.random.random() / 10)
        return response

    async def _send_webhook(self, request: Request) -> Response:
        strikes = partial(self._fate.strikes, who="sandbox", about=str(request))
        taken = Response(204, CIMultiDict(), b"")
        if strikes("webhook_lost"):
            return taken
        if strikes("webhook_reordered"):
            self._hold(partial(self._deliver_unheard, request, self._fate.now))
            return taken
        if strikes("webhook_repeated"):
            self._hold(partial(self._deliver_unheard, request, self._fate.now))
        return await self._deliver(request, self._fate.now)

    def _hold(self, deliver: partial[Coroutine[Any, Any, None]]) -> None:
        self._fate.hold(lambda: self._scheduler.start(self._scheduler.outsider, deliver()))

    def _note_if_late(self, request: Request, left_at: datetime) -> None:
        if left_at < self._fate.now:
            self._fate.note(str(request.url.host), "a late request arrives", str(request))
            if request.url.host == "sandbox":
                self.left_at |= {(each, self._fate.now): left_at for each in request.payment_ids}

    async def _deliver_unheard(self, request: Request, left_at: datetime) -> None:
        if request.can_arrive(self._fate.now - left_at):
            with suppress(aiohttp.ClientError):
                await self._deliver(request, left_at)

    async def _deliver(self, request: Request, left_at: datetime) -> Response:
        process = self._cluster.current.get(str(request.url.host))
        if process is None or not process.is_serving:
            raise _Unreachable

        async def answer() -> Response:
            arrived_at = self._fate.now
            self._note_if_late(request, left_at)
            response = await _answer(process.app, request)
            # The provider may dwell on it while its sender dies and the clock moves on.
            if self._fate.now > arrived_at:
                self._note_if_late(request, left_at)
            return response

        try:
            return await process.serve(answer())
        except Unanswered:
            raise aiohttp.ServerDisconnectedError from None


async def _answer(app: Any, request: Request) -> Response:
    url, sent = request.url, list[Any]()
    scope = {
        "type": "http",
        "asgi": {"version": "3.0", "spec_version": "2.4"},
        "http_version": "1.1",
        "scheme": url.scheme,
        "client": ("127.0.0.1", 0),
        "method": request.method,
        "path": url.path,
        "query_string": url.raw_query_string.encode(),
        "headers": [(k.lower().encode(), v.encode()) for k, v in request.headers.items()],
    }

    async def receive() -> dict[str, object]:
        return {"type": "http.request", "body": request.body}

    async def send(message: object) -> None:
        sent.append(message)

    try:
        await app(scope, receive, send)
    except Exception:
        # Starlette raises a fault again after its handler has logged and answered it.
        if not sent:
            raise
    start, *parts = sent
    headers = CIMultiDict((name.decode(), value.decode()) for name, value in start["headers"])
    return Response(start["status"], headers, b"".join(part.get("body", b"") for part in parts))


class _Exchange:
    """Like aiohttp's, it can be awaited or entered."""

    def __init__(self, wire: Wire, request: Request, *, raises: bool) -> None:
        self.request = request
        self._wire = wire
        self._raises = raises

    def __await__(self) -> Generator[Any, None, Response]:
        return self.__aenter__().__await__()

    async def __aenter__(self) -> Response:
        response = await self._wire.send(self.request)
        if self._raises and response.status >= 400:
            raise aiohttp.ClientError(f"status {response.status}")
        return response

    async def __aexit__(self, *error: object) -> None:
        pass


class Session:
    """The part of aiohttp.ClientSession that Sparelane and Stripe's SDK use."""

    def __init__(self, wire: Wire, base_url: str = "", **options: Any) -> None:
        self._wire = wire
        self._base_url = base_url
        self._options = options

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *error: object) -> None:
        pass

    def request(self, method: str, url: str, **options: Any) -> _Exchange:
        headers = CIMultiDict(self._options.get("headers") or {})
        headers.update(options.get("headers") or {})
        given = options.get("json")
        body = options.get("data") or (b"" if given is None else msgspec.json.encode(given))
        body = body.encode() if isinstance(body, str) else body
        headers["content-length"] = str(len(body))
        request = Request(
            method.upper(),
            URL(f"{self._base_url}{url}").extend_query(options.get("params")),
            headers,
            body,
        )
        raises = (self._options | options).get("raise_for_status", False)
        return _Exchange(self._wire, request, raises=raises)

    get = partialmethod(request, "GET")
    post = partialmethod(request, "POST")
