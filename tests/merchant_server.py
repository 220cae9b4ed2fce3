"""A merchant's web server on loopback, which keeps each webhook and answers as it is told."""

import asyncio
import json
from collections import defaultdict
from contextlib import asynccontextmanager
from typing import NamedTuple

from aiohttp import web
from standardwebhooks import Webhook, WebhookVerificationError

from sparelane_cli.stack.ports import HOST


class Received(NamedTuple):
    headers: dict
    body: bytes

    @property
    def id(self):
        return self.headers["webhook-id"]

    @property
    def event(self):
        return json.loads(self.body)

    def signed_by(self, secret):
        try:
            return bool(Webhook(secret).verify(self.body, self.headers))
        except WebhookVerificationError:
            return False


class MerchantServer:
    def __init__(self):
        # Both by path. An answer is a status or a handler. Once they run out, it is 204.
        self.received = defaultdict(list)
        self.answers = defaultdict(list)
        self.let_go = asyncio.Event()

    def ids(self, path):
        return [each.id for each in self.received[path]]

    async def hang(self, request):
        await self.let_go.wait()
        return web.Response(status=204)

    async def serve(self, request):
        self.received[request.path].append(Received(dict(request.headers), await request.read()))
        answer = self.answers[request.path].pop(0) if self.answers[request.path] else 204
        return web.Response(status=answer) if isinstance(answer, int) else await answer(request)


def with_headers(status, **headers):
    async def answer(request):
        named = {name.replace("_", "-"): value for name, value in headers.items()}
        return web.Response(status=status, headers=named)

    return answer


@asynccontextmanager
async def merchant_server():
    server = MerchantServer()
    runner = web.ServerRunner(web.Server(server.serve, access_log=None))
    await runner.setup()
    await web.TCPSite(runner, HOST, 0).start()
    server.url = f"http://{HOST}:{runner.addresses[0][1]}"
    try:
        yield server
    finally:
        server.let_go.set()
        await runner.cleanup()


@asynccontextmanager
async def closing(courier):
    try:
        yield courier
    finally:
        await courier.close()
