import asyncio
import sys
from collections import Counter
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from urllib.parse import urlsplit

import aiohttp
import pytest
from command_line import SPARELANE, started
from network import Dns, go_silent, new_hosts, start_proxy
from processes import until
from starlette.responses import Response

from sparelane.bills.v1.bills_pb2 import Bill, GetBillRequest
from sparelane.core.v1.core_pb2 import Event, LogEntry
from sparelane.core.v1.runtime_pb2 import ReadEventsRequest
from sparelane.json_shapes import writer
from sparelane.messages import name_of
from sparelane.refusal import Refusal
from sparelane.runtime import keepalive, rpc
from sparelane.runtime.client import Client
from sparelane.runtime.faults import is_transient
from sparelane.runtime.http import serve_http
from sparelane_cli.stack.databases import ensure_database
from sparelane_cli.stack.services import is_serving


class Replicas:
    """Of `bills`, behind a DNS name. Each answers GetBill with its own host."""

    def __init__(self, lab):
        self.lab, self.hosts, self.running = lab, [], {}
        self.answered = Counter()
        self._free = new_hosts()

    async def start(self):
        self._url = await self.lab.new_database("bills")
        dns = await Dns.start(self.lab.exits, {"bills": self.hosts})
        self.client = Client({"bills": f"dns://{dns}/bills:50051"}, self.lab.keys.operator)
        self.lab.exits.push_async_callback(self.client.close)
        return self

    async def add(self):
        host = next(self._free)
        service = await self.lab.service("bills", database_url=self._url, listen=f"{host}:50051")

        async def get(request):
            await asyncio.sleep(0.02)
            return Bill(id=host)

        service.answer(GetBillRequest, get)
        exits = self.running[host] = await self.lab.exits.enter_async_context(AsyncExitStack())
        await exits.enter_async_context(self.lab.running(service))
        self.hosts.append(host)
        return host

    async def remove(self, host):
        self.hosts.remove(host)
        await self.running[host].aclose()

    @asynccontextmanager
    async def under_load(self):
        """No call is tried twice, and the first that fails ends the test."""

        async def keep_calling():
            while not ended:
                self.answered[(await self.client.call(GetBillRequest(id="b"), Bill)).id] += 1

        ended = False
        async with asyncio.TaskGroup() as group:
            for _ in range(8):
                group.create_task(keep_calling())
            yield
            ended = True


async def test_a_caller_finds_a_new_replica_though_none_has_left(lab, monkeypatch):
    monkeypatch.setattr(rpc, "CONNECTION_AGE_MS", 500)
    replicas = await Replicas(lab).start()
    first = await replicas.add()
    async with replicas.under_load():
        await until(lambda: replicas.answered[first])
        second = await replicas.add()
        await until(lambda: replicas.answered[second])


async def test_replacing_every_replica_fails_no_call(lab):
    replicas = await Replicas(lab).start()
    old = [await replicas.add(), await replicas.add()]
    async with replicas.under_load():
        await until(lambda: len(replicas.answered) == 2)
        for host in old:
            new = await replicas.add()
            await replicas.remove(host)
            await until(lambda: replicas.answered[new])  # noqa: B023


