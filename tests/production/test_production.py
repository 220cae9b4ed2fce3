"""Everything that an operator does to a running deployment, under load."""

import asyncio
import ssl
import tempfile
from contextlib import AsyncExitStack, asynccontextmanager, closing, suppress
from datetime import UTC, datetime, timedelta
from itertools import count
from pathlib import Path

import aiohttp
import nats
import pytest
import trustme
from manifests import DEPLOYED
from nats.js.errors import ServiceUnavailableError
from processes import until
from programs import needs
from servers import roomy_memory
from world import CONSENT

from production.cluster import Cluster
from sparelane.client import Refused
from sparelane.core.v1.core_pb2 import Events, LogEntry
from sparelane.runtime.permissions import SUBSCRIBER, inbox, stream, subject
from sparelane.runtime.tls import Certificates
from sparelane_cli.audit import audit
from sparelane_cli.audit.books import read_books
from sparelane_cli.rest import Api
from sparelane_cli.secrets import write_keys
from sparelane_cli.stack.ports import HOST
from sparelane_cli.stack.processes import run_all
from sparelane_cli.stack.ready import Ready

pytestmark = [needs("kubectl"), pytest.mark.timeout(900)]


class Load:
    """Payers who each pay a bill at once, through the commands' own client and its retries."""

    def __init__(self, merchant):
        self.merchant, self.bills = merchant, []
        self._numbers, self._ending = count(), False

    @asynccontextmanager
    async def running(self, payers):
        async with asyncio.TaskGroup() as group:
            for _ in range(payers):
                group.create_task(self._keep_paying())
            yield
            self._ending = True

    async def goes_on(self):
        """Returns once a bill that is yet to be sent has been collected."""
        done = len(self.bills)
        await until(lambda: len(self.bills) > done + 2, seconds=120)

    async def _keep_paying(self):
        post = self.merchant.post
        while not self._ending:
            name = f"payer-{next(self._numbers)}"
            own, due = {"customer_reference": name}, datetime.now(UTC).date() + timedelta(days=9)
            await post("/v1/customers", {"reference": name, "name": "Test payer"})
            methods = [{"rail": "card", "token": f"ok:{name}"}]
            consent = CONSENT | {"accepted_at": "2020-01-01T00:00:00Z"}
            terms = {"max_amount_cents": 10_000, "methods": methods, "consent": consent}
            await post("/v1/mandates", own | terms)
            terms = {"external_id": name, "amount_cents": 10_000, "due_date": str(due)}
            bill = await post("/v1/bills", own | terms)
            path = f"/v1/bills/{bill['id']}"
            await post(f"{path}/pay", {"version": 1, "amount_cents": 10_000})
            while (state := (await self.merchant.get(path))["state"]) == "COLLECTING":  # noqa: ASYNC110
                await asyncio.sleep(0.5)
            assert state == "COLLECTED"
            self.bills.append(bill)


async def shown_certificate(address, context):
    host, port = address
    _, writer = await asyncio.open_connection(host, port, ssl=context, server_hostname=HOST)
    with closing(writer):
        return ssl.DER_cert_to_PEM_cert(writer.get_extra_info("ssl_object").getpeercert(True))


async def replace_the_authority(cluster, old, public, trusting):
    """Trust both, issue from the new one, trust that alone."""
    new = trustme.CA()
    signs = {p.name: f"{name}-tls is renewed" for name, pods in cluster.pods.items() for p in pods}
    signs |= dict.fromkeys(cluster.nodes, "Reloaded server configuration")

    def renewals():
        return [cluster.log(name).count(sign) for name, sign in signs.items()]

    for issuer, trusted in (None, [old, new]), (new, [old, new]), (None, [new]):
        before = renewals()
        cluster.issue_certificates(issuer, trusted, public)
        await cluster.query("SELECT pg_reload_conf()")
        await until(lambda: all(map(int.__gt__, renewals(), before)))  # noqa: B023

    renewed = (cluster.secret("public-tls") / "tls.crt").read_text()
    for host in cluster.endpoints["gateway"]:
        while await shown_certificate((host, 8443), trusting) != renewed:  # noqa: ASYNC110
            await asyncio.sleep(0.2)


@asynccontextmanager
async def subscriber(cluster):
    context = Certificates(cluster.secret("subscriber-tls"), "").client_context
    options = {"tls": context, "inbox_prefix": inbox(SUBSCRIBER), "reconnect_time_wait": 0.1}
    async with await nats.connect(cluster.nats_urls, **options) as connection:
        yield connection.jetstream()


