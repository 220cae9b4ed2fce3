"""A fresh PostgreSQL and NATS for tests: containers where Docker runs, else local binaries."""

import asyncio
import atexit
import shutil
import subprocess
import tempfile
from contextlib import ExitStack, asynccontextmanager, closing
from functools import cache
from pathlib import Path

import asyncpg
import docker

from sparelane.runtime.migrate import migrate
from sparelane_cli.stack.databases import ensure_database
from sparelane_cli.stack.names import SERVICES
from sparelane_cli.stack.postgres import SETTINGS
from sparelane_cli.stack.servers import Servers, run_servers

# The folder of a stopped PostgreSQL that has every service's tables. It goes at exit.
_made = []


@asynccontextmanager
async def fresh_servers(*, for_a_stack=False):
    """`for_a_stack` saves the time of its migrations, where it can, by copying their result."""
    with ExitStack() as exits:
        if docker_answers():
            yield await asyncio.to_thread(start_containers, exits)
        else:
            data = Path(exits.enter_context(_new_folder()))
            if for_a_stack:
                copy = "cp", "-a", f"{await _migrated()}/.", data
                await asyncio.to_thread(subprocess.run, copy, check=True)
            async with run_servers(data) as servers:
                for name in SERVICES if for_a_stack else ():
                    await _vouch(servers, name)
                yield servers


async def _migrated():
    if not _made:
        folder = _new_folder()
        async with run_servers(Path(folder.name)) as servers:
            for name in SERVICES:
                await migrate(name, await ensure_database(servers.postgres_dsn, name, password="x"))
        atexit.register(folder.cleanup)
        _made.append(folder)
    return _made[0].name


async def _vouch(servers, name):
    """Or the service would take the copy for a database that has been restarted."""
    db = await asyncpg.connect(servers.postgres_dsn, database=f"sparelane_{name}")
    await db.execute("CALL vouch()")
    await db.close()


def _new_folder():
    return tempfile.TemporaryDirectory(prefix="sparelane-", dir=roomy_memory())


def roomy_memory():
    """Nothing here is kept, so it need not wait for a disk. Tests of crashes use the disk."""
    memory = Path("/dev/shm")
    return memory if memory.is_dir() and shutil.disk_usage(memory).free > 8 * 2**30 else None


@cache
def docker_answers():
    try:
        with closing(docker.from_env(timeout=5)) as client:
            return client.ping()
    except (docker.errors.DockerException, OSError):
        return False


def start_containers(exits):
    from testcontainers.community.nats import NatsContainer
    from testcontainers.community.postgres import PostgresContainer

    # The versions in Debian 12, the oldest that Sparelane supports.
    postgres = PostgresContainer("postgres:15", driver=None)
    postgres.with_env("POSTGRES_INITDB_ARGS", "--encoding=UTF8 --locale=C")
    postgres.with_command(" ".join(f"--{setting}" for setting in SETTINGS))
    exits.enter_context(postgres)
    nats = exits.enter_context(NatsContainer("nats:2.9", jetstream=True))
    return Servers(postgres.get_connection_url(), nats.nats_uri())
