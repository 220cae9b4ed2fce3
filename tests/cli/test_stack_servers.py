import asyncio
import os
import shutil
import signal
import stat
from contextlib import asynccontextmanager, suppress
from urllib.parse import urlsplit

import asyncpg
import nats
import psutil
import pytest
from processes import all_gone, family, until
from servers import fresh_servers

from sparelane_cli.stack.databases import ensure_database
from sparelane_cli.stack.servers import run_servers


@asynccontextmanager
async def connected(dsn):
    connection = await asyncpg.connect(dsn)
    try:
        yield connection
    finally:
        connection.terminate()


async def query(dsn, sql):
    async with connected(dsn) as connection:
        return await connection.fetchval(sql)


async def stream_count(url):
    async with await nats.connect(url) as client:
        return len(await client.jetstream().streams_info())


async def test_data_lasts_under_a_private_folder_and_nothing_is_left_running(tmp_path):
    private = tmp_path / "owner's only"
    private.mkdir(mode=0o700)
    pids = {}
    async with run_servers(private / "data", pids.__setitem__) as servers:
        await query(servers.postgres_dsn, "CREATE TABLE kept AS SELECT 42")
        assert psutil.Process(pids["postgres"]).uids().effective != 0
        started = family(pids.values())
    assert all_gone(started)
    assert stat.S_IMODE(private.stat().st_mode) == 0o700
    async with run_servers(private / "data") as servers:
        assert await query(servers.postgres_dsn, "TABLE kept") == 42


async def test_servers_are_durable_and_private(tmp_path):
    expected = {
        "fsync": "on",
        "synchronous_commit": "on",
        "listen_addresses": "127.0.0.1",
        "server_encoding": "UTF8",
        "TimeZone": "UTC",
    }
    async with run_servers(tmp_path) as (dsn, nats_url):
        assert {name: await query(dsn, f"SHOW {name}") for name in expected} == expected
        with pytest.raises(asyncpg.InvalidPasswordError):
            await asyncpg.connect(dsn, password="wrong")
        client = nats.NATS()
        with pytest.raises(nats.errors.Error, match="Authorization"):
            await client.connect(f"127.0.0.1:{urlsplit(nats_url).port}", allow_reconnect=False)
        await client.close()


async def test_killed_postgres_returns_with_its_commits_despite_a_busy_backend(tmp_path):
    pids = {}
    async with run_servers(tmp_path, pids.__setitem__) as (dsn, _), connected(dsn) as busy:
        await busy.execute("CREATE TABLE kept AS SELECT 42")
        working = asyncio.Event()
        busy.add_log_listener(lambda *_: working.set())
        # A backend that never waits does not notice that its server has died.
        await busy.execute("SET statement_timeout = '30s'")
        spin = asyncio.create_task(busy.execute("DO 'BEGIN RAISE INFO ''go''; LOOP END LOOP; END'"))
        await working.wait()
        killed = pids["postgres"]
        old = family([killed])
        os.kill(killed, signal.SIGKILL)
        await until(lambda: pids["postgres"] != killed, seconds=20)
        assert await query(dsn, "TABLE kept") == 42
        assert all_gone(old)
        with suppress(asyncpg.ConnectionDoesNotExistError):
            await spin


async def test_killed_nats_returns_with_its_store_or_empty_without_it(tmp_path):
    pids = {}

    async def kill_nats():
        killed = pids["nats"]
        os.kill(killed, signal.SIGKILL)
        await until(lambda: pids["nats"] != killed)

    async with run_servers(tmp_path, pids.__setitem__) as (_, url):
        async with await nats.connect(url) as client:
            await client.jetstream().add_stream(name="kept")
        await kill_nats()
        assert await stream_count(url) == 1
        shutil.rmtree(tmp_path / "nats")
        await kill_nats()
        assert await stream_count(url) == 0


async def test_role_enters_only_its_own_database():
    async with fresh_servers() as (dsn, _):
        bills = await ensure_database(dsn, "bills", password="first")
        await ensure_database(dsn, "ledger", password="second")
        await query(bills, "CREATE TABLE kept AS SELECT 42")
        assert await ensure_database(dsn, "bills", password="first") == bills
        assert await query(bills, "TABLE kept") == 42
        with pytest.raises(asyncpg.InsufficientPrivilegeError):
            await asyncpg.connect(bills, database="sparelane_ledger")
