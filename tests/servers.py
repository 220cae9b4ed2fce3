"""A fresh PostgreSQL and NATS for tests: containers where Docker runs, else local binaries."""

import asyncio
import shutil
import tempfile
from contextlib import ExitStack, asynccontextmanager, closing
from functools import cache
from pathlib import Path

import docker

from sparelane_cli.stack.postgres import SETTINGS
from sparelane_cli.stack.servers import Servers, run_servers


@asynccontextmanager
async def fresh_servers():
    with ExitStack() as exits:
        if docker_answers():
            yield await asyncio.to_thread(start_containers, exits)
        else:
            data = tempfile.TemporaryDirectory(prefix="sparelane-", dir=roomy_memory())
            async with run_servers(Path(exits.enter_context(data))) as servers:
                yield servers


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
