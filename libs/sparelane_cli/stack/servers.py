"""The two servers that the services stand on."""

from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from pathlib import Path
from typing import NamedTuple

from sparelane_cli.stack.keys import load_keys
from sparelane_cli.stack.nats import Nats
from sparelane_cli.stack.ports import reserve_port
from sparelane_cli.stack.postgres import Postgres
from sparelane_cli.stack.processes import OnUp, Supervisor, run_all


class Servers(NamedTuple):
    postgres_dsn: str  # A superuser's.
    nats_url: str  # An administrator's.


@asynccontextmanager
async def run_servers(data: Path, on_up: OnUp = lambda *_: None) -> AsyncIterator[Servers]:
    """Runs PostgreSQL and NATS on loopback, with their data in `data`, and keeps them up."""
    keys = load_keys(data)
    async with AsyncExitStack() as exits:
        postgres = Postgres(
            data / "postgres", exits, port=reserve_port(exits), password=keys.postgres
        )
        nats = Nats(data / "nats", port=reserve_port(exits), password=keys.nats)
        async with Supervisor(data / "logs", on_up) as supervisor:
            await run_all(postgres.start(supervisor), nats.start(supervisor))
            yield Servers(postgres.dsn, nats.url)
