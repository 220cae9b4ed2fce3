"""Services inside the test's own process, each with a new database on real servers."""

import asyncio
import itertools
import json
from contextlib import AsyncExitStack, asynccontextmanager
from importlib import import_module

import pytest
import sqlalchemy as sa
from samples import NOW
from servers import fresh_servers

from sparelane.runtime.faults import together
from sparelane.runtime.migrate import migrate
from sparelane.runtime.serve import run
from sparelane.runtime.service import Service
from sparelane.runtime.settings import Settings
from sparelane_cli.stack.databases import ensure_database
from sparelane_cli.stack.keys import Keys
from sparelane_cli.stack.names import SERVICES
from sparelane_cli.stack.nats import url_of
from sparelane_cli.stack.ports import HOST, reserve_port
from sparelane_cli.stack.profiles import sandbox_profile

_numbers = itertools.count()


class Lab:
    keys = Keys(**{name: name.ljust(32, "0") for name in Keys.__struct_fields__})

    def __init__(self, servers, exits):
        self.servers = servers
        self.exits = exits
        self.peers = {name: self.free_address() for name in SERVICES}

    def free_address(self):
        """Nothing listens there until a service is told to."""
        return f"{HOST}:{reserve_port(self.exits)}"

    async def new_database(self, name):
        url = await ensure_database(
            self.servers.postgres_dsn, f"{name}{next(_numbers)}", password="x"
        )
        await migrate(name, url)
        return url

    async def service(self, name, **given):
        """With no handlers, and not running."""
        settings = {
            "database_url": given.get("database_url") or await self.new_database(name),
            "nats_url": url_of(name, self.servers.nats_url),
            "listen": self.peers[name],
            "peers": self.peers,
            **self.keys.settings(name),
            "drain_seconds": 2,
            "sandbox": True,
            "clock": NOW,
        }
        service = Service(name, Settings(**settings | given))
        self.exits.push_async_callback(service.database.engine.dispose)
        await service.unlock()
        return service

    async def built(self, name, **given):
        service = await self.service(name, **given)
        import_module(f"sparelane_{name}.main").build(service)
        return service

    @asynccontextmanager
    async def running(self, service):
        task = asyncio.create_task(run(service))
        await together(service.session.connected.wait(), asyncio.shield(task))
        try:
            yield service
        finally:
            service.stopping.set()
            await task

    async def start(self, service):
        return await self.exits.enter_async_context(self.running(service))

    @staticmethod
    async def query(service, statement):
        async with service.database.begin() as db:
            result = await db.execute(sa.text(statement))
            return [tuple(row) for row in result] if result.returns_rows else None


@pytest.fixture(scope="package")
async def servers():
    async with fresh_servers() as servers:
        yield servers


@pytest.fixture
async def lab(servers, monkeypatch):
    async with AsyncExitStack() as exits:
        lab = Lab(servers, exits)
        nowhere = f"http://{lab.free_address()}"
        for name in "PUBLIC_URL", "PROVIDER_URL":
            monkeypatch.setenv(f"SPARELANE_{name}", nowhere)
        monkeypatch.setenv("SPARELANE_PROVIDERS", json.dumps({"sandbox": sandbox_profile(nowhere)}))
        monkeypatch.setenv("SPARELANE_HTTP_LISTEN", lab.free_address())
        monkeypatch.setenv("SPARELANE_PROVIDER_KEY", "k" * 32)
        monkeypatch.setenv("SPARELANE_WEBHOOK_SECRET", "whsec_c2VjcmV0")
        monkeypatch.setenv("SPARELANE_SMTP_URL", f"smtp://{lab.free_address()}")
        monkeypatch.setenv("SPARELANE_MAIL_FROM", "notices@sparelane.invalid")
        yield lab
