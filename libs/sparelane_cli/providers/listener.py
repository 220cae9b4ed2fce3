"""Takes a provider's webhooks as the gateway would, at any path."""

from contextlib import AsyncExitStack

from aiohttp import web

from sparelane.payments.v1.payments_pb2 import Observation
from sparelane.provider.adapter import Reporting
from sparelane.refusal import Refusal
from sparelane_cli.errors import Failure
from sparelane_cli.stack.ports import HOST


class Listener:
    def __init__(self, adapter: Reporting, port: int) -> None:
        self.address = f"{HOST}:{port}"
        self.heard: list[Observation] = []
        # Why the last one was turned away.
        self.refusal = ""
        self._adapter = adapter
        self._port = port

    async def start(self, exits: AsyncExitStack) -> None:
        app = web.Application()
        app.router.add_post("/{path:.*}", self._receive)
        runner = web.AppRunner(app, access_log=None, shutdown_timeout=1)
        await runner.setup()
        exits.push_async_callback(runner.cleanup)
        try:
            await web.TCPSite(runner, HOST, self._port).start()
        except OSError as error:
            raise Failure(f"Cannot listen on {self.address}: {error.strerror}.") from None

    async def _receive(self, request: web.Request) -> web.Response:
        try:
            self.heard += await self._adapter.read_webhook(await request.read(), request.headers)
        except Refusal as refusal:
            self.refusal = refusal.detail
            return web.Response(status=400)
        return web.Response(status=204)
