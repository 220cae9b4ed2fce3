"""The examples, the archive, and a release that runs on a later one's schema and events."""

import json
import re
import sqlite3
import sys
from contextlib import closing
from functools import partial
from pathlib import Path
from types import SimpleNamespace

from command_line import run, sparelane, started
from processes import until
from programs import needs
from world import pick, refusal

from sparelane.core.v1.core_pb2 import Event, Events
from sparelane.runtime.catalogue import DECLARED
from sparelane.runtime.clock import SandboxClock
from sparelane.runtime.database import Database
from sparelane_cli.stack.keys import load_keys

EXAMPLES = Path(__file__).parents[2] / "examples"


def example(world, name, *arguments):
    python = [sys.executable] * name.endswith(".py")
    return *python, EXAMPLES / name, world.stack.ready.grpc["bills"], *arguments


async def parked(world):
    statuses = (await world.operator.get("/v1/status"))["services"]
    return sum(each["figures"]["parked_events"] for each in statuses)


@needs("grpcurl")
async def test_grpcurl_explores_and_writes_once(world, merchant):
    bill = await merchant.bill("ok")
    ended = await run(*example(world, "grpcurl.sh"), KEY=merchant.key)
    assert (ended.status, ended.stderr) == (0, "")
    (customer,) = await merchant.list("/v1/customers", reference="1042")
    assert ended.stdout.count(customer["id"]) == 2
    for shown in "SERVING", "sparelane.bills.v1.BillService", "string reference =", bill["id"]:
        assert shown in ended.stdout


async def test_the_caller_can_be_run_again_and_says_why_it_is_refused(world, merchant):
    await merchant.mandate(customer := await merchant.customer(), "ok")
    command = example(world, "caller.py", customer, world.day(10))
    said = "water SCHEDULED\nsewerage SCHEDULED\nnothing INVALID_FIELD\ntotal 20050\n"
    for _ in range(2):
        assert await run(*command, KEY=merchant.key) == (0, said, "")
    refused = await run(*command, KEY="wrong")
    assert refused.status == 1
    assert re.match(r"UNAUTHENTICATED: .*\n$", refused.stderr)


async def test_the_subscriber_resumes_after_it_is_killed(world, merchant, tmp_path):
    command = example(world, "subscriber.py", path := tmp_path / "collected.db")

    def kept():
        with closing(sqlite3.connect(path)) as db:
            return sorted(db.execute("SELECT bill_id, cents FROM collected"))

    async def collect():
        bill = await merchant.pay_now("ok")
        await world.advance()
        return bill["id"], bill["amount_cents"]

    first = await collect()
    async with started(*command, "--follow", KEY=world.operator.key) as following:
        await following.stdout.readline()
        second = await collect()
        await until(lambda: second in kept())
        following.kill()
        await following.wait()
    third = await collect()
    resumed = await run(*command, KEY=world.operator.key)
    assert (resumed.status, resumed.stdout.split()[1:]) == (0, [third[0], "10000"])
    assert kept() == [first, second, third]


async def test_money_moves_while_a_later_release_adds_to_every_table(world, merchant):
    tables = "SELECT tablename FROM pg_tables WHERE schemaname = 'public'"
    tokens = "ok", "hard_decline", "timeout_then_success", "wrong_amount", "dispute"
    # First, so that each statement has been prepared against the old tables.
    await merchant.pay_now("ok")
    await world.advance(days=5)
    for name in world.stack.database_urls:
        async with world.database(name) as db:
            for (table,) in await db.fetch(tables):
                await db.execute(f"ALTER TABLE {table} ADD later text NOT NULL DEFAULT ''")
    bills = [await merchant.pay_now(token) for token in tokens]
    await world.advance()
    await merchant.refund(bills[0], 100)
    await world.advance(days=5)
    states = [await merchant.state(bill) for bill in bills]
    assert states == ["COLLECTED", "RECEIVED", "COLLECTED", "COLLECTING", "COLLECTED"]
    assert await merchant.refunded() == [("succeeded", 100)]
    assert len(await merchant.paid_out()) > 1
    assert await parked(world) == 0

    # All that this file's tests have made the services say.
    said = set()
    for name in world.stack.database_urls:
        async with world.database(name) as db:
            for (entry,) in await db.fetch("SELECT events FROM log"):
                said |= {(name, e.type, e.data.TypeName()) for e in Events.FromString(entry).events}
    assert len(said) > 40
    unlisted = {each for each in said if not {each, ("*", *each[1:])} & DECLARED}
    assert {name for _, name, _ in unlisted if not name.endswith("_later")} == set()


async def test_a_later_releases_events_are_passed_over(world, merchant):
    bill = await merchant.bill("ok")
    about = Event(merchant_id=merchant.id, subject_id=bill["id"])
    # No handler could read this, so one that was handed it would park it.
    payload = SimpleNamespace(
        DESCRIPTOR=SimpleNamespace(full_name="sparelane.later.v1.Thing"),
        SerializeToString=lambda: b"\xff",
    )

    async def emit(name, tx):
        for each in DECLARED:
            if each.producer in (name, "*"):
                tx.emit(f"{each.type}_later", payload, about)

    for name, url in world.stack.database_urls.items():
        database = Database(url, SandboxClock(None))
        await database.transact(partial(emit, name))
        await database.engine.dispose()
    await merchant.post(f"/v1/bills/{bill['id']}/pay", version=1, amount_cents=10_000)
    await world.advance()
    assert await parked(world) == 0
    assert await world.charges(bill) == [("succeeded", 10_000)]
    assert "bill.collected_later" in pick(await merchant.timeline(bill), "type")
    assert await merchant.told("bill.*") == ["bill.scheduled", "bill.collected"]


async def test_readers_that_are_behind_the_archive_are_told(world, merchant, tmp_path):
    async def archive(name):
        ready = world.stack.ready
        ended = await sparelane(
            *("archive", "write", name, tmp_path, "--keep-days=1"),
            **load_keys(world.stack.data).environment(name),
            SPARELANE_DATABASE_URL=world.stack.database_urls[name],
            SPARELANE_NATS_URL=ready.nats,
            SPARELANE_LISTEN=ready.grpc[name],
            SPARELANE_PEERS=json.dumps(ready.grpc),
            SPARELANE_SANDBOX="true",
        )
        assert (ended.status, ended.stderr) == (0, "")

    await merchant.pay_now("ok")
    await world.advance()
    first, *_, last = await merchant.list("/v1/events")
    await archive("bills")
    await world.advance(days=2)
    for name in "bills", "notifier":
        await archive(name)

    late = await run(*example(world, "subscriber.py", tmp_path / "db"), KEY=world.operator.key)
    assert (late.status, "have been archived" in late.stderr) == (1, True)
    behind = await merchant.send("GET", "/v1/events", params={"after": first["id"]})
    assert refusal(behind) == (409, "EVENTS_ARCHIVED")
    bill = await merchant.pay_now("ok")
    await world.advance()
    assert await world.charges(bill) == [("succeeded", 10_000)]
    assert "bill.collected" in pick(await merchant.list("/v1/events", after=last["id"]), "type")