async def event_types(jetstream, producer, *, through):
    """From the first in the stream to the one that has that number."""
    types, events = {}, None
    while not events:
        # The cluster may give the subscription to the node that is down.
        with suppress(TimeoutError, ServiceUnavailableError):
            events = await jetstream.subscribe(
                subject(producer), stream=stream(producer), ordered_consumer=True
            )
    while through not in types:
        entry = LogEntry.FromString((await events.next_msg(timeout=60)).data)
        told = (event.type for event in Events.FromString(entry.events).events)
        types.update(enumerate(told, entry.first_sequence))
    return list(types.values())


@pytest.mark.parametrize("in_full", [False, pytest.param(True, marks=pytest.mark.slow)])
async def test_rollouts_rotations_and_a_lost_node_fail_nothing(in_full):
    """In full, every process starts from the command line, and the keys are replaced too."""
    authority, public = trustme.CA(), trustme.CA()
    trusting = ssl.create_default_context(cadata=public.cert_pem.bytes().decode())
    async with AsyncExitStack() as exits:
        folder = tempfile.TemporaryDirectory(prefix="sparelane-", dir=roomy_memory())
        cluster = Cluster(Path(exits.enter_context(folder)), exits, forked=not in_full)
        await cluster.start(authority, public)

        def root_key():
            return (cluster.keys / "operator.key").read_text().strip()

        first_root = await exits.enter_async_context(Api(cluster.gateway, root_key(), tls=trusting))
        created = await first_root.post("/v1/merchants", {"name": "Water"})
        load = Load(first_root.with_key(created["api_key"]))

        async def roll_out(*names):
            await run_all(*map(cluster.roll, names or DEPLOYED))
            await load.goes_on()

        async with load.running(payers=3):
            await load.goes_on()
            if in_full:
                write_keys(cluster.keys, rotate=["operator", *DEPLOYED])
                cluster.apply_keys(["digests"])
                await roll_out(*DEPLOYED, "sandbox")
                cluster.apply_keys()
                await roll_out()
                write_keys(cluster.keys, retire=True)
                cluster.apply_keys()
            await roll_out()

            await replace_the_authority(cluster, authority, public, trusting)
            await load.goes_on()

            async with subscriber(cluster) as jetstream:
                streams = [await jetstream.stream_info(stream(name)) for name in DEPLOYED]
            assert [each.config.num_replicas for each in streams] == [3] * len(DEPLOYED)
            await cluster.kill_node(streams[DEPLOYED.index("attempts")].cluster.leader)
            await load.goes_on()

        # Each service has to connect again, and knows only the new authority.
        theirs = "FROM pg_stat_activity JOIN pg_stat_ssl USING (pid) WHERE usename LIKE 'spare%'"
        assert await cluster.query(f"SELECT DISTINCT ssl {theirs}") == [(True,)]
        await cluster.query(f"SELECT pg_terminate_backend(pid) {theirs}")
        later = datetime.now(UTC) + timedelta(days=7)
        root = first_root.with_key(root_key())
        await root.post("/v1/sandbox/clock", {"to": later.isoformat()})

        sandbox = f"http://{cluster.endpoints['sandbox'][0]}:8443"
        books = await read_books(sandbox)
        charged = sorted((each.bill_id, each.status) for each in books.charges)
        assert charged == sorted((bill["id"], "succeeded") for bill in load.bills)
        assert books.payouts

        statuses = {each["service"]: each for each in (await root.get("/v1/status"))["services"]}
        async with subscriber(cluster) as jetstream:
            head = statuses["attempts"]["figures"]["head"]
            types = await event_types(jetstream, "attempts", through=head)
        assert types.count("attempt.succeeded") == len(load.bills)
        assert "attempt.unknown" not in types

        ready = Ready(
            gateway=cluster.gateway,
            sandbox=sandbox,
            operator_key=root.key,
            grpc={name: f"dns://{cluster.dns}/{name}:50051" for name in cluster.pods},
            **dict.fromkeys(("postgres", "nats", "mailbox"), ""),
            pids={},
        )
        certificates = Certificates(cluster.secret("subscriber-tls"), "")
        assert await audit(ready, certificates=certificates) == []

        async with aiohttp.ClientSession() as http:
            assert (await http.get(load.bills[0]["payer_url"], ssl=trusting)).status == 200
        if in_full:
            with pytest.raises(Refused, match="valid key"):
                await first_root.get("/v1/status")
        logs = [path.read_text() for path in (cluster.folder / "logs").iterdir()]
        assert not [log for log in logs if "Violation" in log or "refuses this service" in log]
        assert all(p.process.returncode is None for pods in cluster.pods.values() for p in pods)
