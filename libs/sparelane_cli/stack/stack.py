"""Brings up the servers, the databases and every service, and takes them down again."""

import asyncio
from collections.abc import AsyncIterator, Mapping
from contextlib import AsyncExitStack, asynccontextmanager
from datetime import datetime
from pathlib import Path

from msgspec.structs import replace

from sparelane.runtime.migrate import migrate
from sparelane.runtime.permissions import SUBSCRIBER
from sparelane_cli.errors import Failure
from sparelane_cli.stack.clock import catch_up
from sparelane_cli.stack.databases import ensure_database
from sparelane_cli.stack.files import hold_directory
from sparelane_cli.stack.keys import KEYS_FILE, load_keys
from sparelane_cli.stack.mailbox import MAILDIR, start_mailbox
from sparelane_cli.stack.names import SERVICES
from sparelane_cli.stack.nats import url_of
from sparelane_cli.stack.processes import Supervisor, run_all
from sparelane_cli.stack.profiles import Profiles, choose_providers
from sparelane_cli.stack.ready import READY_FILE, Ready, write_ready
from sparelane_cli.stack.servers import Servers, run_servers
from sparelane_cli.stack.services import Services


class Stack:
    """`ready` is always current: a restarted process has its new pid there once it is up."""

    ready: Ready
    servers: Servers

    def __init__(self, data: Path, ready_file: Path | None) -> None:
        self.data = data.absolute()
        self.database_urls: dict[str, str] = {}
        self._ready_files = [self.data / READY_FILE, *([ready_file] if ready_file else [])]
        self._pids: dict[str, int] = {}
        self._announced = False

    async def _start(
        self,
        exits: AsyncExitStack,
        clock: datetime | None,
        replicas: int | Mapping[str, int],
        servers: Servers | None,
        provider: str,
        settings: dict[str, str] | None,
        profiles: Profiles | None,
    ) -> None:
        exits.enter_context(hold_directory(self.data))
        self._withdraw()
        resumed = (self.data / KEYS_FILE).exists()
        providers = choose_providers(self.data, provider)
        keys = load_keys(self.data)
        self.servers = servers or await exits.enter_async_context(
            run_servers(self.data, self._note_up)
        )
        mailbox = self.data / MAILDIR
        services = Services(
            exits,
            keys,
            nats_url=self.servers.nats_url,
            smtp_url=await start_mailbox(mailbox, exits),
            clock=clock,
            replicas=replicas,
            providers=providers,
            settings={"MAILBOX": str(mailbox), **(settings or {})},
            profiles=profiles,
        )
        # Entered last, so the services drain while their servers are still there.
        supervisor = await exits.enter_async_context(Supervisor(self.data / "logs", self._note_up))
        # Alembic runs one migration at a time in a process. Each service starts after its own.
        migrating = asyncio.Lock()

        async def start_service(name: str) -> None:
            async with migrating:
                url = self.database_urls[name] = await ensure_database(
                    self.servers.postgres_dsn, name, password=keys.database_password(name)
                )
                await migrate(name, url)
            await services.start(supervisor, name, url)

        await run_all(*map(start_service, SERVICES))
        self.ready = Ready(
            gateway=services.url("gateway"),
            sandbox=services.url("sandbox"),
            operator_key=keys.operator,
            postgres=self.servers.postgres_dsn,
            nats=url_of(SUBSCRIBER, self.servers.nats_url),
            mailbox=str(mailbox),
            grpc={name: addresses[0] for name, addresses in services.grpc.items()},
            pids={},
        )
        if clock and resumed:
            # A service takes its clock from the environment only at its first start.
            await catch_up(self.ready, clock)
        exits.callback(self._withdraw)
        self._announce()

    def _note_up(self, name: str, pid: int) -> None:
        self._pids[name] = pid
        if self._announced:
            self._announce()

    def _announce(self) -> None:
        self._announced = True
        self.ready = replace(self.ready, pids=dict(self._pids))
        for path in self._ready_files:
            write_ready(path, self.ready)

    def _withdraw(self) -> None:
        self._announced = False
        for path in self._ready_files:
            try:
                path.unlink(missing_ok=True)
            except OSError as error:
                raise Failure(f"Cannot use {path} as the ready file: {error.strerror}.") from error


@asynccontextmanager
async def run_stack(
    data: Path,
    *,
    clock: datetime | None = None,
    replicas: int | Mapping[str, int] = 1,
    ready_file: Path | None = None,
    servers: Servers | None = None,
    provider: str = "sandbox",
    settings: dict[str, str] | None = None,
    profiles: Profiles | None = None,
) -> AsyncIterator[Stack]:
    """Runs a whole Sparelane with its data in `data`, and restarts any process that dies.

    With a `clock`, time stands still there until it is advanced. `servers` takes the place of the
    private PostgreSQL and NATS, and must serve no other stack. `provider` is the adapter that new
    payments go through. `settings` are for every service, named without their prefix.
    `profiles` has further options, by profile. `replicas` is for every service, or by service.
    """
    stack = Stack(data, ready_file)
    async with AsyncExitStack() as exits:
        await stack._start(exits, clock, replicas, servers, provider, settings, profiles)
        yield stack
