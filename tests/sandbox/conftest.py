"""The real sandbox process, with a small server in the gateway's place."""

import asyncio
import os
import signal
from contextlib import AsyncExitStack
from datetime import datetime, timedelta
from urllib.parse import urlsplit
from uuid import uuid4

import aiohttp
import pytest
from aiohttp import web
from processes import until
from servers import fresh_servers
from standardwebhooks import Webhook

from sparelane.core.v1.runtime_pb2 import SetClockRequest, SetClockResponse
from sparelane.messages import instant
from sparelane.runtime.client import Client
from sparelane.runtime.migrate import migrate
from sparelane.runtime.sweeps import until_at_rest
from sparelane_cli.stack.databases import ensure_database
from sparelane_cli.stack.keys import load_keys
from sparelane_cli.stack.processes import Supervisor
from sparelane_cli.stack.services import Services

START = datetime.fromisoformat("2027-03-01T09:00+11:00")


class Gateway:
    """Verifies each webhook, notes it, and answers with `status` once `open` is set."""

    def __init__(self, secret):
        self.secret = secret
        self.verifier = Webhook(secret)
        self.status = 204
        self.open = asyncio.Event()
        self.open.set()
        self.received = []
        # What other wires have sent, unread: each request's body and headers.
        self.foreign = []

    async def receive(self, request):
        event = self.verifier.verify(await request.read(), dict(request.headers))
        self.received.append(event | {"id": request.headers["webhook-id"]})
        await self.open.wait()
        return web.Response(status=self.status)

    async def keep(self, request):
        self.foreign.append((await request.read(), request.headers))
        return web.Response(status=204)

    def about(self, key):
        return [event for event in self.received if event["data"]["payment_id"] == key]


class Sandbox:
    def __init__(self, http, client, gateway, pids, keys, url):
        self.http = http
        self.client = client
        self.gateway = gateway
        self.pids = pids
        self.keys = keys
        self.url = url
        self.merchant_id = uuid4().hex

    async def ask(self, method, path, **options):
        async with self.http.request(method, path, **options) as response:
            return response.status, await response.json()

    async def get(self, path, **params):
        status, body = await self.ask("GET", path, params=params)
        assert status == 200, body
        return body

    def key(self, name):
        return f"{self.merchant_id}-{name}"

    async def send(self, key, token="ok", kind="charges", **changes):
        order = {
            "payment_id": key,
            "merchant_id": self.merchant_id,
            "bill_id": f"bill-{key}",
            "payer_id": "cus_1",
            "rail": "card",
            "token": token,
            "amount_cents": 10_000,
            "currency": "AUD",
        }
        headers = {"Idempotency-Key": key}
        return await self.ask("POST", f"/v1/{kind}", json=order | changes, headers=headers)

    async def book(self, kind="charges"):
        return (await self.get(f"/books/{kind}", merchant_id=self.merchant_id))["data"]

    async def control(self, **changes):
        status, body = await self.ask("POST", "/controls", json=changes)
        assert status == 200, body

    async def rest(self):
        (status,) = await until_at_rest(self.client)
        return status

    async def now(self):
        return instant((await self.rest()).now_at)

    async def advance(self, **span):
        request = SetClockRequest(to=await self.now() + timedelta(**span))
        await self.client.call(request, SetClockResponse, to="sandbox")
        await self.rest()

    async def run_out(self):
        """Steps the clock from timer to timer until none is left."""
        while (status := await self.rest()).HasField("next_timer_at"):
            request = SetClockRequest(to=instant(status.next_timer_at))
            await self.client.call(request, SetClockResponse, to="sandbox")

    async def kill(self):
        """Returns once the supervisor has started it again."""
        pid = self.pids["sandbox"]
        os.kill(pid, signal.SIGKILL)
        await until(lambda: self.pids["sandbox"] != pid)


@pytest.fixture(scope="module")
async def running(tmp_path_factory):
    data = tmp_path_factory.mktemp("sandbox")
    keys = load_keys(data)
    gateway, pids = Gateway(keys.webhook), {}
    async with AsyncExitStack() as exits:
        servers = await exits.enter_async_context(fresh_servers())
        services = Services(
            exits, keys, nats_url=servers.nats_url, smtp_url="", clock=START, replicas=1
        )
        app = web.Application()
        app.router.add_post("/v1/webhooks/sandbox", gateway.receive)
        app.router.add_post("/v1/webhooks/{wire}", gateway.keep)
        runner = web.AppRunner(app, access_log=None)
        await runner.setup()
        exits.push_async_callback(runner.cleanup)
        address = urlsplit(services.url("gateway"))
        await web.TCPSite(runner, address.hostname, address.port).start()

        url = await ensure_database(servers.postgres_dsn, "sandbox", password=keys.postgres)
        await migrate("sandbox", url)
        supervisor = await exits.enter_async_context(Supervisor(data / "logs", pids.__setitem__))
        await services.start(supervisor, "sandbox", url)
        client = Client({"sandbox": services.grpc["sandbox"][0]}, keys.service_key("gateway"))
        exits.push_async_callback(client.close)
        http = aiohttp.ClientSession(
            services.url("sandbox"),
            headers={"Authorization": f"Bearer {keys.provider}"},
            connector=aiohttp.TCPConnector(limit=256),
            timeout=aiohttp.ClientTimeout(total=30),
        )
        await exits.enter_async_context(http)
        yield http, client, gateway, pids, keys, services.url("sandbox")


@pytest.fixture
async def sandbox(running):
    """A merchant of its own, and afterwards the controls and the gateway as they were."""
    sandbox = Sandbox(*running)
    controls = await sandbox.get("/controls")
    yield sandbox
    sandbox.gateway.status = 204
    sandbox.gateway.open.set()
    await sandbox.control(**controls)
