"""The merchants' side of webhooks: verifies each one, and remembers what it was about."""

import itertools
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

import msgspec
from aiohttp import web
from standardwebhooks import Webhook, WebhookVerificationError

from sparelane_cli.errors import Failure
from sparelane_cli.rest import Api
from sparelane_cli.stack.ports import HOST


class _Object(msgspec.Struct):
    id: str


class _Event(msgspec.Struct):
    data: _Object


class Receiver:
    url = ""

    def __init__(self) -> None:
        # The id of the object in each webhook, repeats included.
        self.received: list[str] = []
        self._verifiers: dict[str, Webhook] = {}
        self._numbers = itertools.count()

    async def subscribe(self, merchant: Api, event_type: str) -> str:
        """Gives the new endpoint's id."""
        path = f"/{next(self._numbers)}"
        terms = {"url": self.url + path, "event_types": [event_type]}
        endpoint = await merchant.post("/v1/webhook-endpoints", terms)
        self._verifiers[path] = Webhook(endpoint["secret"])
        return str(endpoint["id"])

    def expect(self, webhooks: int) -> None:
        if len(self.received) != webhooks:
            raise Failure(f"{len(self.received):,} webhooks were verified, not {webhooks:,}.")

    async def serve(self, request: web.BaseRequest) -> web.Response:
        body = await request.read()
        try:
            self._verifiers[request.path].verify(
                body, dict(request.headers.items()), json_parse=False
            )
        except (KeyError, WebhookVerificationError):
            return web.Response(status=401)
        self.received.append(msgspec.json.decode(body, type=_Event).data.id)
        return web.Response(status=204)


@asynccontextmanager
async def receiving() -> AsyncIterator[Receiver]:
    receiver = Receiver()
    runner = web.ServerRunner(web.Server(receiver.serve, access_log=None))
    await runner.setup()
    try:
        await web.TCPSite(runner, HOST, 0, backlog=1024).start()
        receiver.url = f"http://{HOST}:{runner.addresses[0][1]}"
        yield receiver
    finally:
        await runner.cleanup()