async def test_a_stopping_replica_is_unready_and_answers_what_it_has_taken(lab, monkeypatch):
    monkeypatch.setenv("SPARELANE_HTTP_LISTEN", address := lab.free_address())
    probes, arrived, go_on = lab.free_address(), asyncio.Event(), asyncio.Event()
    service = await lab.service("bills", health_listen=probes, drain_seconds=60)

    async def get(request):
        return Bill(id="done")

    async def app(*connection):
        arrived.set()
        await go_on.wait()
        # As the gateway does, it needs its own gRPC server to answer.
        bill = await service.client.call(GetBillRequest(id="b"), Bill, key=lab.keys.operator)
        await Response(bill.id)(*connection)

    service.answer(GetBillRequest, get)
    serve_http(service, app)
    await service.database.transact(_emit)
    follower = Client(lab.peers, lab.keys.operator)
    lab.exits.push_async_callback(follower.close)
    async with aiohttp.ClientSession() as http:
        async with lab.running(service):
            while not await is_serving(probes):  # noqa: ASYNC110
                await asyncio.sleep(0.01)
            entries = follower.stream(ReadEventsRequest(follow=True), LogEntry, to="bills")
            await anext(entries)
            answer = asyncio.ensure_future(http.get(f"http://{address}"))
            await arrived.wait()
            service.stopping.set()
            while await is_serving(probes):  # noqa: ASYNC110
                await asyncio.sleep(0.01)
            asyncio.get_running_loop().call_later(0.5, go_on.set)
        assert go_on.is_set()
        assert await (await answer).text() == "done"
    with pytest.raises(Refusal, match="This replica is stopping"):
        await anext(entries)


async def _emit(tx):
    tx.emit("bill.created", Bill(), Event())


async def test_fields_and_values_of_a_newer_release_are_passed_over(lab):
    # Field 1999, as a string.
    newer = b"\xfa\x7c\x03new"

    async def get(request):
        return Bill.FromString(Bill(id=request.id, state=99).SerializeToString() + newer)

    (service := await lab.service("bills")).answer(GetBillRequest, get)
    await lab.start(service)
    request = GetBillRequest.FromString(GetBillRequest(id="b").SerializeToString() + newer)
    bill = await service.client.call(request, Bill, key=lab.keys.operator, wait_for_ready=True)

    assert writer(Bill.DESCRIPTOR)(bill) == writer(Bill.DESCRIPTOR)(Bill(id="b"))
    assert (name_of(Bill.State, bill.state), name_of(Bill.State, Bill.DRAFT)) == ("99", "DRAFT")


async def test_sigterm_ends_a_replica_that_waits_for_its_migration(lab):
    url = await ensure_database(lab.servers.postgres_dsn, "unmigrated", password="x")
    env = {"DATABASE_URL": url, "NATS_URL": lab.servers.nats_url, "LISTEN": lab.free_address()}
    env = {f"SPARELANE_{name}": value for name, value in (env | {"PEERS": "{}"}).items()}
    # As a container's first process does, it ignores the signal unless it has a handler.
    deaf = "sh", "-c", 'trap "" TERM; exec "$@"', "sh"
    command = *deaf, *SPARELANE, "serve", "bills"
    async with started(*command, **env, **lab.keys.environment("bills")) as process:
        await process.stderr.readuntil(b"waiting for `sparelane migrate bills`")
        process.terminate()
        try:
            assert await asyncio.wait_for(process.wait(), 60) == 0
        finally:
            with suppress(ProcessLookupError):
                process.kill()


@pytest.mark.skipif(sys.platform != "linux", reason="needs Linux's socket filters")
async def test_a_database_whose_machine_has_gone_is_given_up(lab, monkeypatch, caplog):
    monkeypatch.setattr(keepalive, "SILENCE_SECONDS", 1)
    url, accepted = urlsplit(await lab.new_database("bills")), []
    proxy = await start_proxy(lab.exits, lambda: (url.hostname, url.port), accepted=accepted)
    through = url.geturl().replace(f"{url.hostname}:{url.port}", proxy)
    service = await lab.start(await lab.service("bills", database_url=through))
    waiting = asyncio.create_task(lab.query(service, "SELECT pg_sleep(600)"))
    asleep = "SELECT pid FROM pg_stat_activity WHERE wait_event = 'PgSleep'"
    while not await lab.query(service, asleep):  # noqa: ASYNC110
        await asyncio.sleep(0.01)

    for each in accepted:
        go_silent(each)

    with pytest.raises(Exception, match="timed out|closed") as lost:  # noqa: RUF043
        await asyncio.wait_for(waiting, 60)
    assert is_transient(lost.value)
    await until(lambda: "session: " in caplog.text)
